"""What can go wrong. Each message has the cause and the next step."""


class Error(Exception):
    """The base of all of brisq's exceptions."""


class InvalidError(Error, ValueError):
    """An option or a request is invalid. The model stays usable."""


class ContextExceededError(InvalidError):
    """A prompt doesn't fit the context, or a text an embedder's window."""


class ModelError(Error):
    """A model's file is missing, damaged or of an unsupported kind."""


class DownloadError(Error):
    """A model couldn't be downloaded."""


class DeviceError(Error):
    """There is no device that can run the model, or the device failed."""


class OutOfMemoryError(DeviceError):
    """The device has too little memory."""

"""Keeping a model to what Ray has set aside for it."""

from .._options import LoadOptions


def within(cpus: int, gpus: float, options: LoadOptions) -> LoadOptions:
    """By default a model would take every core, and any GPU."""
    options = options.copy()
    options["threads"] = options.get("threads") or max(1, int(cpus))
    options["device"] = options.get("device") or (None if gpus else "cpu")
    return options

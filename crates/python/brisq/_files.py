"""From a model's name to its files."""

from pathlib import Path
from typing import NamedTuple

from . import _native
from ._options import LoadOptions, StrPath

HUB_PREFIX = "hf://"


def download(name: str) -> Path:
    """The path of `OWNER/REPO[:QUANT]` in the Hugging Face cache, after downloading it if it isn't there."""
    return _native.download(name.removeprefix(HUB_PREFIX), False)[0]


class Source(NamedTuple):
    """All that the native module needs to load a model."""

    path: Path
    options: dict[str, object]
    embeds: bool


def locate(model: StrPath, options: LoadOptions) -> Source:
    """Downloads what is missing, and finds out what the model is for."""
    native = dict(options)
    if isinstance(model, str) and model.startswith(HUB_PREFIX):
        name = model.removeprefix(HUB_PREFIX)
        path, native["_repository_projector"] = _native.download(name, options.get("projector") is None)
    else:
        path = Path(model).expanduser()
    embeds = bool(native.pop("embeddings", None)) or not _native.generates_text(path)
    return Source(path, native, embeds)

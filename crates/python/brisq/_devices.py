"""The devices that models can be loaded on."""

from dataclasses import dataclass

from . import _native
from ._options import StrPath


@dataclass(frozen=True)
class Device:
    """A processor, GPU or accelerator."""

    id: str
    """What selects it as a model's `device`, such as "cuda0"."""
    name: str
    kind: str
    """One of "cpu", "gpu", "integrated_gpu", "npu" and "software". The last is used only when it is named."""
    memory: int
    """In bytes, or zero if unknown."""
    free_memory: int


def devices(backend_dir: StrPath | None = None) -> list[Device]:
    """The devices of every backend. Why a backend has none goes to the logger "brisq"."""
    return [Device(*fields) for fields in _native.devices(backend_dir)]

"""What a model would take, told without loading it."""

from dataclasses import dataclass
from typing import Unpack

from . import _native
from ._files import FilePart, locate
from ._options import LoadOptions, StrPath


@dataclass(frozen=True, kw_only=True)
class MemoryEstimate:
    """The bytes that a model takes once its context is full. What concerns a limit assumes that the CPU runs it all."""

    context: int
    """The tokens that it is for: the options' context, or the model's full one, or what a limit leaves room for."""
    resident: int
    """All that is in memory: `weights` without `on_disk`, with `cache`, `working` and `overhead`."""
    weights: int
    on_disk: int
    """The part of the weights that `memory_limit` leaves in their file."""
    cache: int
    """The KV cache and the recurrent states. On the CPU they take memory only as they fill."""
    working: int
    """The values within a run."""
    overhead: int
    """The library itself, the tokenizer, buffers for reading, and the projector."""
    least_limit: int
    """The lowest `memory_limit` at which the model loads with this context."""


def estimate_memory(model: StrPath | FilePart, **options: Unpack[LoadOptions]) -> MemoryEstimate:
    """Checks a model and sums it up for these options, without reading its weights. A draft model is counted too."""
    source = locate(model, options)
    return MemoryEstimate(**_native.estimate_memory(source.location, source.options, source.embeds))

"""The ways in which each backend can run, and the tile sizes and thread counts that are worth trying on it."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Variant:
    """A list of `--backend-option`s."""

    options: tuple[str, ...] = ()

    @property
    def title(self) -> str:
        return ", ".join(self.options) or "default"

    def flags(self) -> list[str]:
        return [word for option in self.options for word in ("--backend-option", option)]


@dataclass(frozen=True)
class Sweep:
    """A name in BRISQ_GPU_TUNE with the values to try, the workloads that it affects, and a case that checks it."""

    name: str
    values: list[int]
    workloads: list[str]
    case: str


def variants(*option_lists: str) -> list[Variant]:
    """The default comes first."""
    return [Variant(), *(Variant(tuple(options.split())) for options in option_lists)]


VARIANTS = {
    "cuda": variants(
        "nvrtc=true",
        "tensor-cores=false",
        "graphs=false",
        "nvrtc=true tensor-cores=false graphs=false fusion=false",
    ),
    "rocm": variants("graphs=false fusion=false"),
    "vulkan": variants("matrices=false", "packed-dots=false"),
    "opencl": variants("extensions=false"),
}


def matmuls(tokens: str) -> list[str]:
    return [f"matmul/{dtype}/{tokens}" for dtype in ("Q1_0", "Q2_0", "Q4_K")]


def for_generation(name: str, *values: int) -> Sweep:
    return Sweep(name, list(values), matmuls("1-token"), "model/dense/Q")


def for_few_tokens(name: str, *values: int) -> Sweep:
    return Sweep(name, list(values), matmuls("16-tokens"), "matmul/Q4_K/")


def for_prompts(name: str, *values: int) -> Sweep:
    return Sweep(name, list(values), matmuls("512-tokens"), "matmul/Q4_K/")


def for_attention(tokens: str, name: str, *values: int) -> Sweep:
    return Sweep(name, list(values), [f"attention/F16/{tokens}"], "attention/F16/")


SIMT_SWEEPS = [
    for_generation("gemv-threads", 128, 512),
    for_generation("gemv-pieces", 1, 2, 4),
    for_generation("norm-gemv-blocks", 2, 4),
    for_attention("1-token", "attend-blocks", 2, 8, 16),
    for_few_tokens("gemv-rows", 4, 16),
]

SWEEPS = {
    "cuda": [
        for_prompts("gemm-tokens", 32, 128),
        for_prompts("gemm-warps", 2),
        for_prompts("gemm-blocks", 3),
        for_prompts("gemm-fill", 0, 200),
        for_attention("512-tokens", "attend-queries", 32),
        *SIMT_SWEEPS,
        for_few_tokens("few-tokens", 16),
        for_few_tokens("few-row-warps", 2),
    ],
    "rocm": SIMT_SWEEPS,
    "vulkan": [
        for_generation("gemv-threads", 64, 256),
        for_prompts("gemm-rows", 64, 128),
        for_prompts("gemm-tokens", 32, 64, 128),
        for_prompts("gemm-subgroups", 4, 8),
        for_prompts("gemm-transposed", 0, 1),
        for_attention("1-token", "workgroups", 128, 512),
        for_attention("512-tokens", "attend-matrices", 0),
        for_few_tokens("gemv-rows", 16),
    ],
    "opencl": [
        for_generation("gemv-threads", 64, 128),
        for_generation("gemv-span", 16, 32, 64),
        for_prompts("gemm-threads", 64, 128),
        for_prompts("gemm-groups", 1, 4),
        for_attention("1-token", "attend-workgroups", 8, 32),
        for_attention("512-tokens", "attend-queries", 8, 32),
        for_few_tokens("gemv-rows", 16),
    ],
}

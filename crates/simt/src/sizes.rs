//! The tile sizes and thread counts that `BRISQ_GPU_TUNE` can set. `docs/cuda.md` describes them.

use brisq_gpu::{Tunable, Tuning};
use tensor_ir::Result;

const TUNABLES: [Tunable; 12] = [
    Tunable { name: "gemv-threads", allowed: &[64, 128, 256, 512] },
    Tunable { name: "gemv-pieces", allowed: &[1, 2, 4] },
    Tunable { name: "gemv-rows", allowed: &[1, 2, 4, 8, 16] },
    Tunable { name: "norm-gemv-blocks", allowed: &[1, 2, 3, 4] },
    Tunable { name: "attend-blocks", allowed: &[1, 2, 4, 8, 16] },
    Tunable { name: "attend-queries", allowed: &[32, 64, 128] },
    Tunable { name: "gemm-tokens", allowed: &[32, 64, 128] },
    Tunable { name: "gemm-warps", allowed: &[2, 4] },
    Tunable { name: "gemm-blocks", allowed: &[2, 3, 4] },
    Tunable { name: "gemm-fill", allowed: &[0, 25, 50, 75, 100, 200] },
    Tunable { name: "few-tokens", allowed: &[16, 32] },
    Tunable { name: "few-row-warps", allowed: &[1, 2] },
];

/// The sizes of a device's kernels.
#[derive(Clone, Debug)]
pub(crate) struct Sizes {
    /// What the user set.
    pub(crate) tuning: Tuning,
    /// The most threads in a block of GEMV.
    pub(crate) gemv_threads: usize,
    /// The pieces of each row that a thread of GEMV loads together. If it isn't set, it depends on the format.
    pub(crate) gemv_pieces: Option<usize>,
    /// The most tokens that GEMV takes.
    pub(crate) gemv_rows: usize,
    /// For each processor, the blocks of 256 threads of a GEMV that normalises its input.
    pub(crate) norm_gemv_blocks: usize,
    /// The blocks of attention that keep one processor busy.
    pub(crate) attend_blocks: usize,
    /// The queries in a block of attention on tensor cores.
    pub(crate) attend_queries: usize,
    /// The tokens in a wide block of GEMM on tensor cores.
    pub(crate) gemm_tokens: usize,
    /// Its warps, each of which has 32 rows.
    pub(crate) gemm_warps: usize,
    /// How many such blocks must fit a processor's registers.
    pub(crate) gemm_blocks: usize,
    /// The fewest wide blocks that are worth a launch, for each hundred processors.
    pub(crate) gemm_fill: usize,
    /// The tokens in a block for few tokens.
    pub(crate) few_tokens: usize,
    /// How many of its four warps differ in rows. The others differ in columns.
    pub(crate) few_row_warps: usize,
}

impl Sizes {
    pub(crate) fn from_env() -> Result<Self> {
        Tuning::from_env(&TUNABLES).map(Self::new)
    }

    fn new(tuning: Tuning) -> Self {
        Self {
            gemv_threads: tuning.get("gemv-threads").unwrap_or(256),
            gemv_pieces: tuning.get("gemv-pieces"),
            gemv_rows: tuning.get("gemv-rows").unwrap_or(8),
            norm_gemv_blocks: tuning.get("norm-gemv-blocks").unwrap_or(3),
            attend_blocks: tuning.get("attend-blocks").unwrap_or(4),
            attend_queries: tuning.get("attend-queries").unwrap_or(64),
            gemm_tokens: tuning.get("gemm-tokens").unwrap_or(64),
            gemm_warps: tuning.get("gemm-warps").unwrap_or(4),
            gemm_blocks: tuning.get("gemm-blocks").unwrap_or(2),
            gemm_fill: tuning.get("gemm-fill").unwrap_or(75),
            few_tokens: tuning.get("few-tokens").unwrap_or(32),
            few_row_warps: tuning.get("few-row-warps").unwrap_or(1),
            tuning,
        }
    }
}

impl Default for Sizes {
    fn default() -> Self {
        Self::new(Tuning::default())
    }
}

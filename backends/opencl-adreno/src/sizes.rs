//! The sizes that `BRISQ_GPU_TUNE` can change. docs/opencl.md says what each does.

use brisq_gpu::{Tunable, Tuning};
use tensor_ir::Result;

// The first value of each is its default.
pub(crate) const GEMV_THREADS: Tunable = Tunable { name: "gemv-threads", allowed: &[256, 128, 64] };
pub(crate) const GEMV_SPAN: Tunable = Tunable { name: "gemv-span", allowed: &[0, 16, 32, 64] };
pub(crate) const GEMV_ROWS: Tunable = Tunable { name: "gemv-rows", allowed: &[8, 1, 2, 4, 16] };
pub(crate) const GEMM_THREADS: Tunable = Tunable { name: "gemm-threads", allowed: &[256, 128, 64] };
pub(crate) const GEMM_GROUPS: Tunable = Tunable { name: "gemm-groups", allowed: &[2, 1, 4] };
pub(crate) const NORM_THREADS: Tunable = Tunable { name: "norm-threads", allowed: &[256, 128, 64] };
/// More than 16 don't fit in the 32 KiB of local memory that every device has.
pub(crate) const ATTEND_QUERIES: Tunable = Tunable { name: "attend-queries", allowed: &[16, 8, 32] };
/// Attention's workgroups are small, and a compute unit holds many.
pub(crate) const ATTEND_WORKGROUPS: Tunable = Tunable { name: "attend-workgroups", allowed: &[16, 4, 8, 32, 64] };
/// The device works on these while the host queues more, and a phone's screen gets its turns between them.
pub(crate) const FLUSH_LAUNCHES: Tunable = Tunable { name: "flush-launches", allowed: &[32, 8, 128, 1024] };
pub(crate) const ADRENO_BROADCAST: Tunable = Tunable { name: "adreno-broadcast", allowed: &[1, 0] };
pub(crate) const ADRENO_TOKENS: Tunable = Tunable { name: "adreno-tokens", allowed: &[8, 4, 16] };

const ALL: [Tunable; 11] = [
    GEMV_THREADS,
    GEMV_SPAN,
    GEMV_ROWS,
    GEMM_THREADS,
    GEMM_GROUPS,
    NORM_THREADS,
    ATTEND_QUERIES,
    ATTEND_WORKGROUPS,
    FLUSH_LAUNCHES,
    ADRENO_BROADCAST,
    ADRENO_TOKENS,
];

pub(crate) struct Sizes {
    pub(crate) tuning: Tuning,
}

impl Sizes {
    pub(crate) fn from_env() -> Result<Self> {
        Ok(Self { tuning: Tuning::from_env(&ALL)? })
    }

    pub(crate) fn get(&self, size: Tunable) -> u32 {
        self.tuning.get(size.name).unwrap_or(size.allowed[0]) as u32
    }
}

//! What kernels can be written for.

use brisq_gpu::Limits;

use crate::sizes::Sizes;

/// What a kernel is written for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Dialect {
    /// CUDA, from compute capability 6.1.
    Cuda,
    /// CUDA from 8.0, with tensor cores in GEMM and in a prompt's attention.
    CudaTensorCores,
    /// The same for 7.5, whose tensor cores take smaller matrices.
    CudaTuring,
    /// HIP, at either wave size.
    Hip,
    /// SYCL, with subgroups of 16 and 32. Its sources are parts of one program, which `backends/sycl` puts together.
    Sycl,
    /// SYCL, with F16 in local memory for attention, and for the GEMM of F16 weights.
    SyclF16,
}

impl Dialect {
    /// The compute capability whose tensor cores it uses, as 80 for 8.0.
    pub(crate) fn tensor_cores(self) -> Option<u32> {
        match self {
            Self::CudaTensorCores => Some(80),
            Self::CudaTuring => Some(75),
            _ => None,
        }
    }

    pub(crate) fn is_sycl(self) -> bool {
        matches!(self, Self::Sycl | Self::SyclF16)
    }

    /// The limits that decide which kernels a device is asked for.
    pub(crate) fn limits(self, sizes: &Sizes) -> Limits {
        let mut limits = Limits::default();
        limits.gemv_rows = sizes.gemv_rows;
        // Fused attention reads what its block has just stored, and SYCL's barriers here order only local memory.
        limits.fuses = !self.is_sycl();
        if self.tensor_cores().is_some() {
            limits.prompt_queries = sizes.attend_queries;
        }
        limits
    }
}

//! brisq's backend for AMD GPUs, with ROCm 6 and 7 on Linux and the HIP SDK on Windows. It builds with no SDK.
//!
//! Its kernels are those of [`brisq_simt`], which hiprtc compiles at run time. It takes the options of [`brisq_gpu`]
//! and [`brisq_simt`].

mod api;
mod driver;
mod hiprtc;

use brisq_gpu::Gpu;
use brisq_simt::Simt;
use tensor_ir::Plugin;

use crate::driver::Rocm;

tensor_ir::export_backend!(Gpu<Simt<Rocm>>);

/// The backend, linked in.
pub fn plugin() -> Plugin {
    Plugin::linked::<Gpu<Simt<Rocm>>>()
}

//! brisq's backend for NVIDIA GPUs, with drivers for CUDA 12 and 13. It builds with no SDK.
//!
//! Its kernels are those of [`brisq_simt`]. A build that was given [their PTX](make_ptx) needs only the driver. Any
//! other compiles them with NVRTC at run time. Besides the options of [`brisq_gpu`] and [`brisq_simt`] it takes two.
//! With `tensor-cores=false` prompts do without those, and with `nvrtc=true` embedded PTX is left unused.

mod api;
mod context;
mod driver;
mod gpus;
mod nvrtc;
mod ptx;

use brisq_gpu::Gpu;
use brisq_simt::Simt;
use tensor_ir::Plugin;

use crate::driver::Cuda;
pub use crate::ptx::{make_ptx, make_ptx_of};

tensor_ir::export_backend!(Gpu<Simt<Cuda>>);

/// The backend, linked in.
pub fn plugin() -> Plugin {
    Plugin::linked::<Gpu<Simt<Cuda>>>()
}

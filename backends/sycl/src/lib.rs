//! brisq's backend for Intel GPUs, through oneAPI's SYCL runtime. It builds with no SDK.
//!
//! Its kernels are those of [`brisq_simt`]. They and every call to SYCL are in a C++ library, `brisq_sycl.kernels`,
//! which is loaded from beside the plugin.
//!
//! It takes the options of [`brisq_gpu`], and two that are off unless they are `true`: `f16` chooses the FP16 mode, and
//! `graphs` makes each run one SYCL graph.

mod api;
mod devices;
mod driver;
mod location;
mod source;

use brisq_gpu::Gpu;
use brisq_simt::Simt;
use tensor_ir::Plugin;

use crate::driver::Sycl;
pub use crate::source::library_source;

tensor_ir::export_backend!(Gpu<Simt<Sycl>>);

/// The backend, linked in. Its kernel library then lies beside the program.
pub fn plugin() -> Plugin {
    Plugin::linked::<Gpu<Simt<Sycl>>>()
}

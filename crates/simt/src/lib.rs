//! What brisq's CUDA, ROCm and SYCL backends share: one body of kernels in C++, and the host code above a driver.
//!
//! A backend implements [`Driver`], whose methods are little more than the driver's calls. [`Simt`] makes a
//! [`brisq_gpu::Device`] of it, which takes two options. With `graphs=false` kernels are launched one by one, and with
//! `fusion=false` the [fused](brisq_gpu::kernel::Fused) ones are left out.
//!
//! The kernels are in the crate's `kernels` folder. Only the files named `platform*.h` use a vendor's spellings.

mod compiler;
mod device;
mod dialect;
mod driver;
mod grid;
mod queue;
mod recording;
mod shape;
mod sizes;
mod source;
mod staging;

pub use brisq_gpu::Library;
pub use compiler::{Compiled, Compiler};
pub use device::Simt;
pub use dialect::Dialect;
pub use driver::{Call, Driver, Handle, Resource, usable};
pub use source::Source;

//! What brisq's CUDA, ROCm and SYCL backends share: one body of kernels in C++, and the host code above a driver.
//!
//! A backend implements [`Driver`], whose methods are little more than the driver's calls. [`Simt`] makes a
//! [`brisq_gpu::Device`] of it, which takes the option `graphs`: with `false`, kernels are launched one by one.
//!
//! The kernels are in the crate's `kernels` folder. Only `platform.h` and `platform_sycl.h` use a vendor's spellings.

mod compiler;
mod device;
mod driver;
mod library;
mod queue;
mod recording;
mod shape;
mod source;
mod staging;

pub use compiler::{Compiled, Compiler};
pub use device::Simt;
pub use driver::{Call, Driver, Handle, Resource, usable};
pub use library::Library;
pub use source::{Dialect, Source};

//! The SYCL backend. `cargo xtask sycl` runs the tests that need a device.

mod loading;
mod on_sycl;

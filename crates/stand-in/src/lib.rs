//! For tests: a strict imitation of the CUDA and HIP drivers and their compilers, which runs kernels on the processor.
//!
//! The driver is C++, in the crate's `driver` folder. g++ builds it and each kernel's own source, once. It ends the
//! process at a misaligned or stray address, a missed barrier or shuffle, a limit that is passed, a call without the
//! right context, or the freeing of something that is in use. Streams run as late as they may, and new memory holds
//! NaNs. Tensor cores are modelled from the layouts in the PTX ISA. It can't check the text of inline PTX,
//! a vendor's compiler, or speed.

mod build;
pub mod checks;
mod control;

use std::path::PathBuf;

pub use control::StandIn;

/// The library file that an environment variable names.
pub fn library_in(variable: &str) -> PathBuf {
    std::env::var_os(variable).unwrap_or_else(|| panic!("{variable} must name a library")).into()
}

/// Whether a kernel is among the few, of every sort, that quick tests give to a real compiler.
pub fn samples(kernel: &str) -> bool {
    let chosen = [
        "norm",
        "heads",
        "delta_net_128",
        "gemv_Q1_0_1",
        "gemv_IQ4_XS_4",
        "gemm_F16",
        "gemm_Q2_K",
        "norm_gemv_Q4_K_1",
        "store_attend_128_4_0_0",
        "attend_128_32_0_0",
        "attend_512_4_1_1",
    ];
    kernel.strip_prefix("brisq_").is_some_and(|kernel| chosen.contains(&kernel))
}

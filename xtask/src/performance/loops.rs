//! The two loops that set the ceilings. They are assembly, so that no compiler or profile changes what they do.

#![allow(unsafe_code)]

use anyhow::Result;

/// How many places in memory a thread reads at once.
const STREAMS: usize = 4;

/// The bytes that one step reads from each stream: a cache line.
const LINE: usize = 64;

/// How many sums a thread keeps, so that no multiply-add waits for the one before it.
const CHAINS: usize = 12;

/// Instructions that this processor has.
#[derive(Clone, Copy)]
pub(super) struct Loops {
    vector_bytes: usize,
}

impl Loops {
    pub(super) fn detect() -> Result<Self> {
        let Some(vector_bytes) = arch::vector_bytes() else {
            anyhow::bail!("measuring the ceilings needs x86-64 with AVX2, or 64-bit Arm with dot products");
        };
        Ok(Self { vector_bytes })
    }

    /// Reads all of `memory` that makes whole steps, and returns how many bytes that is.
    pub(super) fn read(self, memory: &[u8]) -> usize {
        let steps = memory.len() / (STREAMS * LINE);
        if steps > 0 {
            // SAFETY: `detect` found the instructions, and four streams of `steps` lines lie within `memory`.
            unsafe { arch::read(memory.as_ptr(), steps) };
        }
        steps * STREAMS * LINE
    }

    /// Multiplies and adds bytes in registers, and returns how many products that made.
    pub(super) fn multiply(self, steps: usize) -> usize {
        if steps > 0 {
            // SAFETY: `detect` found the instructions for vectors of this size.
            unsafe { arch::multiply(self.vector_bytes, steps) };
        }
        steps * CHAINS * self.vector_bytes
    }
}

#[cfg(target_arch = "x86_64")]
mod arch {
    use std::arch::asm;

    use super::LINE;

    pub(super) fn vector_bytes() -> Option<usize> {
        if is_x86_feature_detected!("avx512vnni") { Some(64) } else { is_x86_feature_detected!("avx2").then_some(32) }
    }

    /// # Safety
    ///
    /// The processor has AVX2, `steps` is not zero, and `4 * steps` lines from `start` are readable.
    pub(super) unsafe fn read(start: *const u8, steps: usize) {
        // SAFETY: The caller vouches for the reads, and every register that changes is declared.
        unsafe {
            asm!(
                "lea rcx, [rsi + 2 * rsi]",
                "2:",
                ".irp half, 0, 32",
                r"vpxor ymm0, ymm0, [rdi + \half]",
                r"vpxor ymm0, ymm0, [rdi + rsi + \half]",
                r"vpxor ymm0, ymm0, [rdi + 2 * rsi + \half]",
                r"vpxor ymm0, ymm0, [rdi + rcx + \half]",
                ".endr",
                "add rdi, 64",
                "dec rdx",
                "jnz 2b",
                "vzeroupper",
                in("rdi") start,
                in("rsi") steps * LINE,
                in("rdx") steps,
                clobber_abi("sysv64"),
                options(nostack, readonly),
            );
        }
    }

    /// # Safety
    ///
    /// `vector_bytes` is what [`vector_bytes`] gave, and `steps` is not zero.
    pub(super) unsafe fn multiply(vector_bytes: usize, steps: usize) {
        macro_rules! in_each_chain {
            ($($instruction:literal),+) => {
                asm!(
                    "vpcmpeqd ymm12, ymm12, ymm12",
                    "vpcmpeqd ymm13, ymm13, ymm13",
                    "2:",
                    ".irp sum, 0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11",
                    $($instruction,)+
                    ".endr",
                    "dec rdx",
                    "jnz 2b",
                    "vzeroupper",
                    in("rdx") steps,
                    clobber_abi("sysv64"),
                    options(nostack, nomem),
                )
            };
        }
        // SAFETY: The caller vouches for the instructions, and every register that changes is declared.
        unsafe {
            if vector_bytes == 64 {
                in_each_chain!(r"vpdpbusd zmm\sum, zmm12, zmm13");
            } else if is_x86_feature_detected!("avxvnni") {
                in_each_chain!(r"{{vex}} vpdpbusd ymm\sum, ymm12, ymm13");
            } else {
                in_each_chain!("vpmaddubsw ymm14, ymm12, ymm13", r"vpaddw ymm\sum, ymm\sum, ymm14");
            }
        }
    }
}

#[cfg(target_arch = "aarch64")]
mod arch {
    use std::arch::{asm, is_aarch64_feature_detected};

    use super::LINE;

    pub(super) fn vector_bytes() -> Option<usize> {
        is_aarch64_feature_detected!("dotprod").then_some(16)
    }

    /// # Safety
    ///
    /// `steps` is not zero, and `4 * steps` lines from `start` are readable.
    pub(super) unsafe fn read(start: *const u8, steps: usize) {
        let stream = |index: usize| start.wrapping_add(index * steps * LINE);
        // SAFETY: The caller vouches for the reads, and every register that changes is declared.
        unsafe {
            asm!(
                "2:",
                ".irp stream, x0, x1, x2, x3",
                r"ldp q0, q1, [\stream], #32",
                r"ldp q2, q3, [\stream], #32",
                ".endr",
                "subs x4, x4, #1",
                "b.ne 2b",
                in("x0") stream(0),
                in("x1") stream(1),
                in("x2") stream(2),
                in("x3") stream(3),
                in("x4") steps,
                clobber_abi("C"),
                options(nostack, readonly),
            );
        }
    }

    /// # Safety
    ///
    /// The processor has dot products, and `steps` is not zero.
    #[target_feature(enable = "dotprod")]
    pub(super) unsafe fn multiply(_vector_bytes: usize, steps: usize) {
        // SAFETY: The caller vouches for the instructions, and every register that changes is declared.
        unsafe {
            asm!(
                "2:",
                ".irp sum, v16.4s, v17.4s, v18.4s, v19.4s, v20.4s, v21.4s, v22.4s, v23.4s, v24.4s, v25.4s, v26.4s, v27.4s",
                r"sdot \sum, v0.16b, v1.16b",
                ".endr",
                "subs x0, x0, #1",
                "b.ne 2b",
                in("x0") steps,
                clobber_abi("C"),
                options(nostack, nomem),
            );
        }
    }
}

/// No `Loops` exists here, so the loops are never called.
#[cfg(not(any(target_arch = "x86_64", target_arch = "aarch64")))]
mod arch {
    pub(super) fn vector_bytes() -> Option<usize> {
        None
    }

    pub(super) unsafe fn read(_start: *const u8, _steps: usize) {}

    pub(super) unsafe fn multiply(_vector_bytes: usize, _steps: usize) {}
}

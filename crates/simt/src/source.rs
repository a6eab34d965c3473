//! A kernel's whole text.

use std::fmt::Write;

use brisq_gpu::Limits;
use brisq_gpu::format::TILE_ROWS;
use brisq_gpu::kernel::{ABSENT, Kernel, MAX_HADAMARD, MAX_TAPS, ROUNDED_WORDS, TILE_WORDS};
use tensor_ir::PAGE_TOKENS;

use crate::shape::{Shape, lockstep};

macro_rules! files {
    ($($name:literal)*) => { &[$(($name, include_str!(concat!("../kernels/", $name)))),*] };
}

const FILES: &[(&str, &str)] = files![
    "angles.cu" "attend.cu" "common.h" "conv.cu" "delta_net.cu" "gemm.cu" "gemm_codes.h" "gemm_floats.h" "gemv.cu"
    "hadamard.cu" "heads.cu" "lookup.cu" "map.cu" "matmul.h" "merge.cu" "mix.cu" "norm.cu" "page.h" "platform.h"
    "platform_sycl.h" "results.h" "route.cu" "select.cu" "shuffle.cu" "stage.h" "top_k.cu" "unpack.h"
    "unpack_codes.h" "unpack_grids.h"
];

const CONSTANTS: [(&str, usize); 7] = [
    ("ABSENT", ABSENT as usize),
    ("MAX_HADAMARD", MAX_HADAMARD),
    ("MAX_TAPS", MAX_TAPS),
    ("PAGE_TOKENS", PAGE_TOKENS),
    ("ROUNDED_WORDS", ROUNDED_WORDS),
    ("TILE_ROWS", TILE_ROWS),
    ("TILE_WORDS", TILE_WORDS),
];

/// What a kernel is written for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Dialect {
    /// CUDA, from compute capability 6.1.
    Cuda,
    /// CUDA from 7.5, with tensor cores in the GEMM of quantized weights.
    CudaTensorCores,
    /// HIP, at either wave size.
    Hip,
    /// SYCL, with subgroups of 16 and 32. Its sources are parts of one program, which `backends/sycl` puts together.
    Sycl,
    /// SYCL, with F16 in local memory for attention, and for the GEMM of F16 weights.
    SyclF16,
}

/// One variant of a kernel, ready for a compiler.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Source {
    /// The name of its one entry point.
    pub name: String,
    /// C++17 that includes no other file.
    pub text: String,
}

impl Source {
    /// The source of a kernel.
    pub fn new(kernel: Kernel, dialect: Dialect) -> Self {
        let tensor_cores =
            dialect == Dialect::CudaTensorCores && matches!(kernel, Kernel::Gemm(format) if format.is_quantized());
        let holds_halves = dialect == Dialect::SyclF16 && can_hold_halves(kernel);
        let name = match (tensor_cores, holds_halves) {
            (true, _) => format!("brisq_{kernel}_tensor_cores"),
            (_, true) => format!("brisq_{kernel}_halves"),
            _ => format!("brisq_{kernel}"),
        };
        let signature = kernel.signature();
        let reads = signature.reads.iter().map(|buffer| format!("const u32* __restrict__ {buffer}, "));
        let buffers: String = reads.chain(signature.writes.iter().map(|buffer| format!("u32* {buffer}, "))).collect();

        let mut text =
            format!("#define NAME {name}\n#define PARAMETERS {buffers}const {} p\n", signature.parameters.name);
        let own = [("THREADS", Shape::of(kernel).threads), ("TENSOR_CORES", tensor_cores.into())];
        let shared = CONSTANTS.map(|(name, value)| (name, value as u32));
        for (constant, value) in own.into_iter().chain(shared).chain(kernel.constants()) {
            let _ = writeln!(text, "#define {constant} {value}u");
        }
        if dialect == Dialect::Hip {
            text += "#define FOR_HIP\n";
        }
        let is_sycl = matches!(dialect, Dialect::Sycl | Dialect::SyclF16);
        if is_sycl {
            let _ = writeln!(text, "#define WAVE {}u\n#define HOLDS_HALVES {holds_halves}", lockstep(kernel));
        }
        text += &signature.parameters.declare_in_c();
        let platform = if is_sycl { "platform_sycl.h" } else { "platform.h" };
        for file in [platform, "common.h", &format!("{}.cu", kernel.name())] {
            include(file, &mut text);
        }
        Self { name, text }
    }

    /// Every source that devices of these dialects can need, once.
    pub fn all(dialects: &[Dialect]) -> Vec<Self> {
        let in_dialects = |kernel| dialects.iter().map(move |&dialect| Self::new(kernel, dialect));
        let mut sources: Vec<Self> = Kernel::all(&Limits::default()).into_iter().flat_map(in_dialects).collect();
        sources.dedup();
        sources
    }
}

/// Whether the kernel stages values as `Narrow`.
fn can_hold_halves(kernel: Kernel) -> bool {
    matches!(kernel, Kernel::Attend { .. }) || matches!(kernel, Kernel::Gemm(format) if format.name == "F16")
}

/// Appends a file, with those that it includes in their places.
fn include(file: &str, text: &mut String) {
    let (_, content) = FILES.iter().find(|(name, _)| *name == file).expect("every kernel file is listed");
    let _ = writeln!(text, "#line 1 \"{file}\"");
    for (index, line) in content.lines().enumerate() {
        if let Some(quoted) = line.strip_prefix("#include ") {
            include(quoted.trim_matches('"'), text);
            let _ = writeln!(text, "#line {} \"{file}\"", index + 2);
        } else {
            let _ = writeln!(text, "{line}");
        }
    }
}

//! The shapes of kernels' blocks.

use brisq_gpu::format::TILE_ROWS;
use brisq_gpu::kernel::{Kernel, Kind, LONE_QUERIES};

/// Every block is whole waves of either size.
const WIDEST_WAVE: u32 = 64;

/// A kernel's block.
pub(crate) struct Shape {
    /// The most that it has.
    pub(crate) threads: u32,
    /// How much of a launch's extent it takes.
    pub(crate) covered: [u32; 3],
}

impl Shape {
    pub(crate) fn of(kernel: Kernel) -> Self {
        use Kernel::*;
        let (threads, x, y) = match kernel {
            Map => (128, 4 * 128, 1),
            Merge => (64, 4 * 64, 1),
            TopK | Attend { queries: LONE_QUERIES, .. } => (128, 1, 1),
            Norm | Hadamard | Route | Attend { .. } => (256, 1, 1),
            Shuffle | Select | Mix | Conv => (128, 128, 1),
            Angles => (64, 64, 1),
            Lookup(_) => (64, 32 * 64, 1),
            Heads => (128, 128 / 32, 1),
            Gemv { rows, .. } => (256, TILE_ROWS, rows),
            Gemm(_) => (256, 64, 64),
            DeltaNet { dim } => (128, 128 / (dim / 16), 1),
            Fused(_) => unreachable!("this backend's limits offer no fused kernels"),
        };
        Self { threads, covered: [x as u32, y as u32, 1] }
    }
}

/// The fewest neighbouring threads that a kernel's shuffles need in one wave, or one if it can do without. Where a
/// wave's size is a choice, as on Intel's GPUs, a narrower one leaves each thread more registers.
pub(crate) fn lockstep(kernel: Kernel) -> u32 {
    use Kernel::*;
    match kernel {
        Shuffle | Select | Angles | Lookup(_) | Gemm(_) | TopK | Route | Attend { .. } | Conv => 1,
        Gemv { .. } | DeltaNet { dim: ..=256 } => 16,
        Map | Norm | Hadamard | Mix | Heads | Merge | DeltaNet { .. } | Fused(_) => 32,
    }
}

/// The threads in a launch's blocks. Short rows get fewer, since idle threads still take a processor's room.
pub(crate) fn threads(kernel: Kernel, parameters: &[u32]) -> u32 {
    let first_word = |name| {
        let earlier = kernel.signature().parameters.fields.iter().take_while(|field| field.0 != name);
        parameters[earlier.map(|field| words(field.1)).sum::<usize>()]
    };
    let most = Shape::of(kernel).threads;
    let wanted = match kernel {
        Kernel::Norm => first_word("width").div_ceil(4),
        Kernel::Gemv { format, .. } => {
            // A thread should have at least two loads of 16 bytes. A tiling starts with its columns.
            let cols_per_thread = 2 * 128 / format.low_bits as u32;
            first_word("tiling").div_ceil(cols_per_thread).min(most) * TILE_ROWS as u32
        }
        _ => most,
    };
    wanted.min(most).next_multiple_of(WIDEST_WAVE)
}

fn words(kind: Kind) -> usize {
    match kind {
        Kind::U32 | Kind::F32 => 1,
        Kind::Struct(inner) => inner.fields.iter().map(|field| words(field.1)).sum(),
        Kind::Array(inner, len) => len * words(Kind::Struct(inner)),
    }
}

//! Fitting a kernel to one launch: which of its shapes, how many threads, and how many blocks.

use brisq_gpu::format::TILE_ROWS;
use brisq_gpu::kernel::{Fused, Kernel, Kind};

use crate::shape::Shape;
use crate::sizes::Sizes;

/// Every block is whole waves of either size, unless it is only for NVIDIA's tensor cores.
const WIDEST_WAVE: usize = 64;
/// In rows up to this long, the warps of a GEMM for few tokens would have nothing to share out. The check on first use
/// has rows of both sorts, so it meets both shapes on any GPU.
const SHORT_ROW: usize = 512;

/// A launch as the plan gives it.
pub(crate) struct Work<'a> {
    pub(crate) kernel: Kernel,
    pub(crate) parameters: &'a [u32],
    pub(crate) extent: [u32; 3],
}

/// How it is run.
pub(crate) struct Grid {
    /// The index of the kernel's shape.
    pub(crate) shape: usize,
    pub(crate) threads: u32,
    pub(crate) blocks: [u32; 3],
}

impl Work<'_> {
    pub(crate) fn grid(&self, shapes: &[Shape], sizes: &Sizes, processors: usize) -> Grid {
        let is_for_few = matches!(shapes, [wide, few] if !self.suits_wide(wide, few, sizes, processors));
        let index = usize::from(is_for_few);
        let shape = &shapes[index];
        let mut blocks = self.blocks(shape);
        if let Kernel::Fused(Fused::NormGemv(_)) = self.kernel {
            blocks[0] = blocks[0].min((processors * shape.blocks) as u32);
        }
        Grid { shape: index, threads: self.threads(shape) as u32, blocks }
    }

    fn blocks(&self, shape: &Shape) -> [u32; 3] {
        let [x, y, z] = self.extent;
        let [rows, tokens] = shape.covered.map(|covered| covered as u32);
        if matches!(self.kernel, Kernel::Gemm(_)) && shape.tensor_cores.is_some() && self.first_word("choices") > 0 {
            // The experts' batches follow one another, and each expert's last may be partly empty.
            let pairs = self.first_word("most_pairs") as u32;
            return [x.div_ceil(rows), pairs / tokens + z.min(pairs), 1];
        }
        [x.div_ceil(rows), y.div_ceil(tokens), z]
    }

    /// Whether a GEMM has the tokens for wide blocks, and enough such blocks to keep the GPU busy.
    fn suits_wide(&self, wide: &Shape, few: &Shape, sizes: &Sizes, processors: usize) -> bool {
        let blocks: usize = self.blocks(wide).iter().map(|&blocks| blocks as usize).product();
        let fills = 100 * blocks >= sizes.gemm_fill * processors;
        self.extent[1] as usize > few.covered[1] && (fills || self.cols() <= SHORT_ROW)
    }

    /// Short rows get fewer threads, since idle ones still take a processor's room.
    fn threads(&self, shape: &Shape) -> usize {
        let wanted = match self.kernel {
            Kernel::Norm => self.first_word("width").div_ceil(4),
            Kernel::Gemv { .. } => {
                // Eight threads share each load of activations, and all should go round equally often.
                let sharers = TILE_ROWS / 2;
                let loads = self.cols().div_ceil(shape.constant("PIECE_COLS") * shape.constant("PIECES"));
                let rounds = loads.div_ceil(shape.threads / sharers);
                loads.div_ceil(rounds) * sharers
            }
            _ => return shape.threads,
        };
        wanted.min(shape.threads).next_multiple_of(WIDEST_WAVE)
    }

    /// The length of a matmul's rows, with which its tiling starts.
    fn cols(&self) -> usize {
        self.first_word("tiling")
    }

    fn first_word(&self, name: &str) -> usize {
        let earlier = self.kernel.signature().parameters.fields.iter().take_while(|field| field.0 != name);
        self.parameters[earlier.map(|field| words(field.1)).sum::<usize>()] as usize
    }
}

fn words(kind: Kind) -> usize {
    match kind {
        Kind::U32 | Kind::F32 => 1,
        Kind::Struct(inner) => inner.fields.iter().map(|field| words(field.1)).sum(),
        Kind::Array(inner, len) => len * words(Kind::Struct(inner)),
    }
}

#[cfg(test)]
mod tests {
    use brisq_gpu::format::Format;
    use tensor_ir::DType;

    use super::*;
    use crate::Dialect;

    const H100_PROCESSORS: usize = 132;

    /// The suffix and the blocks of a product with a matrix of `rows` by 4,096.
    fn on_h100(rows: u32, tokens: u32) -> (&'static str, u32) {
        let (kernel, sizes) = (Kernel::Gemm(Format::of(DType::Q1_0).unwrap()), Sizes::default());
        let shapes = Shape::all(kernel, Dialect::CudaTensorCores, &sizes);
        // There are no choices, which are the second parameter. Of the others only the columns are read.
        let mut parameters = [4096; 64];
        parameters[1] = 0;
        let work = Work { kernel, parameters: &parameters, extent: [rows, tokens, 1] };
        let grid = work.grid(&shapes, &sizes, H100_PROCESSORS);
        (shapes[grid.shape].suffix, grid.blocks.iter().product())
    }

    #[test]
    fn few_tokens_still_fill_a_large_gpu() {
        assert_eq!(on_h100(4096, 16), ("_few", 128));
        assert_eq!(on_h100(4096, 64), ("_few", 256));
        assert_eq!(on_h100(24576, 64), ("_wide", 192));
        assert_eq!(on_h100(4096, 512), ("_wide", 256));
    }
}

//! How the Adreno kernels hold weights.

use brisq_gpu::format::{Format, Planes};

use crate::driver::TEXEL_BYTES;

/// The rows in a tile: one for each lane of a wave.
pub(crate) const ADRENO_TILE_ROWS: usize = 64;

/// Whether a format has Adreno kernels. PQ2_0 is also how the ternary types are held.
pub(crate) fn has_adreno_kernels(format: Format) -> bool {
    ["Q1_0", "Q2_0", "PQ2_0", "Q4_0"].contains(&format.name) || has_wide_cells(format)
}

/// Whether those kernels take the format's tiles after [`widen_cells`].
pub(crate) fn has_wide_cells(format: Format) -> bool {
    ["Q4_K", "Q6_K"].contains(&format.name)
}

/// Joins each row's cells in the `high` and `subscales` planes into cells of a whole texel.
pub(crate) fn widen_cells(planes: &Planes, tile: &mut [u8]) {
    widen::<4>(&mut tile[planes.high..planes.scales]);
    widen::<2>(&mut tile[planes.subscales..]);
}

fn widen<const CELL: usize>(plane: &mut [u8]) {
    let joined = TEXEL_BYTES / CELL;
    for stretch in plane.as_chunks_mut::<{ ADRENO_TILE_ROWS * TEXEL_BYTES }>().0 {
        let narrow = *stretch;
        let targets = stretch.as_chunks_mut::<CELL>().0;
        for (index, cell) in narrow.as_chunks().0.iter().enumerate() {
            targets[index % ADRENO_TILE_ROWS * joined + index / ADRENO_TILE_ROWS] = *cell;
        }
    }
}

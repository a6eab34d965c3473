//! From a file's rows to tiles.

use tensor_ir::DType;

use super::{Format, Scale, Subscales, blocks};

/// Where a tile's planes start, in bytes from its own start. The `low` plane is first. All are multiples of 16.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Planes {
    /// The format.
    pub format: Format,
    /// The values in a row, with the padding.
    pub cols: usize,
    /// The rows in a tile.
    pub tile_rows: usize,
    /// The `high` plane.
    pub high: usize,
    /// The `scales` plane.
    pub scales: usize,
    /// The `subscales` plane.
    pub subscales: usize,
    /// The next tile.
    pub tile_bytes: usize,
}

impl Planes {
    pub(crate) fn new(format: Format, cols: usize, tile_rows: usize) -> Self {
        let cols = cols.next_multiple_of(32);
        let values = cols * tile_rows;
        let [_, _, scale_bytes, subscale_bytes] = cell_bytes(format);
        let codes = [4 * format.low_bits, 4 * format.high_bits, subscale_bytes];
        let [low_bytes, high_bytes, subscale_bytes] = format.grid.map_or(codes, |grid| grid.group_bytes());
        let high = values / 32 * low_bytes;
        let scales = high + values / 32 * high_bytes;
        let subscales = scales + values / format.scale_len * scale_bytes;
        Self { format, cols, tile_rows, high, scales, subscales, tile_bytes: subscales + values / 32 * subscale_bytes }
    }

    /// Where a buffer's first tile starts: after the codebook, if there is one.
    pub fn first_tile(&self) -> usize {
        self.format.grid.map_or(0, |grid| grid.codebook_bytes())
    }
}

fn cell_bytes(format: Format) -> [usize; 4] {
    let scale = match format.scale {
        Scale::None => 0,
        Scale::Exponent => 1,
        Scale::Half => 2,
        Scale::HalfWithMin | Scale::Float => 4,
    };
    if let Some(grid) = format.grid {
        let [_, high, extra] = grid.group_bytes();
        return [4, high, scale, extra];
    }
    let subscales = match format.subscales {
        Subscales::None => 0,
        Subscales::Byte => 1,
        Subscales::ByteWithMin | Subscales::Halves | Subscales::HalvesWithMins => 2,
    };
    [16, 4, scale, subscales]
}

/// One matrix row's cells in each plane.
#[derive(Default)]
pub(super) struct Row {
    pub(super) low: Vec<u8>,
    pub(super) high: Vec<u8>,
    pub(super) scales: Vec<u8>,
    pub(super) subscales: Vec<u8>,
}

impl Row {
    /// Appends the low bits of `len` codes, given as the four bytes of each quad.
    #[inline(always)]
    pub(super) fn low<const BITS: usize>(&mut self, len: usize, quad: impl Fn(usize) -> u32) {
        append::<BITS>(&mut self.low, len, quad);
    }

    /// Appends their top bits.
    #[inline(always)]
    pub(super) fn high<const BITS: usize>(&mut self, len: usize, quad: impl Fn(usize) -> u32) {
        append::<BITS>(&mut self.high, len, quad);
    }
}

#[inline(always)]
fn append<const BITS: usize>(plane: &mut Vec<u8>, len: usize, quad: impl Fn(usize) -> u32) {
    for index in 0..len * BITS / 32 {
        let mut word = 0;
        for place in 0..8 / BITS {
            word |= quad(index * 8 / BITS + place) << (place * BITS);
        }
        plane.extend_from_slice(&word.to_le_bytes());
    }
}

/// Fills `tiles`, which are zeros, from a file's rows of `row_bytes` each.
pub(crate) fn pack(dtype: DType, planes: &Planes, row_bytes: usize, rows: &[u8], tiles: &mut [u8]) {
    let mut row = Row::default();
    let (starts, cells) = ([0, planes.high, planes.scales, planes.subscales], cell_bytes(planes.format));
    for (index, bytes) in rows.chunks(row_bytes).enumerate() {
        match planes.format.grid {
            Some(grid) => grid.pack(bytes, &mut row),
            None => blocks::unpack(dtype, bytes, &mut row),
        }
        row.low.resize(planes.high / planes.tile_rows, 0);
        let tile = &mut tiles[index / planes.tile_rows * planes.tile_bytes..][..planes.tile_bytes];
        let sources = [&mut row.low, &mut row.high, &mut row.scales, &mut row.subscales];
        for ((source, start), cell) in sources.into_iter().zip(starts).zip(cells) {
            let (plane, place) = (&mut tile[start..], index % planes.tile_rows);
            match cell {
                1 => scatter::<1>(source, plane, place, planes.tile_rows),
                2 => scatter::<2>(source, plane, place, planes.tile_rows),
                4 => scatter::<4>(source, plane, place, planes.tile_rows),
                _ => scatter::<16>(source, plane, place, planes.tile_rows),
            }
            source.clear();
        }
    }
}

fn scatter<const CELL: usize>(source: &[u8], plane: &mut [u8], place: usize, tile_rows: usize) {
    let targets = plane.as_chunks_mut::<CELL>().0;
    for (index, cell) in source.as_chunks().0.iter().enumerate() {
        targets[index * tile_rows + place] = *cell;
    }
}

//! The kernel for F32, F16 and BF16 weights, in f32 throughout. A strip holds its 64 rows column by column.
//!
//! So a column is four vectors, one for each panel. Each is multiplied by one activation that is broadcast, and added to
//! that token's sums. For a few tokens the columns are converted in registers. For more, a chunk is converted once.
//!
//! Gates and routers may have fewer than 64 rows. The columns of such a *narrow* matrix lie close together at the start
//! of its strip, so that no padding is read. The lanes past its rows get the next column's weights, and are ignored.

use std::any::TypeId;
use std::marker::PhantomData;
use std::ops::Range;

use tensor_ir::DType;

use super::{Form, Kernel, Lookahead, PANELS, Records, STRIP_ROWS, Sums, load_tile, panel, store_tile, stream_tile};
use crate::memory::Scratch;
use crate::simd::{LANES, Simd, at, at_mut, kernel, prefetch_run, tiles, unroll};

/// The values in a chunk. A record is just those values.
const CHUNK: usize = 64;
type Record = [f32; CHUNK];

pub(super) fn kernel<S: Simd>(s: S, dtype: DType, rows: usize) -> Option<Box<dyn Kernel>> {
    let rows = rows.min(STRIP_ROWS);
    Some(match dtype {
        DType::F32 => Box::new(Float::<S, F32, 4> { s, rows, element: PhantomData }),
        DType::F16 => Box::new(Float::<S, F16, 2> { s, rows, element: PhantomData }),
        DType::BF16 => Box::new(Float::<S, Bf16, 2> { s, rows, element: PhantomData }),
        _ => return None,
    })
}

trait Element: Send + Sync + 'static {
    /// One panel's part of a column.
    fn load<S: Simd>(s: S, column: &[u8], panel: usize) -> S::F;
}

struct F32;
struct F16;
struct Bf16;

impl Element for F32 {
    #[inline(always)]
    fn load<S: Simd>(s: S, column: &[u8], panel: usize) -> S::F {
        s.with_bits(s.load_bytes(at(column, 4 * LANES * panel)))
    }
}

impl Element for F16 {
    #[inline(always)]
    fn load<S: Simd>(s: S, column: &[u8], panel: usize) -> S::F {
        s.load_f16(at(column, 2 * LANES * panel))
    }
}

impl Element for Bf16 {
    #[inline(always)]
    fn load<S: Simd>(s: S, column: &[u8], panel: usize) -> S::F {
        s.with_bits(s.shl(s.load_u16(at(column, 2 * LANES * panel)), 16))
    }
}

/// `SIZE` is the element's, in bytes.
struct Float<S, E, const SIZE: usize> {
    s: S,
    /// The rows of a packed column.
    rows: usize,
    element: PhantomData<E>,
}

impl<S: Simd, E: Element, const SIZE: usize> Float<S, E, SIZE> {
    /// Multiplies by a few tokens straight from the packed form.
    fn stream(&self, strip: &[u8], records: Records<'_>, sums: &mut [Sums]) {
        let s = self.s;
        kernel!(s, {
            for (index, chunk) in strip.chunks(CHUNK * STRIP_ROWS * SIZE).enumerate() {
                let records = records.chunk_as::<Record>(index, sums.len());
                tiles!(token, TOKENS in sums.len(), stream_tile::<S>() => {
                    Self::add_chunk::<TOKENS>(s, chunk, at(records, token), at_mut(sums, token))
                })
            }
        });
    }

    /// Multiplies one token by a narrow matrix. The processor's own prefetcher is the fastest here.
    fn stream_narrow(&self, strip: &[u8], records: Records<'_>, sums: &mut [Sums; 1]) {
        let s = self.s;
        kernel!(s, {
            let panels = self.rows.div_ceil(LANES);
            let [mut tile] = load_tile(s, sums, 0..PANELS);
            for (index, columns) in Self::chunks(strip).enumerate() {
                for (column, &value) in columns.zip(&records.chunk_as::<Record>(index, 1)[0]) {
                    let column = self.column(strip, column);
                    unroll!(panel < PANELS => if panel < panels {
                        let sum = &mut tile[panel % PANELS];
                        *sum = s.mul_add(E::load(s, column, panel), s.splat(value), *sum);
                    });
                }
            }
            store_tile(s, &[tile], sums, 0..PANELS);
        });
    }

    /// The columns of each chunk.
    #[inline(always)]
    fn chunks(strip: &[u8]) -> impl Iterator<Item = Range<usize>> {
        let cols = strip.len() / (STRIP_ROWS * SIZE);
        (0..cols).step_by(CHUNK).map(move |first| first..cols.min(first + CHUNK))
    }

    /// A column's weights, and what follows them up to 64.
    #[inline(always)]
    fn column<'a>(&self, strip: &'a [u8], column: usize) -> &'a [u8] {
        &strip[column * self.rows * SIZE..][..STRIP_ROWS * SIZE]
    }

    #[inline(always)]
    fn add_chunk<const TOKENS: usize>(s: S, chunk: &[u8], records: &[Record; TOKENS], sums: &mut [Sums; TOKENS]) {
        // One token needs every panel to have enough sums in flight. With more, all would not fit in registers.
        let panels = if TOKENS == 1 { PANELS } else { S::TILE_PANELS };
        for first in (0..PANELS).step_by(panels) {
            let mut tile = load_tile(s, sums, first..first + panels);
            for (index, column) in chunk.chunks_exact(STRIP_ROWS * SIZE).enumerate().take(CHUNK) {
                // Each pass prefetches its share of the next chunk. It takes both halves side by side, since one core
                // reads two streams faster than one.
                let share = panels * LANES * SIZE;
                let done = first * LANES * SIZE * CHUNK + index / 2 * 2 * share;
                let half = index % 2 * chunk.len() / 2;
                // The processor's own prefetcher does better where there is next to no arithmetic.
                if TOKENS > 1 || SIZE < 4 {
                    prefetch_run(chunk.as_ptr_range().end.wrapping_add(half + done / 2), share);
                }
                for panel in 0..panels {
                    let weights = E::load(s, column, first + panel);
                    for (tile, record) in tile.iter_mut().zip(records) {
                        tile[panel] = s.mul_add(weights, s.splat(record[index]), tile[panel]);
                    }
                }
            }
            store_tile(s, &tile, sums, first..first + panels);
        }
    }
}

impl<S: Simd, E: Element, const SIZE: usize> Kernel for Float<S, E, SIZE> {
    fn form(&self) -> Form {
        Form { chunk: CHUNK, record_bytes: size_of::<Record>(), encoding: TypeId::of::<Record>() }
    }

    fn sweep_tokens(&self) -> usize {
        132
    }

    fn pack(&self, rows: &[u8], strip: &mut [u8]) {
        let rows = panel::strip_rows(rows, strip.len() / STRIP_ROWS);
        let cols = strip.len() / (STRIP_ROWS * SIZE);
        let elements = &mut strip.as_chunks_mut::<SIZE>().0[..cols * self.rows];
        // A chunk at a time, so that the columns being written stay in the first-level cache.
        for (index, chunk) in elements.chunks_mut(CHUNK * self.rows).enumerate() {
            for (lane, row) in rows.as_flattened()[..self.rows].iter().enumerate() {
                for (column, element) in chunk.chunks_exact_mut(self.rows).zip(&row.as_chunks().0[index * CHUNK..]) {
                    column[lane] = *element;
                }
            }
        }
    }

    fn decode(&self, strip: &[u8], row: usize, values: &mut [f32], _: Scratch<'_>) {
        let s = self.s;
        kernel!(s, {
            for (column, value) in values.iter_mut().enumerate() {
                *value = s.to_array(E::load(s, self.column(strip, column), row / LANES))[row % LANES];
            }
        });
    }

    fn prepare(&self, values: &[f32], record: &mut [u8]) {
        record[..size_of_val(values)].copy_from_slice(bytemuck::cast_slice(values));
    }

    fn multiply(&self, strip: &[u8], records: Records<'_>, sums: &mut [Sums], mut scratch: Scratch<'_>) {
        let is_narrow = self.rows < STRIP_ROWS;
        if is_narrow && let Ok(sums) = <&mut [Sums; 1]>::try_from(&mut *sums) {
            return self.stream_narrow(strip, records, sums);
        }
        if !is_narrow && sums.len() <= S::STREAMED_TOKENS {
            return self.stream(strip, records, sums);
        }
        let s = self.s;
        let unpacked: &mut [Sums; CHUNK] = scratch.take();
        let column_bytes = self.rows * SIZE;
        for (index, range) in Self::chunks(strip).enumerate() {
            let chunk = &strip[range.start * column_bytes..range.end * column_bytes];
            let columns = &mut unpacked[..range.len()];
            kernel!(s, {
                for (unpacked, column) in columns.iter_mut().zip(range) {
                    let column = self.column(strip, column);
                    for (panel, unpacked) in unpacked.iter_mut().enumerate() {
                        *unpacked = s.to_array(E::load(s, column, panel));
                    }
                }
            });
            let tiles = self.rows.div_ceil(S::TILE_PANELS * LANES);
            let ahead = Lookahead::after(chunk, tiles * sums.len().div_ceil(TILE_TOKENS));
            sweep(s, columns, tiles, records.chunk_as::<Record>(index, sums.len()), sums, ahead);
        }
    }
}

/// Fused multiply-adds need no temporary register, so six tokens fit on every instruction set.
const TILE_TOKENS: usize = 6;

fn sweep<S: Simd>(s: S, columns: &[Sums], tiles: usize, records: &[Record], sums: &mut [Sums], ahead: Lookahead) {
    kernel!(s, {
        let mut ahead = ahead;
        tiles!(token, TOKENS in sums.len(), TILE_TOKENS => {
            for tile in 0..tiles.min(PANELS / S::TILE_PANELS) {
                ahead.step();
                add_tile::<S, TOKENS>(s, columns, tile * S::TILE_PANELS, at(records, token), at_mut(sums, token));
            }
        })
    });
}

#[inline(always)]
fn add_tile<S: Simd, const TOKENS: usize>(
    s: S,
    columns: &[Sums],
    first: usize,
    records: &[Record; TOKENS],
    sums: &mut [Sums; TOKENS],
) {
    let mut tile = load_tile(s, sums, first..first + S::TILE_PANELS);
    for (index, column) in columns.iter().enumerate().take(CHUNK) {
        for (tile, record) in tile.iter_mut().zip(records) {
            for panel in 0..S::TILE_PANELS {
                tile[panel] = s.mul_add(s.load(&column[first + panel]), s.splat(record[index]), tile[panel]);
            }
        }
    }
    store_tile(s, &tile, sums, first..first + S::TILE_PANELS);
}

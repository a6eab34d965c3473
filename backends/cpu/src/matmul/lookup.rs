//! Q1_0 by table lookup, which passes the ceiling of integer multiply-adds.
//!
//! Four activations have only 16 signed sums. They are rounded to bytes once per token, and then one byte shuffle takes
//! four weights of 64 rows at a time. Rounding a sum once is as accurate as rounding its four terms.
//!
//! A block's 32 lookups are added without leaving bytes. A wrapping sum gives the total's low eight bits exactly, and
//! a tree of rounding averages gives the total to within 80. Together they give the total.
//!
//! A packed block is 64 f16 scales and then 16 vectors, the `i`th with code byte `i` of every row. Byte `p` of lane
//! `r` belongs to row `r` of panel `p`.

use std::any::TypeId;

use half::f16;

use super::activations::step;
use super::formats::low_bit::Q1_0;
use super::panel::{self, Block};
use super::{
    Form, Kernel, Lookahead, MOST_STREAMS, PANELS, PREFETCH_BYTES, Records, STRIP_ROWS, Stream, Sums, prefetch_past,
};
use crate::memory::Scratch;
use crate::simd::{LANES, Simd, at, at_mut, kernel, unroll};

const BLOCK_LEN: usize = 128;
const QUADS: usize = BLOCK_LEN / 4;
const ROW_BYTES: usize = 18;
pub(super) const SCALES_BYTES: usize = 2 * STRIP_ROWS;
pub(super) const BLOCK_BYTES: usize = ROW_BYTES * STRIP_ROWS;
/// A record is a table for each quad, and their scale.
pub(super) const TABLES_BYTES: usize = 16 * QUADS;
pub(super) const RECORD_BYTES: usize = TABLES_BYTES + 16;
/// Even, so that the sums of four values of one size are exact.
pub(super) const LARGEST_ENTRY: f32 = 126.0;
/// What is added to a table's entries to make them unsigned.
pub(super) const ENTRY_OFFSET: u32 = 128;
/// The sign of each of a quad's values in each entry.
pub(super) const SIGNS: [[f32; LANES]; 4] = {
    let mut signs = [[-1.0; LANES]; 4];
    let mut index = 0;
    while index < 4 * LANES {
        if (index % LANES) >> (index / LANES) & 1 == 1 {
            signs[index / LANES][index % LANES] = 1.0;
        }
        index += 1;
    }
    signs
};

pub(super) struct Lookup<S>(pub(super) S);

impl<S: Simd> Kernel for Lookup<S> {
    fn form(&self) -> Form {
        Form { chunk: BLOCK_LEN, record_bytes: RECORD_BYTES, encoding: TypeId::of::<Self>() }
    }

    fn sweep_tokens(&self) -> usize {
        32
    }

    fn pack(&self, rows: &[u8], strip: &mut [u8]) {
        let s = self.0;
        let panels = panel::strip_rows(rows, strip.len() / STRIP_ROWS);
        kernel!(s, {
            let mut blocks = [[0; LANES * ROW_BYTES]; PANELS];
            for (index, packed) in strip.as_chunks_mut::<BLOCK_BYTES>().0.iter_mut().enumerate() {
                for (panel, block) in blocks.iter_mut().enumerate() {
                    panel::pack_block::<Q1_0<false>>(&panels[panel], index * ROW_BYTES, block);
                    *at_mut::<u8, 32>(packed, 32 * panel) = *at(block, 0);
                }
                for byte in 0..16 {
                    let mut vector = s.splat_32(0);
                    for (panel, bytes) in blocks.iter().enumerate() {
                        vector = s.or(vector, s.shl(Block { s, bytes }.field(2, byte, 0, 8), 8 * panel));
                    }
                    *at_mut(packed, SCALES_BYTES + 64 * byte) = s.to_bytes(vector);
                }
            }
        });
    }

    fn decode(&self, strip: &[u8], row: usize, values: &mut [f32], _: Scratch<'_>) {
        let place = SCALES_BYTES + row % LANES * PANELS + row / LANES;
        for (block, values) in strip.chunks_exact(BLOCK_BYTES).zip(values.chunks_exact_mut(BLOCK_LEN)) {
            let scale = f16::from_le_bytes(*at(block, 2 * row)).to_f32();
            for (byte, values) in values.as_chunks_mut::<8>().0.iter_mut().enumerate() {
                let bits = u32::from(block[place + 64 * byte]);
                *values = std::array::from_fn(|bit| f32::from_bits(scale.to_bits() ^ (!bits >> bit << 31)));
            }
        }
    }

    fn prepare(&self, values: &[f32], record: &mut [u8]) {
        kernel!(self.0, tabulate(self.0, at(values, 0), at_mut(record, 0)));
    }

    fn multiply(&self, strip: &[u8], records: Records<'_>, sums: &mut [Sums], mut scratch: Scratch<'_>) {
        let s = self.0;
        if let [sums] = sums {
            let mut streams = [Stream { sums: *sums, strip, records }];
            self.multiply_streams(&mut streams, scratch);
            *sums = streams[0].sums;
            return;
        }
        let unpacked: &mut [[u8; 64]; QUADS] = scratch.take();
        kernel!(s, {
            for (index, block) in strip.as_chunks::<BLOCK_BYTES>().0.iter().enumerate() {
                for (quad, unpacked) in unpacked.iter_mut().enumerate() {
                    *unpacked = s.to_bytes(block.quad(s, quad));
                }
                let scales = scales(s, block);
                let mut ahead = Lookahead::after(block, sums.len());
                for (record, sums) in records.chunk(index).as_chunks().0.iter().zip(&mut *sums) {
                    ahead.step();
                    add_block(s, unpacked, &scales, record, sums);
                }
            }
        });
    }

    fn streams(&self) -> usize {
        MOST_STREAMS
    }

    fn multiply_streams(&self, streams: &mut [Stream<'_>], _: Scratch<'_>) {
        let s = self.0;
        let blocks = streams.first().map_or(0, |stream| stream.strip.len() / BLOCK_BYTES);
        kernel!(s, {
            for index in 0..blocks {
                for Stream { sums, strip, records } in streams.iter_mut() {
                    let block: &[u8; BLOCK_BYTES] = at(strip, index * BLOCK_BYTES);
                    prefetch_past(block.as_ptr(), PREFETCH_BYTES, SCALES_BYTES);
                    add_block(s, block, &scales(s, block), at(records.chunk(index), 0), sums);
                }
            }
        });
    }
}

/// A block's table indices: the four bits of a quad for each of 64 rows.
trait Indices {
    fn quad<S: Simd>(&self, s: S, quad: usize) -> S::I;
}

impl Indices for [u8; BLOCK_BYTES] {
    #[inline(always)]
    fn quad<S: Simd>(&self, s: S, quad: usize) -> S::I {
        let bytes: &[u8; 64] = at(self, SCALES_BYTES + quad / 2 * 64);
        if quad.is_multiple_of(2) {
            prefetch_past(bytes.as_ptr(), PREFETCH_BYTES, 64);
        }
        s.field_8(s.load_bytes(bytes), quad % 2 * 4, 4)
    }
}

impl Indices for [[u8; 64]; QUADS] {
    #[inline(always)]
    fn quad<S: Simd>(&self, s: S, quad: usize) -> S::I {
        s.load_bytes(&self[quad])
    }
}

#[inline(always)]
pub(super) fn scales<S: Simd>(s: S, block: &[u8; BLOCK_BYTES]) -> Sums {
    let mut scales = [[0.0; LANES]; PANELS];
    for (panel, scales) in scales.iter_mut().enumerate() {
        *scales = s.to_array(s.load_f16(at(block, 32 * panel)));
    }
    scales
}

#[inline(always)]
fn tabulate<S: Simd>(s: S, values: &[f32; BLOCK_LEN], record: &mut [u8; RECORD_BYTES]) {
    let mut sizes = [0.0; QUADS];
    for (size, quad) in sizes.iter_mut().zip(values.as_chunks::<4>().0) {
        *size = (quad[0].abs() + quad[1].abs()) + (quad[2].abs() + quad[3].abs());
    }
    let low = s.load(at(&sizes, 0));
    let high = s.load(at(&sizes, LANES));
    let (factor, scale) = step(s.greatest(s.max(low, high)), LARGEST_ENTRY, s.sum(s.add(low, high)));

    let mut signs = [s.splat(0.0); 4];
    for (scaled, signs) in signs.iter_mut().zip(&SIGNS) {
        *scaled = s.mul(s.load(signs), s.splat(factor));
    }
    for (table, quad) in record.as_chunks_mut().0.iter_mut().zip(values.as_chunks::<4>().0) {
        let mut entries = s.mul(signs[0], s.splat(quad[0]));
        for index in 1..4 {
            entries = s.mul_add(signs[index], s.splat(quad[index]), entries);
        }
        *table = s.to_i8(s.round(entries));
    }
    for tables in record.as_chunks_mut().0 {
        *tables = s.to_bytes(s.xor(s.load_bytes(tables), s.splat_8(ENTRY_OFFSET as u8)));
    }
    *at_mut(record, TABLES_BYTES) = scale.to_ne_bytes();
}

#[inline(always)]
fn add_block<S: Simd>(s: S, indices: &impl Indices, scales: &Sums, record: &[u8; RECORD_BYTES], sums: &mut Sums) {
    let mut low_bits = s.splat_32(0);
    // `pending[level]` is the average of 2^level entries that waits for its sibling.
    let mut pending = [low_bits; QUADS.ilog2() as usize + 1];
    unroll!(quad < QUADS => {
        let mut average = s.lookup(at(record, 16 * quad), indices.quad(s, quad));
        low_bits = s.in_order(s.add_8(low_bits, average));
        let level = quad.trailing_ones() as usize;
        for &sibling in &pending[..level] {
            average = s.in_order(s.average_8(sibling, average));
        }
        pending[level] = average
    });
    let average = pending[QUADS.ilog2() as usize];

    let scale = s.splat(f32::from_ne_bytes(*at(record, TABLES_BYTES)));
    let halves = |value: u32| value * 0x0001_0001;
    // In 16-bit lanes: first the panels in even bytes, then those in odd ones.
    for (parity, estimate) in [s.shl(average, 5), s.shr(average, 3)].into_iter().enumerate() {
        let estimate = s.and(estimate, s.splat_32(halves(0xff << 5)));
        let excess = s.and(s.sub_16(estimate, s.shr(low_bits, 8 * parity)), s.splat_32(halves(0xff)));
        let totals = s.sub_16(s.sub_16(estimate, s.splat_32(halves(ENTRY_OFFSET * QUADS as u32))), excess);
        for (panel, totals) in [(parity, s.shl(totals, 16)), (parity + 2, totals)] {
            let totals = s.to_float(s.sar(totals, 16));
            sums[panel] = s.to_array(s.mul_add(totals, s.mul(s.load(&scales[panel]), scale), s.load(&sums[panel])));
        }
    }
}

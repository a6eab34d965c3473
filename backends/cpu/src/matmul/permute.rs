//! Q1_0 by byte permutes, where AVX-512 has VBMI. Each byte of a dot product then stands for four weights.
//!
//! Four activations have only 16 signed sums. A *step* is four such tables in one vector: lane `n` holds the sums for
//! nibble `n`, a table to each byte. One permute looks up four nibbles of each of a panel's rows, and one dot product
//! adds them up. Its other operand gives each table a *multiplier*, so a table has all eight bits for its own sums,
//! however large its neighbours' are.
//!
//! The weights are packed as for [`Integer`]. So step `2·w + h` of a block is the low (`h` = 0) or high nibbles of word
//! `w`, and bit `k` of byte `p`'s nibble is weight `p` of quad `8·w + h + 2·k`.

use std::any::TypeId;
use std::marker::PhantomData;

use bytemuck::{Pod, Zeroable};

use super::activations::step;
use super::formats::{Format, low_bit};
use super::integer::Integer;
use super::lookup::{LARGEST_ENTRY, SIGNS};
use super::panel::{self, Block};
use super::{
    Form, Kernel, Lookahead, PANELS, PREFETCH_BYTES, Records, Sums, Tile, load_tile, prefetch_past, store_tile,
    stream_tile,
};
use crate::memory::Scratch;
use crate::simd::avx512::{Avx512, Vbmi};
use crate::simd::{LANES, Simd, at, at_mut, kernel, tiles, unroll};

type Q1_0 = low_bit::Q1_0<true>;
type Floats = <Avx512 as Simd>::F;
type Bytes = <Avx512 as Simd>::I;

const BLOCK_LEN: usize = Q1_0::DTYPE.block_len();
const PANEL_BYTES: usize = LANES * Q1_0::DTYPE.block_bytes();
const BLOCK_BYTES: usize = PANELS * PANEL_BYTES;
/// The steps in a block.
const STEPS: usize = BLOCK_LEN / 16;
/// The blocks in a chunk.
const BLOCKS: usize = 4;
/// The most tokens whose integer and float sums all fit in registers.
const TILE_TOKENS: usize = 3;
const LARGEST_MULTIPLIER: f32 = 255.0;

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Record {
    tables: [[[u8; 64]; STEPS]; BLOCKS],
    multipliers: [[[u8; 4]; STEPS]; BLOCKS],
    /// One for each block. The rest fill the cache line, since a table that lay across two would load at half speed.
    scales: [f32; LANES],
}

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Unpacked {
    indices: [[[u8; 64]; PANELS]; STEPS],
    scales: Sums,
}

pub(super) struct Permute(pub(super) Vbmi);

impl Permute {
    /// Multiplies by a few tokens straight from the packed form.
    fn stream(&self, strip: &[u8], records: Records<'_>, sums: &mut [Sums]) {
        let v = self.0;
        let s = self.0.simd();
        kernel!(v, {
            for (index, block) in strip.as_chunks::<BLOCK_BYTES>().0.iter().enumerate() {
                let records = records.chunk_as::<Record>(index / BLOCKS, sums.len());
                tiles!(token, TOKENS in sums.len(), stream_tile::<Avx512>() => {
                    let sums = at_mut::<_, TOKENS>(sums, token);
                    let mut tile = load_tile(s, sums, 0..PANELS);
                    add_block(v, block, at(records, token), index % BLOCKS, &mut tile);
                    store_tile(s, &tile, sums, 0..PANELS);
                })
            }
        });
    }
}

impl Kernel for Permute {
    fn form(&self) -> Form {
        Form { chunk: BLOCKS * BLOCK_LEN, record_bytes: size_of::<Record>(), encoding: TypeId::of::<Record>() }
    }

    fn sweep_tokens(&self) -> usize {
        11 * TILE_TOKENS
    }

    fn pack(&self, rows: &[u8], strip: &mut [u8]) {
        panel::pack::<Q1_0>(rows, strip);
    }

    fn decode(&self, strip: &[u8], row: usize, values: &mut [f32], scratch: Scratch<'_>) {
        Integer::<_, Q1_0>(self.0.simd(), PhantomData).decode(strip, row, values, scratch);
    }

    fn prepare(&self, values: &[f32], record: &mut [u8]) {
        kernel!(self.0, {
            let record: &mut Record = bytemuck::from_bytes_mut(record);
            for (place, values) in values.as_chunks().0.iter().enumerate().take(BLOCKS) {
                tabulate(self.0, values, record, place);
            }
        });
    }

    fn multiply(&self, strip: &[u8], records: Records<'_>, sums: &mut [Sums], mut scratch: Scratch<'_>) {
        if sums.len() <= Avx512::STREAMED_TOKENS {
            return self.stream(strip, records, sums);
        }
        let v = self.0;
        let s = self.0.simd();
        let unpacked: &mut [Unpacked; BLOCKS] = scratch.take();
        kernel!(v, {
            for (index, chunk) in strip.chunks(BLOCKS * BLOCK_BYTES).enumerate() {
                let unpacked = &mut unpacked[..chunk.len() / BLOCK_BYTES];
                for (unpacked, block) in unpacked.iter_mut().zip(chunk.as_chunks::<BLOCK_BYTES>().0) {
                    for panel in 0..PANELS {
                        unpacked.scales[panel] = s.to_array(block.scale(s, panel));
                        for (step, indices) in unpacked.indices.iter_mut().enumerate() {
                            indices[panel] = s.to_bytes(block.indices(s, step, panel));
                        }
                    }
                }
                let records = records.chunk_as::<Record>(index, sums.len());
                let mut ahead = Lookahead::after(chunk, unpacked.len() * sums.len().div_ceil(TILE_TOKENS));
                tiles!(token, TOKENS in sums.len(), TILE_TOKENS => {
                    let sums = at_mut::<_, TOKENS>(sums, token);
                    let mut tile = load_tile(s, sums, 0..PANELS);
                    for (place, block) in unpacked.iter().enumerate().take(BLOCKS) {
                        ahead.step();
                        add_block(v, block, at(records, token), place, &mut tile);
                    }
                    store_tile(s, &tile, sums, 0..PANELS);
                })
            }
        });
    }
}

/// One block of a strip, packed or not.
trait Weights {
    /// Where each of a step's nibbles finds its sum.
    fn indices(&self, s: Avx512, step: usize, panel: usize) -> Bytes;
    fn scale(&self, s: Avx512, panel: usize) -> Floats;
    #[inline(always)]
    fn prefetch(&self, _step: usize) {}
}

impl Weights for [u8; BLOCK_BYTES] {
    #[inline(always)]
    fn indices(&self, s: Avx512, step: usize, panel: usize) -> Bytes {
        let word = Block { s, bytes: &self[panel * PANEL_BYTES..] }.word(Q1_0::WORDS.start + step / 2 * 4);
        let lanes = if step.is_multiple_of(2) { s.shl(word, 2) } else { s.shr(word, 2) };
        s.or(s.and(lanes, s.splat_8(0x3c)), s.splat_32(0x0302_0100))
    }

    #[inline(always)]
    fn scale(&self, s: Avx512, panel: usize) -> Floats {
        Q1_0::scale(Block { s, bytes: &self[panel * PANEL_BYTES..] }, 0)
    }

    #[inline(always)]
    fn prefetch(&self, step: usize) {
        prefetch_past(
            self.as_ptr_range().end.wrapping_add(BLOCK_BYTES / STEPS * step),
            PREFETCH_BYTES,
            BLOCK_BYTES / STEPS,
        );
    }
}

impl Weights for Unpacked {
    #[inline(always)]
    fn indices(&self, s: Avx512, step: usize, panel: usize) -> Bytes {
        s.load_bytes(&self.indices[step][panel])
    }

    #[inline(always)]
    fn scale(&self, s: Avx512, panel: usize) -> Floats {
        s.load(&self.scales[panel])
    }
}

/// Adds the products of the block that is at `place` in its chunk.
#[inline(always)]
fn add_block<const TOKENS: usize>(
    v: Vbmi,
    block: &impl Weights,
    records: &[Record; TOKENS],
    place: usize,
    tile: &mut Tile<Avx512, TOKENS>,
) {
    let s = v.simd();
    let mut dots = [[s.splat_32(0); PANELS]; TOKENS];
    for word in 0..STEPS / 2 {
        unroll!(half < 2 => {
            let step = 2 * word + half;
            block.prefetch(step);
            for (dots, record) in dots.iter_mut().zip(records) {
                let tables = s.load_bytes(&record.tables[place][step]);
                for (panel, dots) in dots.iter_mut().enumerate() {
                    let entries = v.permute(tables, block.indices(s, step, panel));
                    *dots = s.in_order(v.add_multiples(*dots, entries, &record.multipliers[place][step]));
                }
            }
        });
    }
    for ((sums, dots), record) in tile.iter_mut().zip(dots).zip(records) {
        for (panel, (sum, dots)) in sums.iter_mut().zip(dots).enumerate() {
            *sum = s.mul_add(s.to_float(dots), s.mul(block.scale(s, panel), s.splat(record.scales[place])), *sum);
        }
    }
}

/// Makes one block's part of a record.
#[inline(always)]
fn tabulate(v: Vbmi, values: &[f32; BLOCK_LEN], record: &mut Record, place: usize) {
    let s = v.simd();
    // For each half of the block and each bit of a nibble, that bit's activation in each of four steps' tables.
    let mut terms = [[s.splat(0.0); 4]; 2];
    let mut sizes = [s.splat(0.0); 2];
    for (half, quads) in values.as_chunks::<4>().0.as_chunks::<16>().0.iter().enumerate() {
        for bit in 0..4 {
            terms[half][bit] = bytemuck::cast([0, 1, 8, 9].map(|first| quads[first + 2 * bit]));
            sizes[half] = s.add(sizes[half], s.abs(terms[half][bit]));
        }
    }
    let largest = s.greatest(s.max(sizes[0], sizes[1]));
    let probe = s.sum(s.add(sizes[0], sizes[1]));
    let factor;
    (factor, record.scales[place]) = step(largest, LARGEST_MULTIPLIER * LARGEST_ENTRY, probe);

    for (half, steps) in record.tables[place].as_chunks_mut::<4>().0.iter_mut().enumerate() {
        let rounded_up = s.mul_add(sizes[half], s.splat(factor / LARGEST_ENTRY), s.splat(0.501));
        let multipliers = s.round(s.min(rounded_up, s.splat(LARGEST_MULTIPLIER)));
        *at_mut(record.multipliers[place].as_flattened_mut(), LANES * half) = v.low_bytes(multipliers);
        let factors = s.div(s.splat(factor), s.to_float(multipliers));
        let mut scaled = [[0.0; LANES]; 4];
        for (scaled, &terms) in scaled.iter_mut().zip(&terms[half]) {
            *scaled = s.to_array(s.mul(terms, factors));
        }
        // From memory a broadcast is free, and between registers it isn't.
        let scaled = std::hint::black_box(&scaled);
        for (step, bytes) in steps.iter_mut().enumerate() {
            let mut tables = s.splat_32(0);
            for table in 0..4 {
                let mut entries = s.splat(128.0);
                for (signs, scaled) in SIGNS.iter().zip(scaled) {
                    entries = s.mul_add(s.load(signs), s.splat(scaled[4 * step + table]), entries);
                }
                tables = s.or(tables, s.shl(s.round(entries), 8 * table));
            }
            *bytes = s.to_bytes(s.xor(tables, s.splat_8(128)));
        }
    }
}

//! Ternary weights times many tokens, by tables across tokens. The idea is Vec-LUT's.
//!
//! Four ternary weights have 81 values. For each four columns, a *table* holds all 81 sums of their activations. An
//! entry is one vector of 16-bit sums, one for each of 32 tokens. So one load and one add take four weights of a row
//! for all those tokens, with no multiply and no shuffle.
//!
//! A group of 128 columns takes four *steps*. Each builds eight tables, which about fill the first-level cache, and then
//! sweeps all rows. Between steps a row's sums wait in the second-level cache. Building pays off over a few hundred
//! rows, so this kernel takes many strips at once.
//!
//! The integer sums are exact, and the float operations are those of the integer kernel, so both give the same bits.

use std::marker::PhantomData;

use bytemuck::{Pod, Zeroable};

use super::activations::{CHUNK, Codes, Group, Small};
use super::formats::Format;
use super::panel::Block;
use super::{PANELS, PromptKernel, PromptTask, Records, STRIP_ROWS, Sums};
use crate::memory::Scratch;
use crate::simd::{LANES, Simd, at, at_mut, in_register, kernel, prefetch_run, unroll};

/// Lane `i` of an entry has token `i` in its low half, and token `16 + i` in its high half.
const TOKENS: usize = 2 * LANES;
const GROUP: usize = 128;
const STEPS: usize = 4;
/// The tables of a step.
const TABLES: usize = 8;
const ENTRIES: usize = 81;

type Activations = Small<GROUP, 1>;
type Vector = [u8; 64];
/// A step's tables. The room after them lets any byte be an index, so that no bound needs a check.
type StepTables = [Vector; (TABLES - 1) * ENTRIES + 256];

/// A format whose codes are 0, 1 and 2. A group of it is eight *index words*. Byte `p` of an index word is a number of
/// four digits in base 3, which are the codes of weight `p` of four quads.
pub(super) trait Ternary: Format<Codes = Activations> {
    /// The quads of an index word, counted from the start of the group, least significant first.
    fn quads(group: usize, word: usize) -> [usize; 4];
    /// One index word of each of a panel's rows.
    fn indices<S: Simd>(block: Block<'_, S>, group: usize, word: usize) -> S::I;
}

pub(super) struct Tables<S, F>(pub(super) S, pub(super) PhantomData<F>);

/// What the kernel holds for one strip.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Strip {
    /// The float sums of the groups so far.
    totals: [[[f32; LANES]; 2]; STRIP_ROWS],
    /// The integer sums of this group's steps so far.
    partial: [Vector; STRIP_ROWS],
}

/// What one step takes from a strip's weights.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Unpacked {
    /// Two words for each row, with a table's index in each byte.
    indices: [[[u8; 4]; STRIP_ROWS]; 2],
    /// For the last step only.
    scales: Sums,
}

/// One group's activations, with the tokens across each vector.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Columns {
    values: [Vector; GROUP],
    scales: [[f32; LANES]; 2],
}

impl<S: Simd, F: Ternary> Tables<S, F> {
    const PANEL_BYTES: usize = LANES * F::DTYPE.block_bytes();
    const BLOCK_BYTES: usize = PANELS * Self::PANEL_BYTES;
    const GROUPS: usize = F::DTYPE.block_len() / GROUP;

    /// Unpacks one step of a group of a strip's block.
    fn unpack(&self, blocks: &[u8], group: usize, step: usize, into: &mut Unpacked) {
        let s = self.0;
        kernel!(s, {
            unroll!(if S::IS_NATIVE, constant_step < STEPS => if step == constant_step {
                for panel in 0..PANELS {
                    let block = Block { s, bytes: &blocks[panel * Self::PANEL_BYTES..][..Self::PANEL_BYTES] };
                    let first = F::indices(block, group, 2 * constant_step);
                    let second = F::indices(block, group, 2 * constant_step + 1);
                    *at_mut(into.indices[0].as_flattened_mut(), 4 * LANES * panel) = s.to_bytes(first);
                    *at_mut(into.indices[1].as_flattened_mut(), 4 * LANES * panel) = s.to_bytes(second);
                    if constant_step == STEPS - 1 {
                        into.scales[panel] = s.to_array(F::scale(block, group));
                    }
                }
            });
        });
    }
}

impl<S: Simd, F: Ternary> PromptKernel for Tables<S, F> {
    fn name(&self) -> &'static str {
        "tables"
    }

    fn always_wins(&self) -> bool {
        S::PREFERS_TABLES
    }

    fn tile_tokens(&self) -> usize {
        TOKENS
    }

    fn fewest_tokens(&self) -> usize {
        // Dot products run at about two thirds of the speed.
        (2 * TOKENS).div_ceil(3)
    }

    fn scratch_bytes(&self, strips: usize) -> usize {
        size_of::<(StepTables, Columns, Unpacked, [Sums; TOKENS])>() + strips * size_of::<Strip>()
    }

    fn multiply(&self, task: PromptTask<'_>, mut scratch: Scratch<'_>) {
        let s = self.0;
        let tables: &mut StepTables = scratch.take();
        let columns: &mut Columns = scratch.take();
        let unpacked: &mut Unpacked = scratch.take();
        let strips: &mut [Strip] = scratch.take_slice(task.strips.len() / task.strip_bytes);
        for strip in &mut *strips {
            strip.totals = Zeroable::zeroed();
        }

        for group in 0..task.strip_bytes / Self::BLOCK_BYTES * Self::GROUPS {
            let block = group / Self::GROUPS;
            let inner = group % Self::GROUPS;
            columns.fill(s, task.records, task.tokens, group);
            for step in 0..STEPS {
                // This is the step's share of the next chunk's records, which another thread may have written.
                let share = (task.tokens * Activations::RECORD_BYTES).div_ceil(STEPS * CHUNK / GROUP);
                let next = task.records.chunk(group * GROUP / CHUNK).as_ptr().wrapping_add(task.records.stride);
                prefetch_run(next.wrapping_add((group % (CHUNK / GROUP) * STEPS + step) * share), share);
                tabulate(s, columns, [F::quads(inner, 2 * step), F::quads(inner, 2 * step + 1)], tables);
                for (strip, packed) in strips.iter_mut().zip(task.strips.chunks_exact(task.strip_bytes)) {
                    let blocks = &packed[block * Self::BLOCK_BYTES..][..Self::BLOCK_BYTES];
                    // Each step asks for its share of the next block.
                    let share = Self::BLOCK_BYTES / STEPS / Self::GROUPS;
                    let next = blocks.as_ptr_range().end.wrapping_add((inner * STEPS + step) * share);
                    prefetch_run(next, share);
                    self.unpack(blocks, inner, step, unpacked);
                    sweep(s, tables, step, unpacked, &columns.scales, strip);
                }
            }
        }

        let sums: &mut [Sums; TOKENS] = scratch.take();
        for (index, strip) in strips.iter().enumerate() {
            transpose(s, strip, sums);
            (task.store)(index, &sums[..task.tokens]);
        }
    }
}

impl Columns {
    /// Takes the `group`th group of each token's records. The last token stands in for missing ones.
    fn fill<S: Simd>(&mut self, s: S, records: Records<'_>, tokens: usize, group: usize) {
        let records = records.chunk(group * GROUP / CHUNK);
        let inner = group % (CHUNK / GROUP);
        let mut quads = [[[0; 4]; TOKENS]; GROUP / 4];
        kernel!(s, {
            for token in 0..TOKENS {
                let record = &records[token.min(tokens - 1) * Activations::RECORD_BYTES..];
                self.scales.as_flattened_mut()[token] = Group::read(record, inner).scale;
                for (quad, bytes) in quads.iter_mut().zip(at::<u8, GROUP>(record, inner * GROUP).as_chunks().0) {
                    quad[token] = *bytes;
                }
            }
            for (columns, quad) in self.values.as_chunks_mut::<4>().0.iter_mut().zip(&quads) {
                let low = s.load_bytes(at(quad.as_flattened(), 0));
                let high = s.load_bytes(at(quad.as_flattened(), 4 * LANES));
                for (byte, column) in columns.iter_mut().enumerate() {
                    let low = s.sar(s.shl(low, 24 - 8 * byte), 24);
                    let high = s.sar(s.shl(high, 24 - 8 * byte), 24);
                    *column = s.to_bytes(s.or(s.and(low, s.splat_32(0xffff)), s.shl(high, 16)));
                }
            }
        });
    }
}

/// Builds the tables of two index words, whose quads are given.
fn tabulate<S: Simd>(s: S, columns: &Columns, words: [[usize; 4]; 2], tables: &mut StepTables) {
    kernel!(s, {
        for (index, table) in tables.as_chunks_mut::<ENTRIES>().0.iter_mut().take(TABLES).enumerate() {
            let mut terms = [s.splat_32(0); 4];
            for (term, quad) in terms.iter_mut().zip(words[index / 4]) {
                *term = s.load_bytes(&columns.values[4 * quad + index % 4]);
            }
            // Each sum starts with its digit at 0, which is a weight of -1, and goes up from there.
            let mut of_one = s.sub_16(s.splat_32(0), terms[3]);
            for third in table.as_chunks_mut::<27>().0 {
                let mut of_two = s.sub_16(of_one, terms[2]);
                for ninth in third.as_chunks_mut::<9>().0 {
                    let mut of_three = s.sub_16(of_two, terms[1]);
                    for [minus, zero, plus] in ninth.as_chunks_mut().0 {
                        *minus = s.to_bytes(s.sub_16(of_three, terms[0]));
                        *zero = s.to_bytes(of_three);
                        *plus = s.to_bytes(s.add_16(of_three, terms[0]));
                        of_three = s.add_16(of_three, terms[1]);
                    }
                    of_two = s.add_16(of_two, terms[2]);
                }
                of_one = s.add_16(of_one, terms[3]);
            }
        }
    });
}

/// Takes a strip's rows through one step. The last step of a group scales the sums.
fn sweep<S: Simd>(
    s: S,
    tables: &StepTables,
    step: usize,
    unpacked: &Unpacked,
    token_scales: &[[f32; LANES]; 2],
    strip: &mut Strip,
) {
    let Strip { totals, partial } = strip;
    if step == 0 {
        kernel!(s, {
            for (row, partial) in partial.iter_mut().enumerate() {
                *partial = s.to_bytes(add_entries(s, s.splat_32(0), tables, unpacked, row));
            }
        });
    } else if step < STEPS - 1 {
        kernel!(s, {
            for (row, partial) in partial.iter_mut().enumerate() {
                *partial = s.to_bytes(add_entries(s, s.load_bytes(partial), tables, unpacked, row));
            }
        });
    } else {
        kernel!(s, {
            let token_scales = [s.load(&token_scales[0]), s.load(&token_scales[1])];
            for (row, totals) in totals.iter_mut().enumerate() {
                let sums = add_entries(s, s.load_bytes(&partial[row]), tables, unpacked, row);
                let halves = [s.sar(s.shl(sums, 16), 16), s.sar(sums, 16)];
                let row_scale = s.splat(unpacked.scales.as_flattened()[row]);
                for half in 0..2 {
                    let scale = s.mul(row_scale, token_scales[half]);
                    totals[half] = s.to_array(s.mul_add(s.to_float(halves[half]), scale, s.load(&totals[half])));
                }
            }
        });
    }
}

#[inline(always)]
fn add_entries<S: Simd>(s: S, mut sums: S::I, tables: &StepTables, unpacked: &Unpacked, row: usize) -> S::I {
    for (word, indices) in unpacked.indices.iter().enumerate() {
        // One load takes four indices, since loads are what bounds this loop.
        let indices = in_register(u32::from_le_bytes(indices[row]));
        for byte in 0..4 {
            let index = (indices >> (8 * byte) & 0xff) as usize;
            sums = s.add_16(sums, s.load_bytes(&tables[(4 * word + byte) * ENTRIES + index]));
        }
    }
    sums
}

/// Turns a strip's totals from row by row to token by token.
fn transpose<S: Simd>(s: S, strip: &Strip, sums: &mut [Sums; TOKENS]) {
    kernel!(s, {
        for (index, rows) in strip.totals.as_chunks::<4>().0.iter().enumerate() {
            for (half, sums) in sums.as_chunks_mut::<LANES>().0.iter_mut().enumerate() {
                let rows =
                    [s.load(&rows[0][half]), s.load(&rows[1][half]), s.load(&rows[2][half]), s.load(&rows[3][half])];
                for (first, columns) in s.transpose_4(rows).into_iter().enumerate() {
                    for (run, four) in s.to_array(columns).as_chunks::<4>().0.iter().enumerate() {
                        *at_mut(sums[4 * run + first].as_flattened_mut(), 4 * index) = *four;
                    }
                }
            }
        }
    });
}

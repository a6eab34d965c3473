//! The kernel for quantized weights: exact integer dot products within a group, and floats only between groups.
//!
//! A *group* is the weights of a row that share a scale, and a *quad* is four neighbouring weights. A [`Format`] unpacks
//! one quad of a panel's 16 rows into 64 bytes. One dot-product instruction multiplies those by a token's four
//! activations, and adds the result to each row's lane. After a group's quads, the lanes are scaled into the float sums.
//!
//! For a few tokens, `stream` uses each quad straight from its register. For one token, several strips take turns, a panel
//! or two at a time. For many, `unpack` writes a chunk's quads to scratch once, and `sweep` takes tile after tile of tokens
//! through them.

use std::marker::PhantomData;

use super::activations::{self, CHUNK, Codes, Group};
use super::formats::{Format, Indices};
use super::panel::{self, Block};
use super::{Form, Kernel, Lookahead, MOST_STREAMS, PANELS, PREFETCH_BYTES, Records, Stream, Sums, Tile};
use super::{load_tile, prefetch_distance, prefetch_past, store_tile, stream_tile};
use crate::memory::Scratch;
use crate::simd::{LANES, Simd, at, at_mut, kernel, tiles, unroll};

/// The most groups in a chunk.
const GROUPS: usize = CHUNK / LANES;
/// A narrow sum holds the products of [fourfold](Format::fourfold) codes for a run of this many quads.
const FOURFOLD_RUN: usize = 16;
const _: () = assert!(FOURFOLD_RUN / 2 * 2 * 12 * 127 <= i16::MAX as usize);

pub(super) struct Integer<S, F>(pub(super) S, pub(super) PhantomData<F>);

/// One chunk of a strip, in the one form that the sweep knows.
pub(super) struct Unpacked<'a> {
    /// Four codes of each row of a panel, by quad and panel.
    pub(super) codes: &'a mut [[[u8; 64]; PANELS]; CHUNK / 4],
    pub(super) scales: &'a mut [Sums; GROUPS],
    pub(super) mins: &'a mut [Sums; GROUPS],
    indices: &'a mut Indices,
}

impl<'a> Unpacked<'a> {
    pub(super) fn new(mut scratch: Scratch<'a>) -> Self {
        Self { codes: scratch.take(), scales: scratch.take(), mins: scratch.take(), indices: scratch.take() }
    }

    fn decode<S: Simd, C: Codes>(&self, row: usize, values: &mut [f32]) {
        let panel = row / LANES;
        let lane = row % LANES;
        for (quad, values) in values.as_chunks_mut::<4>().0.iter_mut().enumerate() {
            let group = 4 * quad / C::GROUP;
            let scale = self.scales[group][panel][lane];
            let min = if C::HAS_MIN { self.mins[group][panel][lane] } else { 0.0 };
            *values = at(&self.codes[quad][panel], 4 * lane)
                .map(|code| scale * f32::from(code.wrapping_sub(C::zero::<S>()) as i8) + min);
        }
    }
}

impl<S: Simd, F: Format> Integer<S, F> {
    /// Whether [`Integer::stream`] is used. One token always unpacks in registers, if the level is native.
    const STREAMS_TILES: bool = S::IS_NATIVE && F::STREAMS_TILES && S::STREAMED_TOKENS > 1;
    const PANEL_BYTES: usize = LANES * F::DTYPE.block_bytes();
    /// The panels of a stream's turn. Memory is fastest with turns of about half a kilobyte.
    const TURN_PANELS: usize = if Self::PANEL_BYTES < 512 { 2 } else { 1 };
    const BLOCK_BYTES: usize = PANELS * Self::PANEL_BYTES;
    const BLOCKS: usize = CHUNK / F::DTYPE.block_len();
    const GROUPS: usize = F::DTYPE.block_len() / F::Codes::GROUP;
    const QUADS: usize = F::Codes::GROUP / 4;

    #[inline(always)]
    fn block<'a>(&self, blocks: &'a [u8], panel: usize) -> Block<'a, S> {
        Block { s: self.0, bytes: &blocks[panel * Self::PANEL_BYTES..][..Self::PANEL_BYTES] }
    }

    /// A quad's codes as the dot products take them.
    #[inline(always)]
    fn offset(s: S, codes: S::I) -> S::I {
        if const { F::Codes::SIGNED } { s.add_8(codes, s.splat_8(S::SIGNED_OFFSET)) } else { codes }
    }

    #[inline(always)]
    fn fill_indices(block: Block<'_, S>, indices: &mut Indices) {
        for eight in 0..F::INDICES / 8 {
            unroll!(if S::IS_NATIVE && F::INDICES > 0, index < 8 => {
                indices.as_mut_slice()[8 * eight + index] = block.s.to_bytes(F::index(block, 8 * eight + index))
            });
        }
    }

    /// Adds the products of one panel's block, the `index`th of its chunk, straight from the packed form. It
    /// prefetches from `distance` bytes past the block.
    #[inline(always)]
    fn add_block<const TOKENS: usize>(
        block: Block<'_, S>,
        indices: &Indices,
        records: &[u8],
        index: usize,
        distance: usize,
        tile: &mut Tile<S, TOKENS>,
    ) {
        let s = block.s;
        let record = |token: usize| &records[token * F::Codes::RECORD_BYTES..][..F::Codes::RECORD_BYTES];
        for inner in 0..Self::GROUPS {
            // A few lines at a time: a burst of prefetches would stall on the cache's few miss buffers.
            // A block's fields are read out of order, so the distance counts from its end.
            let share = Self::PANEL_BYTES / Self::GROUPS;
            prefetch_past(block.bytes.as_ptr_range().end.wrapping_add(share * inner), distance, share);
            let outer = index * Self::GROUPS + inner;
            let mut dots = [s.splat_32(0); TOKENS];
            for (token, dots) in dots.iter_mut().enumerate() {
                *dots = s.splat_32(Group::read(record(token), outer).start);
            }
            // Fourfold codes have sums of their own, for which only one token leaves the registers.
            let takes_fourfold = S::NARROW_SUMS && TOKENS == 1 && F::fourfold(block, 1).is_some();
            debug_assert!(!takes_fourfold || Self::QUADS.is_multiple_of(FOURFOLD_RUN));
            let mut run_dots = s.splat_32(0);
            let mut fourfold_dots = s.splat_32(0);
            F::unpack(
                block,
                indices,
                inner,
                #[inline(always)]
                |quad, codes| {
                    if takes_fourfold && let Some(codes) = F::fourfold(block, inner * Self::QUADS + quad) {
                        let activations = at(record(0), outer * F::Codes::GROUP + 4 * quad);
                        run_dots = s.in_order(s.dot(run_dots, codes, activations));
                        if quad % FOURFOLD_RUN == FOURFOLD_RUN - 1 {
                            fourfold_dots = s.add_32(fourfold_dots, s.widen(run_dots));
                            run_dots = s.splat_32(0);
                        }
                        return;
                    }
                    let codes = Self::offset(s, codes);
                    for (token, dots) in dots.iter_mut().enumerate() {
                        let bytes = &record(token)[outer * F::Codes::GROUP..][..F::Codes::GROUP];
                        *dots = s.in_order(if const { S::HAS_SDOT } {
                            s.dot_quad(*dots, codes, at(bytes, quad / 4 * 16), quad % 4)
                        } else {
                            dot::<S, F::Codes>(s, *dots, codes, at(bytes, 4 * quad))
                        });
                    }
                },
            );
            let scale = F::scale(block, inner);
            let min = F::min(block, inner);
            for (token, ([sum, ..], dots)) in tile.iter_mut().zip(dots).enumerate() {
                let mut dots = widen::<S, F::Codes>(s, dots);
                if takes_fourfold {
                    dots = s.add_32(dots, s.sar(fourfold_dots, 2));
                }
                *sum = add_wide::<S, F::Codes>(s, *sum, dots, scale, min, Group::read(record(token), outer));
            }
        }
    }

    pub(super) fn unpack(&self, chunk: &[u8], into: &mut Unpacked<'_>) {
        let s = self.0;
        kernel!(s, {
            for (index, blocks) in chunk.chunks_exact(Self::BLOCK_BYTES).take(Self::BLOCKS).enumerate() {
                for panel in 0..PANELS {
                    let block = self.block(blocks, panel);
                    Self::fill_indices(block, into.indices);
                    for inner in 0..Self::GROUPS {
                        let outer = index * Self::GROUPS + inner;
                        into.scales[outer][panel] = s.to_array(F::scale(block, inner));
                        if const { F::Codes::HAS_MIN } {
                            into.mins[outer][panel] = s.to_array(F::min(block, inner));
                        }
                        let quads = &mut into.codes[outer * Self::QUADS..][..Self::QUADS];
                        F::unpack(
                            block,
                            into.indices,
                            inner,
                            #[inline(always)]
                            |quad, codes| {
                                quads[quad][panel] = s.to_bytes(Self::offset(s, codes));
                            },
                        );
                    }
                }
            }
        });
    }

    /// Multiplies each strip by its one token, straight from the packed form.
    fn interleave(&self, streams: &mut [Stream<'_>], mut scratch: Scratch<'_>) {
        let s = self.0;
        let indices: &mut Indices = scratch.take();
        let blocks = streams.first().map_or(0, |stream| stream.strip.len() / Self::BLOCK_BYTES);
        let distance = prefetch_distance(streams.len());
        kernel!(s, {
            for first in (0..blocks * PANELS).step_by(Self::TURN_PANELS) {
                let index = first / PANELS;
                for stream in streams.iter_mut() {
                    let record = &stream.records.chunk(index / Self::BLOCKS)[..F::Codes::RECORD_BYTES];
                    let turn = &stream.strip[first * Self::PANEL_BYTES..][..Self::TURN_PANELS * Self::PANEL_BYTES];
                    let sums = std::array::from_mut(&mut stream.sums);
                    for within in 0..Self::TURN_PANELS {
                        let panel = (first + within) % PANELS;
                        let block = self.block(turn, within);
                        let mut tile = load_tile(s, sums, panel..panel + 1);
                        Self::fill_indices(block, indices);
                        Self::add_block(block, indices, record, index % Self::BLOCKS, distance, &mut tile);
                        store_tile(s, &tile, sums, panel..panel + 1);
                    }
                }
            }
        });
    }

    /// Multiplies by a few tokens straight from the packed form.
    fn stream(&self, strip: &[u8], records: Records<'_>, sums: &mut [Sums], mut scratch: Scratch<'_>) {
        let s = self.0;
        let indices: &mut Indices = scratch.take();
        kernel!(s, {
            for (index, blocks) in strip.chunks_exact(Self::BLOCK_BYTES).enumerate() {
                let records = records.chunk(index / Self::BLOCKS);
                tiles!(token, TOKENS in sums.len(), stream_tile::<S>() => {
                    let records = &records[token * F::Codes::RECORD_BYTES..][..TOKENS * F::Codes::RECORD_BYTES];
                    let sums = at_mut::<Sums, TOKENS>(sums, token);
                    for panel in 0..PANELS {
                        let mut tile = load_tile(s, sums, panel..panel + 1);
                        let block = self.block(blocks, panel);
                        Self::fill_indices(block, indices);
                        Self::add_block(block, indices, records, index % Self::BLOCKS, PREFETCH_BYTES, &mut tile);
                        store_tile(s, &tile, sums, panel..panel + 1);
                    }
                })
            }
        });
    }
}

impl<S: Simd, F: Format> Kernel for Integer<S, F> {
    fn form(&self) -> Form {
        F::Codes::form()
    }

    fn sweep_tokens(&self) -> usize {
        132
    }

    fn pack(&self, rows: &[u8], strip: &mut [u8]) {
        panel::pack::<F>(rows, strip);
    }

    fn decode(&self, strip: &[u8], row: usize, values: &mut [f32], scratch: Scratch<'_>) {
        let mut unpacked = Unpacked::new(scratch);
        for (chunk, values) in strip.chunks(Self::BLOCKS * Self::BLOCK_BYTES).zip(values.chunks_mut(CHUNK)) {
            self.unpack(chunk, &mut unpacked);
            unpacked.decode::<S, F::Codes>(row, values);
        }
    }

    fn prepare(&self, values: &[f32], record: &mut [u8]) {
        prepare::<S, F::Codes>(self.0, values, record);
    }

    fn multiply(&self, strip: &[u8], records: Records<'_>, sums: &mut [Sums], scratch: Scratch<'_>) {
        if const { S::IS_NATIVE }
            && let [sums] = sums
        {
            let mut streams = [Stream { sums: *sums, strip, records }];
            self.interleave(&mut streams, scratch);
            *sums = streams[0].sums;
            return;
        }
        if const { Self::STREAMS_TILES } && sums.len() <= S::STREAMED_TOKENS {
            return self.stream(strip, records, sums, scratch);
        }
        let mut unpacked = Unpacked::new(scratch);
        for (index, chunk) in strip.chunks(Self::BLOCKS * Self::BLOCK_BYTES).enumerate() {
            self.unpack(chunk, &mut unpacked);
            let groups = chunk.len() / Self::BLOCK_BYTES * Self::GROUPS;
            #[cfg(target_arch = "aarch64")]
            if const { S::IS_NATIVE } {
                super::arm::sweep::<S, F::Codes>(self.0, &mut unpacked, groups, records.chunk(index), sums, chunk);
                continue;
            }
            let steps = groups * PANELS / S::TILE_PANELS * sums.len().div_ceil(S::TILE_TOKENS);
            let ahead = Lookahead::after(chunk, steps);
            sweep::<S, F::Codes>(self.0, &unpacked, groups, records.chunk(index), sums, ahead);
        }
    }

    fn streams(&self) -> usize {
        if !S::IS_NATIVE {
            return 1;
        }
        // A large block is read out of order and prefetched whole, which keeps more lines in flight by itself.
        if Self::PANEL_BYTES > 1024 { MOST_STREAMS / 2 } else { MOST_STREAMS }
    }

    fn multiply_streams(&self, streams: &mut [Stream<'_>], scratch: Scratch<'_>) {
        if const { S::IS_NATIVE } {
            return self.interleave(streams, scratch);
        }
        unreachable!("only a native level asks for streams");
    }
}

/// Apart from the format, so that formats with the same codes share the machine code. Likewise [`sweep`].
fn prepare<S: Simd, C: Codes>(s: S, values: &[f32], record: &mut [u8]) {
    kernel!(s, activations::quantize::<S, C>(s, values, record));
}

fn sweep<S: Simd, C: Codes>(
    s: S,
    unpacked: &Unpacked<'_>,
    groups: usize,
    records: &[u8],
    sums: &mut [Sums],
    ahead: Lookahead,
) {
    kernel!(s, {
        let mut ahead = ahead;
        tiles!(token, TOKENS in sums.len(), S::TILE_TOKENS => {
            let records = &records[token * C::RECORD_BYTES..][..TOKENS * C::RECORD_BYTES];
            let sums = at_mut::<Sums, TOKENS>(sums, token);
            for group in 0..groups.min(CHUNK / C::GROUP) {
                for tile in 0..PANELS / S::TILE_PANELS {
                    ahead.step();
                    add_tile::<S, C, TOKENS>(s, unpacked, group, tile * S::TILE_PANELS, records, sums);
                }
            }
        })
    });
}

/// One group's products for a tile of panels, from `first` on, and tokens. The integer sums stay in registers.
#[inline(always)]
fn add_tile<S: Simd, C: Codes, const TOKENS: usize>(
    s: S,
    unpacked: &Unpacked<'_>,
    group: usize,
    first: usize,
    records: &[u8],
    sums: &mut [Sums; TOKENS],
) {
    let mut dots = [[s.splat_32(0); PANELS]; TOKENS];
    for (token, dots) in dots.iter_mut().enumerate() {
        *dots = [s.splat_32(Group::read(&records[token * C::RECORD_BYTES..], group).start); PANELS];
    }
    let codes = &unpacked.codes[group * C::GROUP / 4..][..C::GROUP / 4];
    unroll!(if S::IS_NATIVE && TOKENS == S::TILE_TOKENS && C::GROUP <= 64, quad < C::GROUP / 4 => {
        for (token, dots) in dots.iter_mut().enumerate() {
            let activations = at(records, token * C::RECORD_BYTES + group * C::GROUP + 4 * quad);
            for (panel, dots) in dots.iter_mut().enumerate().take(S::TILE_PANELS) {
                *dots = s.in_order(dot::<S, C>(s, *dots, s.load_bytes(&codes[quad][first + panel]), activations));
            }
        }
    });
    for (token, (dots, sums)) in dots.iter().zip(sums).enumerate() {
        let activations = Group::read(&records[token * C::RECORD_BYTES..], group);
        for (panel, &dots) in (first..).zip(dots).take(S::TILE_PANELS) {
            let scale = s.load(&unpacked.scales[group][panel]);
            let min = s.load(&unpacked.mins[group][panel]);
            sums[panel] = s.to_array(add_group::<S, C>(s, s.load(&sums[panel]), dots, scale, min, activations));
        }
    }
}

#[inline(always)]
pub(super) fn dot<S: Simd, C: Codes>(s: S, dots: S::I, codes: S::I, activations: &[u8; 4]) -> S::I {
    if const { C::SIGNED } { s.dot_signed(dots, codes, activations) } else { s.dot(dots, codes, activations) }
}

#[inline(always)]
fn widen<S: Simd, C: Codes>(s: S, dots: S::I) -> S::I {
    if C::SIGNED { dots } else { s.widen(dots) }
}

/// [`add_wide`] for the sums that [`dot`] gave.
#[inline(always)]
pub(super) fn add_group<S: Simd, C: Codes>(s: S, sum: S::F, dots: S::I, scale: S::F, min: S::F, group: Group) -> S::F {
    add_wide::<S, C>(s, sum, widen::<S, C>(s, dots), scale, min, group)
}

/// The only float arithmetic of all paths.
#[inline(always)]
fn add_wide<S: Simd, C: Codes>(s: S, sum: S::F, dots: S::I, scale: S::F, min: S::F, group: Group) -> S::F {
    let sum = s.mul_add(s.to_float(dots), s.mul(scale, s.splat(group.scale)), sum);
    if C::HAS_MIN { s.mul_add(min, s.splat(group.total), sum) } else { sum }
}

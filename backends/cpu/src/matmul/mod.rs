//! Matrix multiplication.
//!
//! A matrix is repacked into *strips* of 64 rows, each one sequential stream. A strip is four *panels* of 16 rows,
//! interleaved so that each lane of a vector belongs to one row and no horizontal sum is ever needed.
//!
//! Activations are *prepared* once per input, in *chunks* along the row. Each chunk of each token becomes a *record*,
//! and the records lie chunk by chunk, so that a sweep over the tokens reads memory in order.
//!
//! The common kernels have a path for a few tokens, which unpacks in registers, and a path for many, which unpacks a
//! chunk of the strip once and then sweeps the tokens. Both do the same float operations in the same order, so they
//! agree bit for bit. So does a [`PromptKernel`], which some matrices have for whole tiles of tokens.
//!
//! One token is bound by memory, and a core reads several distant [streams](Stream) faster than one. So a kernel may
//! take a few strips side by side.

mod activations;
#[cfg(target_arch = "aarch64")]
mod arm;
mod float;
mod formats;
mod integer;
mod lookup;
mod panel;
#[cfg(target_arch = "x86_64")]
mod permute;
mod tables;
pub(crate) mod two_bit;

use std::ops::Range;

use tensor_ir::DType;

use crate::memory::Scratch;
use crate::simd::{LANES, Simd};

pub(crate) const PANELS: usize = 4;
pub(crate) const STRIP_ROWS: usize = PANELS * LANES;
/// The most scratch that a kernel takes.
pub(crate) const KERNEL_SCRATCH: usize = 64 << 10;
/// How far ahead of its reads a kernel for a few tokens prefetches.
const PREFETCH_BYTES: usize = 2048;
/// The most strips that a kernel takes side by side. With more, the processor's own prefetcher loses track.
pub(crate) const MOST_STREAMS: usize = 4;

/// One token's results for one strip.
pub(crate) type Sums = [[f32; LANES]; PANELS];

/// The form in which a kernel takes its activations. Kernels with equal forms share them.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Form {
    /// The values in a chunk. A row's last chunk may be shorter.
    pub(crate) chunk: usize,
    pub(crate) record_bytes: usize,
    /// Tells forms of the same size apart.
    encoding: std::any::TypeId,
}

impl Form {
    /// The bytes of one token's records.
    pub(crate) fn bytes(&self, cols: usize) -> usize {
        cols.div_ceil(self.chunk) * self.record_bytes
    }
}

/// Some neighbouring tokens of a prepared input.
#[derive(Clone, Copy, Default)]
pub(crate) struct Records<'a> {
    /// Starts at the first of these tokens' first record.
    pub(crate) bytes: &'a [u8],
    /// From one chunk to the next.
    pub(crate) stride: usize,
}

impl<'a> Records<'a> {
    /// The tokens' records for one chunk, and whatever follows them.
    #[inline(always)]
    fn chunk(self, index: usize) -> &'a [u8] {
        &self.bytes[index * self.stride..]
    }

    /// The records of `tokens` tokens for one chunk, for a kernel that has a type for them.
    #[inline(always)]
    fn chunk_as<R: bytemuck::Pod>(self, index: usize, tokens: usize) -> &'a [R] {
        bytemuck::cast_slice(&self.chunk(index)[..tokens * size_of::<R>()])
    }
}

/// A strip, and one token to multiply it by.
#[derive(Default)]
#[repr(C, align(64))]
pub(crate) struct Stream<'a> {
    pub(crate) sums: Sums,
    pub(crate) strip: &'a [u8],
    pub(crate) records: Records<'a>,
}

/// Everything that depends on a matrix's type and on the instruction set.
pub(crate) trait Kernel: Send + Sync {
    fn form(&self) -> Form;
    /// The most tokens for one sweep, such that their records stay in the second-level cache.
    fn sweep_tokens(&self) -> usize;
    /// Repacks up to 64 rows in GGUF's layout. Rows that are missing get arbitrary results.
    fn pack(&self, rows: &[u8], strip: &mut [u8]);
    /// Decodes one row of a strip.
    fn decode(&self, strip: &[u8], row: usize, values: &mut [f32], scratch: Scratch<'_>);
    /// Makes the record of one chunk of one token.
    fn prepare(&self, values: &[f32], record: &mut [u8]);
    /// Adds the products of a strip and as many tokens as there are `sums`.
    fn multiply(&self, strip: &[u8], records: Records<'_>, sums: &mut [Sums], scratch: Scratch<'_>);
    /// How many streams it reads side by side, at best.
    fn streams(&self) -> usize {
        1
    }
    /// [`Kernel::multiply`] for strips of one length, side by side. Only a kernel with several streams has it.
    fn multiply_streams(&self, _streams: &mut [Stream<'_>], _scratch: Scratch<'_>) {
        unreachable!("the kernel has one stream");
    }
}

/// Another way to multiply a [`Kernel`]'s strips and records, which is faster for many tokens and gives the same bits.
pub(crate) trait PromptKernel: Send + Sync {
    /// What the option `prompt_kernel` calls it.
    fn name(&self) -> &'static str;
    /// Whether it is known to be faster on every processor that can run it. If not, it is timed.
    fn always_wins(&self) -> bool;
    /// The most tokens in a task. Fewer take as long.
    fn tile_tokens(&self) -> usize;
    /// The fewest tokens for which a task is worth its time.
    fn fewest_tokens(&self) -> usize;
    /// The scratch that a task of this many strips takes.
    fn scratch_bytes(&self, strips: usize) -> usize;
    fn multiply(&self, task: PromptTask<'_>, scratch: Scratch<'_>);
}

/// Neighbouring strips, and a tile of tokens to multiply them by.
pub(crate) struct PromptTask<'a> {
    pub(crate) strips: &'a [u8],
    pub(crate) strip_bytes: usize,
    pub(crate) records: Records<'a>,
    pub(crate) tokens: usize,
    /// Takes a strip's index in the task, and each token's results for it.
    pub(crate) store: &'a dyn Fn(usize, &[Sums]),
}

pub(crate) fn prompt_kernels<S: Simd>(s: S, dtype: DType, is_ternary: bool) -> Vec<Box<dyn PromptKernel>> {
    let mut kernels = Vec::new();
    if is_ternary {
        kernels.extend(formats::tables_kernel(s, dtype));
    }
    #[cfg(target_arch = "aarch64")]
    kernels.extend(arm::sme_kernel(s, dtype));
    kernels
}

/// The kernel for matrices of `rows` rows.
pub(crate) fn kernel<S: Simd>(s: S, dtype: DType, rows: usize) -> Option<Box<dyn Kernel>> {
    #[cfg(target_arch = "x86_64")]
    if let (Some(v), DType::Q1_0) = (s.vbmi(), dtype) {
        return Some(Box::new(permute::Permute(v)));
    }
    if const { S::PREFERS_LOOKUP } && dtype == DType::Q1_0 {
        return Some(Box::new(lookup::Lookup(s)));
    }
    float::kernel(s, dtype, rows).or_else(|| formats::kernel(s, dtype))
}

/// The most tokens that a kernel takes together when it unpacks in registers.
const fn stream_tile<S: Simd>() -> usize {
    if S::STREAMED_TOKENS < 4 { S::STREAMED_TOKENS } else { 4 }
}

/// Some tokens' sums for a run of panels, in registers. The run's first panel is at index zero.
type Tile<S, const TOKENS: usize> = [[<S as Simd>::F; PANELS]; TOKENS];

#[inline(always)]
fn load_tile<S: Simd, const TOKENS: usize>(s: S, sums: &[Sums; TOKENS], panels: Range<usize>) -> Tile<S, TOKENS> {
    let mut tile = [[s.splat(0.0); PANELS]; TOKENS];
    for (tile, sums) in tile.iter_mut().zip(sums) {
        for (tile, panel) in tile.iter_mut().zip(panels.clone()) {
            *tile = s.load(&sums[panel]);
        }
    }
    tile
}

#[inline(always)]
fn store_tile<S: Simd, const TOKENS: usize>(
    s: S,
    tile: &Tile<S, TOKENS>,
    sums: &mut [Sums; TOKENS],
    panels: Range<usize>,
) {
    for (tile, sums) in tile.iter().zip(sums) {
        for (&tile, panel) in tile.iter().zip(panels.clone()) {
            sums[panel] = s.to_array(tile);
        }
    }
}

/// Prefetches the part of a strip that comes next, a little at each step, so that memory works beside the arithmetic.
#[derive(Clone, Copy)]
struct Lookahead {
    next: *const u8,
    step_bytes: usize,
}

impl Lookahead {
    /// Covers as many bytes after `current` as it has, in about `steps` steps.
    #[inline(always)]
    fn after(current: &[u8], steps: usize) -> Self {
        Self { next: current.as_ptr_range().end, step_bytes: current.len().div_ceil(steps) }
    }

    #[inline(always)]
    fn step(&mut self) {
        let mut line = self.next;
        let end = self.next.wrapping_add(self.step_bytes);
        while line < end {
            crate::simd::prefetch(line);
            line = line.wrapping_add(64);
        }
        self.next = end;
    }
}

/// How far ahead to prefetch in each of this many streams. They share the cache's few miss buffers.
#[inline(always)]
fn prefetch_distance(streams: usize) -> usize {
    if streams > 1 { PREFETCH_BYTES / 2 } else { PREFETCH_BYTES }
}

/// Prefetches `len` bytes, from `distance` past `start`.
#[inline(always)]
fn prefetch_past(start: *const u8, distance: usize, len: usize) {
    for line in 0..len.div_ceil(64) {
        crate::simd::prefetch(start.wrapping_add(distance + 64 * line));
    }
}

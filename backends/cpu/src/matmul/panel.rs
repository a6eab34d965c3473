//! The packed form of a quantized block: 16 rows' blocks, interleaved field by field.
//!
//! A field that is at `offset` in GGUF's block is at `16·offset` here, once for each row. So a packed matrix is as
//! large as the original, and a format reads it with the offsets of the original.

use super::formats::Format;
use super::{PANELS, STRIP_ROWS};
use crate::simd::{LANES, Simd, at, at_mut};

/// One packed block. Each method gives one field, a row to a lane.
#[derive(Clone, Copy)]
pub(super) struct Block<'a, S> {
    pub(super) s: S,
    pub(super) bytes: &'a [u8],
}

impl<'a, S: Simd> Block<'a, S> {
    /// Four bytes within [`Format::WORDS`].
    #[inline(always)]
    pub(super) fn word(self, offset: usize) -> S::I {
        self.s.load_bytes(self.word_bytes(offset))
    }

    /// [`Block::word`], left in memory.
    #[inline(always)]
    pub(super) fn word_bytes(self, offset: usize) -> &'a [u8; 64] {
        at(self.bytes, LANES * offset)
    }

    /// `bits` bits, from bit `shift` on, of each of a word's bytes.
    #[inline(always)]
    pub(super) fn codes(self, offset: usize, shift: usize, bits: usize) -> S::I {
        self.s.field_8(self.word(offset), shift, bits)
    }

    /// `bits` bits, from bit `shift` on, of the byte at `offset`, among the words that start at `base`.
    #[inline(always)]
    pub(super) fn field(self, base: usize, offset: usize, shift: usize, bits: usize) -> S::I {
        let word = self.word(base + offset / 4 * 4);
        self.s.and(self.s.shr(word, offset % 4 * 8 + shift), self.s.splat_32((1 << bits) - 1))
    }

    /// An f16 outside [`Format::WORDS`].
    #[inline(always)]
    pub(super) fn f16(self, offset: usize) -> S::F {
        self.s.load_f16(at(self.bytes, LANES * offset))
    }

    /// A 16-bit number outside [`Format::WORDS`].
    #[inline(always)]
    pub(super) fn u16(self, offset: usize) -> S::I {
        self.s.load_u16(at(self.bytes, LANES * offset))
    }

    /// The byte of a block that has only one outside [`Format::WORDS`].
    #[inline(always)]
    pub(super) fn u8(self, offset: usize) -> S::I {
        self.s.and(self.s.load_i8(at(self.bytes, LANES * offset)), self.s.splat_32(0xff))
    }
}

/// The rows of a strip, panel by panel. The last row stands in for missing ones.
pub(super) fn strip_rows(rows: &[u8], row_bytes: usize) -> [[&[u8]; LANES]; PANELS] {
    let last = rows.len() / row_bytes - 1;
    let mut panels = [[&rows[..0]; LANES]; PANELS];
    for (index, row) in panels.as_flattened_mut().iter_mut().enumerate() {
        *row = &rows[index.min(last) * row_bytes..][..row_bytes];
    }
    panels
}

/// Packs a strip block by block, and within that panel by panel.
pub(super) fn pack<F: Format>(rows: &[u8], strip: &mut [u8]) {
    let size = F::DTYPE.block_bytes();
    let panels = strip_rows(rows, strip.len() / STRIP_ROWS);
    for (index, packed) in strip.chunks_exact_mut(LANES * size).enumerate() {
        pack_block::<F>(&panels[index % PANELS], index / PANELS * size, packed);
    }
}

/// Packs the blocks at byte `start` of 16 rows.
#[inline(always)]
pub(super) fn pack_block<F: Format>(rows: &[&[u8]; LANES], start: usize, packed: &mut [u8]) {
    let size = F::DTYPE.block_bytes();
    let words = F::WORDS;
    let packed = &mut packed[..LANES * size];
    for (lane, row) in rows.iter().enumerate() {
        let block = &row[start..start + size];
        for word in 0..words.len() / 4 {
            let offset = words.start + 4 * word;
            *at_mut::<u8, 4>(packed, LANES * offset + 4 * lane) = F::word(block, offset);
        }
        if words.start == 1 {
            packed[lane] = block[0];
        }
        for half in (0..words.start / 2).chain(words.end.div_ceil(2)..size / 2) {
            *at_mut::<u8, 2>(packed, 2 * (LANES * half + lane)) = *at(block, 2 * half);
        }
    }
    for word in 0..words.len() / 4 {
        let offset = words.start + 4 * word;
        for bytes in at_mut::<u8, 64>(packed, LANES * offset).as_chunks_mut().0 {
            *bytes = F::arrange(offset, u32::from_le_bytes(*bytes)).to_le_bytes();
        }
    }
}

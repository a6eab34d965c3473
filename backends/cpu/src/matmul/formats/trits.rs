//! TQ1_0 and PTQ1_0, which hold five ternary digits, or *trits*, in a byte.
//!
//! A byte is a fraction of 256, whose leading digits in base 3 are its trits. The trits at one *place* of a word's four
//! bytes make a quad. Unpacking goes word by word, since a word's places share most of the work.

use std::ops::Range;

use tensor_ir::DType;

use super::{Block, Format, Indices, Simd};
use crate::matmul::activations::Small;
use crate::matmul::tables::Ternary;
use crate::simd::unroll;

/// The trits at a place of each byte. One digit in base 9 gives two of them.
#[inline(always)]
fn trits<S: Simd>(s: S, fractions: S::I, place: usize) -> S::I {
    const FIRST: [u8; 16] = [0, 0, 0, 1, 1, 1, 2, 2, 2, 0, 0, 0, 0, 0, 0, 0];
    const SECOND: [u8; 16] = [0, 1, 2, 0, 1, 2, 0, 1, 2, 0, 0, 0, 0, 0, 0, 0];
    match place {
        0 => s.lookup(&FIRST, s.digit_8(fractions, &[9])),
        1 => s.lookup(&SECOND, s.digit_8(fractions, &[9])),
        2 => s.lookup(&FIRST, s.digit_8(fractions, &[9, 9])),
        3 => s.lookup(&SECOND, s.digit_8(fractions, &[9, 9])),
        _ => s.digit_8(fractions, &[9, 9, 3]),
    }
}

/// Takes the first `PLACES` quads of a word. They are `stride` apart in their group, from `first` on.
#[inline(always)]
fn take_word<S: Simd, const PLACES: usize>(
    s: S,
    fractions: S::I,
    first: usize,
    stride: usize,
    take: &mut impl FnMut(usize, S::I),
) {
    unroll!(if S::IS_NATIVE, place < PLACES => take(first + place * stride, trits(s, fractions, place)));
}

/// The first four trits of each byte of a word, as one number.
#[inline(always)]
fn first_four<S: Simd>(block: Block<'_, S>, word: usize) -> S::I {
    block.s.digit_8(block.word(4 * word), &[81])
}

/// The quads that [`first_four`] joins, least significant first.
fn first_four_quads(first: usize, stride: usize) -> [usize; 4] {
    [3, 2, 1, 0].map(|place| first + place * stride)
}

#[inline(always)]
fn fifth<S: Simd>(block: Block<'_, S>, word: usize) -> S::I {
    block.s.digit_8(block.word(4 * word), &[81, 3])
}

/// The fifth trits of four neighbouring words, as one number for each byte.
#[inline(always)]
fn four_fifths<S: Simd>(block: Block<'_, S>, first: usize) -> S::I {
    number(block.s, [fifth(block, first), fifth(block, first + 1), fifth(block, first + 2), fifth(block, first + 3)])
}

/// Joins four trits of each byte, least significant first.
#[inline(always)]
fn number<S: Simd>(s: S, trits: [S::I; 4]) -> S::I {
    let mut number = trits[3];
    for place in [2, 1, 0] {
        number = s.add_8(tripled(s, number), trits[place]);
    }
    number
}

#[inline(always)]
fn tripled<S: Simd>(s: S, bytes: S::I) -> S::I {
    s.add_8(s.add_8(bytes, bytes), bytes)
}

pub(in crate::matmul) struct Ptq1_0;

impl Ptq1_0 {
    /// A word whose places 0 and 2 are the last two quads, which the block keeps in two bytes of four trits.
    #[inline(always)]
    fn tail<S: Simd>(block: Block<'_, S>) -> S::I {
        let s = block.s;
        let bytes = block.u16(24);
        s.or(bytes, s.shl(tripled(s, bytes), 16))
    }
}

impl Format for Ptq1_0 {
    const DTYPE: DType = DType::PTQ1_0;
    const WORDS: Range<usize> = 0..24;
    type Codes = Small<128, 1>;
    const STREAMS_TILES: bool = false;

    #[inline(always)]
    fn unpack<S: Simd>(block: Block<'_, S>, _: &Indices, _: usize, mut take: impl FnMut(usize, S::I)) {
        let s = block.s;
        // `sdot` takes a quad's place as an immediate.
        unroll!(if S::HAS_SDOT, word < 4 => take_word::<S, 5>(s, block.word(4 * word), word, 4, &mut take));
        unroll!(if S::HAS_SDOT, word < 2 => take_word::<S, 5>(s, block.word(16 + 4 * word), 20 + word, 2, &mut take));
        take(30, trits(s, Self::tail(block), 0));
        take(31, trits(s, Self::tail(block), 2));
    }

    #[inline(always)]
    fn scale<S: Simd>(block: Block<'_, S>, _: usize) -> S::F {
        block.f16(26)
    }
}

impl Ternary for Ptq1_0 {
    fn quads(_: usize, word: usize) -> [usize; 4] {
        match word {
            0..4 => first_four_quads(word, 4),
            4..6 => first_four_quads(16 + word, 2),
            6 => [16, 17, 18, 19],
            _ => [28, 29, 30, 31],
        }
    }

    #[inline(always)]
    fn indices<S: Simd>(block: Block<'_, S>, _: usize, word: usize) -> S::I {
        let s = block.s;
        match word {
            0..6 => first_four(block, word),
            6 => four_fifths(block, 0),
            _ => {
                let tail = Self::tail(block);
                number(s, [fifth(block, 4), fifth(block, 5), s.digit_8(tail, &[3]), s.digit_8(tail, &[9, 3])])
            }
        }
    }
}

/// The first four places of its first eight words are one group, and all the rest is the other.
pub(in crate::matmul) struct Tq1_0;

impl Format for Tq1_0 {
    const DTYPE: DType = DType::TQ1_0;
    const WORDS: Range<usize> = 0..52;
    type Codes = Small<128, 1>;
    const STREAMS_TILES: bool = false;

    #[inline(always)]
    fn unpack<S: Simd>(block: Block<'_, S>, _: &Indices, group: usize, mut take: impl FnMut(usize, S::I)) {
        let s = block.s;
        if group == 0 {
            unroll!(if S::HAS_SDOT, word < 8 => take_word::<S, 4>(s, block.word(4 * word), word, 8, &mut take));
            return;
        }
        unroll!(if S::HAS_SDOT, word < 8 => take(word, fifth(block, word)));
        unroll!(if S::HAS_SDOT, word < 4 => take_word::<S, 5>(s, block.word(32 + 4 * word), 8 + word, 4, &mut take));
        take_word::<S, 4>(s, block.word(48), 28, 1, &mut take);
    }

    #[inline(always)]
    fn scale<S: Simd>(block: Block<'_, S>, _: usize) -> S::F {
        block.f16(52)
    }
}

impl Ternary for Tq1_0 {
    fn quads(group: usize, word: usize) -> [usize; 4] {
        match (group, word) {
            (0, _) => first_four_quads(word, 8),
            (_, 0) => [0, 1, 2, 3],
            (_, 1) => [4, 5, 6, 7],
            (_, 2..6) => first_four_quads(6 + word, 4),
            (_, 6) => [24, 25, 26, 27],
            _ => first_four_quads(28, 1),
        }
    }

    #[inline(always)]
    fn indices<S: Simd>(block: Block<'_, S>, group: usize, word: usize) -> S::I {
        match (group, word) {
            (0, _) => first_four(block, word),
            (_, 0..2) => four_fifths(block, 4 * word),
            (_, 2..6) => first_four(block, 6 + word),
            (_, 6) => four_fifths(block, 8),
            _ => first_four(block, 12),
        }
    }
}

//! The layout of KV pages.
//!
//! A page holds its heads one after another. Within a head, keys lie dimension by dimension. Values lie in blocks of
//! 32 dimensions, token by token. So both of attention's products read lines of 32 in order, with no horizontal sum.
//! With Q8_0, a head's bytes are followed by its f16 scales, block by block and within that token by token.

use half::f16;
use tensor_ir::{DType, PAGE_TOKENS, Type};

use crate::simd::{LANES, Simd, at, at_mut, kernel};

/// The values that share a scale in Q8_0.
pub(crate) const BLOCK: usize = 32;

/// Where a pool's heads are.
#[derive(Clone, Copy)]
pub(crate) struct Layout {
    pub(crate) dtype: DType,
    pub(crate) head_dim: usize,
    pub(crate) pages: usize,
    page_bytes: usize,
    pub(crate) head_bytes: usize,
}

impl Layout {
    pub(crate) fn new(pool: Type, heads: usize) -> Self {
        let page_bytes = pool.row_bytes();
        let head_dim = pool.cols / PAGE_TOKENS / heads;
        Self { dtype: pool.dtype, head_dim, pages: pool.rows.bound(), page_bytes, head_bytes: page_bytes / heads }
    }

    #[inline(always)]
    pub(crate) fn head_start(&self, page: usize, head: usize) -> usize {
        page * self.page_bytes + head * self.head_bytes
    }

    #[inline(always)]
    fn element_bytes(&self) -> usize {
        if self.dtype == DType::F16 { 2 } else { 1 }
    }

    /// Where a block of a head's dimensions starts.
    #[inline(always)]
    pub(crate) fn block_start(&self, block: usize) -> usize {
        block * BLOCK * PAGE_TOKENS * self.element_bytes()
    }

    /// Where the scales of a block of a Q8_0 head start.
    #[inline(always)]
    pub(crate) fn scales_start(&self, block: usize) -> usize {
        (self.head_dim + 2 * block) * PAGE_TOKENS
    }

    /// The bytes that [`encode`] makes of one head of one token.
    pub(crate) fn encoded_bytes(&self) -> usize {
        self.head_bytes / PAGE_TOKENS
    }

    /// Calls `write` with the offset within the head, and the bytes, of each piece of an encoded key or value.
    #[inline(always)]
    pub(crate) fn scatter(&self, is_key: bool, token: usize, encoded: &[u8], mut write: impl FnMut(usize, &[u8])) {
        let size = self.element_bytes();
        let (elements, scales) = encoded.split_at(self.head_dim * size);
        match (is_key, size) {
            (false, _) => {
                for (block, line) in elements.chunks(BLOCK * size).enumerate() {
                    write(self.block_start(block) + token * line.len(), line);
                }
            }
            (true, 1) => (0..).zip(elements).for_each(|(dim, &byte)| write(dim * PAGE_TOKENS + token, &[byte])),
            (true, _) => {
                (0..)
                    .zip(elements.as_chunks::<2>().0)
                    .for_each(|(dim, half)| write(2 * (dim * PAGE_TOKENS + token), half));
            }
        }
        for (block, scale) in scales.as_chunks::<2>().0.iter().enumerate() {
            write(self.scales_start(block) + 2 * token, scale);
        }
    }
}

/// Rounds one head of one token: its elements, and then its scales if any.
///
/// What is stored is always finite, because a masked entry is multiplied by zero rather than skipped.
pub(crate) fn encode<S: Simd>(s: S, dtype: DType, values: &[f32], bytes: &mut [u8]) {
    kernel!(s, {
        if dtype == DType::F16 {
            for (values, bytes) in values.chunks(LANES).zip(bytes.chunks_mut(2 * LANES)) {
                let halves: [u8; 2 * LANES] = bytemuck::cast(s.to_f16(finite(s, s.load_some(values))));
                match bytes.first_chunk_mut() {
                    Some(whole) => *whole = halves,
                    None => bytes.copy_from_slice(&halves[..bytes.len()]),
                }
            }
            return;
        }
        let (codes, scales) = bytes.split_at_mut(values.len());
        for (block, values) in values.as_chunks::<BLOCK>().0.iter().enumerate() {
            let (low, high) = (finite(s, s.load(at(values, 0))), finite(s, s.load(at(values, LANES))));
            let largest = s.greatest(s.max(s.abs(low), s.abs(high)));
            let factor = s.splat(if largest > 1e-30 { 127.0 / largest } else { 0.0 });
            *at_mut(codes, block * BLOCK) = s.to_i8(s.round(s.mul(low, factor)));
            *at_mut(codes, block * BLOCK + LANES) = s.to_i8(s.round(s.mul(high, factor)));
            *at_mut(scales, 2 * block) = f16::from_f32(largest / 127.0).to_le_bytes();
        }
    });
}

/// Makes an encoded key's scores NaN, so that a broken token shows in the queries that attend to it, and in no others.
pub(crate) fn spoil(key: &mut [u8]) {
    let last_half = key.len() - 2;
    *at_mut(key, last_half) = f16::NAN.to_le_bytes();
}

#[inline(always)]
fn finite<S: Simd>(s: S, values: S::F) -> S::F {
    const LARGEST: f32 = f16::MAX.to_f32_const();
    s.min(s.max(values, s.splat(-LARGEST)), s.splat(LARGEST))
}

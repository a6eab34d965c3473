//! Reading one head of one page as panels of 16-bit numbers.

use tensor_ir::PAGE_TOKENS;

use super::{BLOCK, BROKEN, EXPONENT_BIAS, Layout, Line, Side};
use crate::simd::{LANES, Simd, at, kernel, math};

/// One head of one page, as attention takes it.
pub(crate) struct Page<'a> {
    pub(crate) lines: &'a [Line],
    /// Each token's, with the bias.
    exponents: [u8; PAGE_TOKENS],
}

impl<'a> Page<'a> {
    /// A head that doesn't lie in its pool as panels of 16-bit numbers is written to `buffer` first.
    pub(crate) fn read<S: Simd>(s: S, layout: Layout, head: &'a [u8], buffer: &'a mut [Line]) -> Self {
        if layout.is_quantized {
            expand(s, layout, head, buffer);
            let multipliers: &[[u8; 2]; PAGE_TOKENS] = at(head[layout.multipliers_start(0)..].as_chunks().0, 0);
            let exponents = multipliers.map(|[_, exponent]| exponent);
            return Self { lines: buffer, exponents };
        }
        let lines = if layout.has_panels() { head.as_chunks().0 } else { pad(layout, head, buffer) };
        let low_bits = |line: &Line, number: usize| line[2 * number] & 7;
        let mut exponents = [0; PAGE_TOKENS];
        for (half, exponents) in exponents.chunks_exact_mut(LANES).enumerate() {
            match layout.side {
                Side::Keys => {
                    let line = &lines[half * layout.panel_lines()];
                    for (lane, exponent) in exponents.iter_mut().enumerate() {
                        *exponent = low_bits(line, 2 * lane) | low_bits(line, 2 * lane + 1) << 3;
                    }
                }
                Side::Values => {
                    for (exponent, line) in exponents.iter_mut().zip(at::<Line, LANES>(lines, 0)) {
                        *exponent = low_bits(line, half) | low_bits(line, 2 + half) << 3;
                    }
                }
            }
        }
        Self { lines, exponents }
    }

    /// The exponents of 16 tokens.
    #[inline(always)]
    pub(crate) fn exponents<S: Simd>(&self, s: S, half: usize) -> S::I {
        s.add_32(s.load_i8(at(&self.exponents, half * LANES)), s.splat_32(EXPONENT_BIAS.wrapping_neg() as u32))
    }

    /// What the numbers of 16 tokens are to be multiplied by. It is NaN for a broken key.
    #[inline(always)]
    pub(crate) fn scales<S: Simd>(&self, s: S, half: usize) -> S::F {
        let stored = s.load_i8(at(&self.exponents, half * LANES));
        let is_broken = s.sar(s.add_32(s.xor(stored, s.splat_32(BROKEN.into())), s.splat_32(u32::MAX)), 31);
        s.with_bits(s.or(s.to_bits(math::powers_of_two(s, self.exponents(s, half))), is_broken))
    }
}

/// Multiplies a Q8_0 head's bytes out.
fn expand<S: Simd>(s: S, layout: Layout, head: &[u8], buffer: &mut [Line]) {
    kernel!(s, {
        let codes = head.as_chunks::<{ 2 * LANES }>().0;
        for block in 0..layout.head_dim / BLOCK {
            let start = layout.multipliers_start(block);
            let low = s.and(s.load_u16(at(head, start)), s.splat_32(0xff));
            let high = s.and(s.load_u16(at(head, start + 2 * LANES)), s.splat_32(0xff));
            let by_token = [s.or(low, s.shl(low, 16)), s.or(high, s.shl(high, 16))];
            let by_line: [[u8; 4]; LANES] = bytemuck::cast(s.to_bytes(s.or(low, s.shl(high, 16))));
            // On both sides, a block is 16 lines in each of two panels.
            for (panel, by_token) in by_token.into_iter().enumerate() {
                let first = match layout.side {
                    Side::Keys => panel * layout.panel_lines() + block * LANES,
                    Side::Values => (2 * block + panel) * LANES,
                };
                let lines = buffer[first..][..LANES].iter_mut().zip(&codes[first..][..LANES]);
                for (index, (line, codes)) in lines.enumerate() {
                    let multipliers = match layout.side {
                        Side::Keys => by_token,
                        Side::Values => s.splat_32(u32::from_le_bytes(by_line[index])),
                    };
                    *line = s.to_bytes(s.scale_i8(codes, multipliers));
                }
            }
        }
    });
}

/// Makes panels of a head that lies token by token.
fn pad<'a>(layout: Layout, head: &[u8], buffer: &'a mut [Line]) -> &'a [Line] {
    buffer.fill([0; 4 * LANES]);
    let numbers = buffer.as_flattened_mut().as_chunks_mut::<2>().0;
    for (token, entry) in head.as_chunks().0.chunks_exact(layout.head_dim).enumerate() {
        for (dim, &number) in entry.iter().enumerate() {
            numbers[layout.place(token, dim)] = number;
        }
    }
    buffer
}

//! Reading one head of one page as panels of 16-bit numbers.

use super::{BLOCK, BROKEN, EXPONENT_BIAS, Layout, Line, Side};
use crate::simd::{LANES, Simd, at, kernel, math};

/// One head of one page, as attention takes it.
pub(crate) struct Page<'a> {
    pub(crate) lines: &'a [Line],
    /// With the bias. Word `i` has that of token `i` in its low half, and that of token `16 + i` in its high half.
    exponents: Line,
}

impl<'a> Page<'a> {
    /// A head that doesn't lie in its pool as panels of 16-bit numbers is written to `buffer` first.
    pub(crate) fn read<S: Simd>(s: S, layout: Layout, head: &'a [u8], buffer: &'a mut [Line]) -> Self {
        kernel!(s, {
            if layout.is_quantized {
                expand(s, layout, head, buffer);
                let start = layout.multipliers_start(0);
                let low = s.shr(s.load_u16(at(head, start)), 8);
                let high = s.shr(s.load_u16(at(head, start + 2 * LANES)), 8);
                return Self { lines: buffer, exponents: s.to_bytes(s.or(low, s.shl(high, 16))) };
            }
            let lines = if layout.has_panels() { head.as_chunks().0 } else { pad(layout, head, buffer) };
            let [first, second] = first_two_numbers(s, layout, lines);
            let low_bits = s.splat_32(0x0007_0007);
            let exponents = s.or(s.and(first, low_bits), s.shl(s.and(second, low_bits), 3));
            Self { lines, exponents: s.to_bytes(exponents) }
        })
    }

    #[inline(always)]
    fn stored_exponents<S: Simd>(&self, s: S, half: usize) -> S::I {
        s.and(s.shr(s.load_bytes(&self.exponents), 16 * half), s.splat_32(0xffff))
    }

    /// The exponents of 16 tokens.
    #[inline(always)]
    pub(crate) fn exponents<S: Simd>(&self, s: S, half: usize) -> S::I {
        s.add_32(self.stored_exponents(s, half), s.splat_32(EXPONENT_BIAS.wrapping_neg() as u32))
    }

    /// What the numbers of 16 tokens are to be multiplied by. It is NaN for a broken key.
    #[inline(always)]
    pub(crate) fn scales<S: Simd>(&self, s: S, half: usize) -> S::F {
        let stored = self.stored_exponents(s, half);
        let is_broken = s.sar(s.add_32(s.xor(stored, s.splat_32(BROKEN.into())), s.splat_32(u32::MAX)), 31);
        s.with_bits(s.or(s.to_bits(math::powers_of_two(s, self.exponents(s, half))), is_broken))
    }
}

/// Each token's first number and its second, in the order of [`Page::exponents`].
#[inline(always)]
fn first_two_numbers<S: Simd>(s: S, layout: Layout, lines: &[Line]) -> [S::I; 2] {
    if layout.side == Side::Keys {
        let low = s.load_bytes(&lines[0]);
        let high = s.load_bytes(&lines[layout.panel_lines()]);
        let first = s.or(s.and(low, s.splat_32(0xffff)), s.shl(high, 16));
        let second = s.or(s.shr(low, 16), s.and(high, s.splat_32(0xffff_0000)));
        return [first, second];
    }
    let mut numbers = [[[0; 4]; LANES]; 2];
    for (token, line) in at::<Line, LANES>(lines, 0).iter().enumerate() {
        numbers[0][token] = *at(line, 0);
        numbers[1][token] = *at(line, 4);
    }
    [s.load_bytes(&bytemuck::cast(numbers[0])), s.load_bytes(&bytemuck::cast(numbers[1]))]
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

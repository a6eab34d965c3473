//! The outer products of Arm's Scalable Matrix Extension.
//!
//! They run in *streaming mode*, which has vectors of another length and no NEON, and add up in the *tiles* of an array
//! called ZA. The compiler knows of neither, so one block of assembly turns both on and off again.

use std::arch::asm;

use super::sdot::I8mm;

pub(crate) const ROWS: usize = 64;
pub(crate) const TOKENS: usize = 32;

/// Four signed bytes of each row.
pub(crate) type RowQuads = [u8; 4 * ROWS];
/// Four signed bytes of each token.
pub(crate) type TokenQuads = [[u8; 4]; TOKENS];
/// A 32-bit sum for each token and row.
pub(crate) type Dots = [[u8; 4 * ROWS]; TOKENS];

/// Proves that the processor has SME, and that the system lets programs use it.
#[derive(Clone, Copy)]
pub(crate) struct Sme(());

impl Sme {
    /// Only the best level takes it, so that a lower one behaves as on a processor that has no more.
    pub(crate) fn detect(_: I8mm) -> Option<Self> {
        crate::machine::has_sme().then_some(Self(()))
    }

    /// Cuts the quads into one group for each of `dots`, and sets those to the groups' dot products.
    ///
    /// With `n` 32-bit lanes in a vector, ZA's four tiles cover `2·n` tokens by `2·n` rows. Predicates cut off what long
    /// vectors have in excess.
    ///
    /// | Registers | Hold |
    /// | --- | --- |
    /// | x0, x1, x2 | This group's part of `rows`, `tokens` and `dots` |
    /// | x3, x4 | The groups that are left, and the quads in a group |
    /// | x5, x6, x7 | `n`, [`ROWS`] and [`TOKENS`] |
    /// | x8, x9; p0, p1 | The first token of the upper and of the lower tiles; which of their lanes are tokens |
    /// | x10, x11; p2 to p5 | The first row of the left and of the right tiles; which lanes of each tile are rows |
    /// | x12, x14, x15, x16 | Counters and addresses of the inner loops |
    pub(crate) fn multiply(self, rows: &[RowQuads], tokens: &[TokenQuads], dots: &mut [Dots]) {
        let group_quads = rows.len() / dots.len();
        assert!(group_quads > 0 && rows.len() == tokens.len());
        // SAFETY: `self` proves that the instructions exist. They read `group_quads` items of `rows` and `tokens` for
        // each of `dots`, and write only `dots`. Changing the mode zeroes every vector and predicate register, all of
        // which the clobbers cover.
        unsafe {
            asm!(
                ".arch_extension sme",
                // This is the lazy save of Arm's calling convention. A caller that has left data in ZA points TPIDR2 at
                // a buffer's address and a 16-bit count of ZA's rows. We save those rows, and clear TPIDR2 to say so.
                "mrs x5, tpidr2_el0",
                "cbz x5, 4f",
                "ldr x6, [x5]",
                "ldrh w7, [x5, #8]",
                "cmp x6, #0",
                "csel w12, wzr, w7, eq",
                "rdsvl x7, #1",
                "2:",
                "subs w12, w12, #1",
                "b.mi 3f",
                "madd x8, x12, x7, x6",
                "str za[w12, 0], [x8]",
                "b 2b",
                "3:",
                "msr tpidr2_el0, xzr",
                "4:",

                "smstart",
                "ptrue p6.b",
                "cntw x5",
                "mov x6, #{ROWS}",
                "mov x7, #{TOKENS}",
                // x13 is the tokens in a tile, and x17 the rows in the lower two tiles: none if they have no tokens.
                "cmp x5, x7",
                "csel x13, x5, x7, lo",
                "csel x17, x6, xzr, lo",

                // For each group, and for the tokens from x8 on.
                "5:",
                "mov x8, #0",
                "6:",
                "add x9, x8, x5",
                "whilelo p0.s, x8, x7",
                "whilelo p1.s, x9, x7",
                // For the rows from x10 on.
                "mov x10, #0",
                "7:",
                "add x11, x10, x5",
                "whilelo p2.s, x10, x6",
                "whilelo p3.s, x11, x6",
                "whilelo p4.s, x10, x17",
                "whilelo p5.s, x11, x17",

                "zero {{za}}",
                "add x14, x1, x8, lsl #2",
                "add x15, x0, x10, lsl #2",
                "mov x16, x4",
                "8:",
                "ld1w {{z0.s}}, p0/z, [x14]",
                "ld1w {{z2.s}}, p2/z, [x15]",
                "ld1w {{z3.s}}, p3/z, [x15, #1, mul vl]",
                "ld1w {{z1.s}}, p1/z, [x14, #1, mul vl]",
                "smopa za0.s, p6/m, p6/m, z0.b, z2.b",
                "smopa za1.s, p6/m, p6/m, z0.b, z3.b",
                "smopa za2.s, p6/m, p6/m, z1.b, z2.b",
                "smopa za3.s, p6/m, p6/m, z1.b, z3.b",
                "add x14, x14, #(4 * {TOKENS})",
                "add x15, x15, #(4 * {ROWS})",
                "subs x16, x16, #1",
                "b.ne 8b",

                // A horizontal slice of a tile is one token's sums.
                "madd x14, x8, x6, x10",
                "madd x15, x9, x6, x10",
                "add x14, x2, x14, lsl #2",
                "add x15, x2, x15, lsl #2",
                "mov w12, #0",
                "9:",
                "st1w {{za0h.s[w12, 0]}}, p2, [x14]",
                "st1w {{za1h.s[w12, 0]}}, p3, [x14, x5, lsl #2]",
                "st1w {{za2h.s[w12, 0]}}, p4, [x15]",
                "st1w {{za3h.s[w12, 0]}}, p5, [x15, x5, lsl #2]",
                "add x14, x14, #(4 * {ROWS})",
                "add x15, x15, #(4 * {ROWS})",
                "add w12, w12, #1",
                "cmp w12, w13",
                "b.ne 9b",

                "add x10, x11, x5",
                "cmp x10, x6",
                "b.lo 7b",
                "add x8, x9, x5",
                "cmp x8, x7",
                "b.lo 6b",

                "mul x14, x4, x6",
                "mul x15, x4, x7",
                "add x0, x0, x14, lsl #2",
                "add x1, x1, x15, lsl #2",
                "add x2, x2, #(4 * {ROWS} * {TOKENS})",
                "subs x3, x3, #1",
                "b.ne 5b",
                "smstop",
                ".arch_extension nosme",
                ROWS = const ROWS,
                TOKENS = const TOKENS,
                in("x0") rows.as_ptr(),
                in("x1") tokens.as_ptr(),
                in("x2") dots.as_mut_ptr(),
                in("x3") dots.len(),
                in("x4") group_quads,
                clobber_abi("C"),
                options(nostack),
            );
        }
    }
}

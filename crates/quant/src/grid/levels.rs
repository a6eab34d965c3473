//! The numbers that a format's codes stand for, before any scale.

use crate::tables::IQ4_VALUES;

/// Adding this to a small float leaves its nearest integer in the low bits. Unlike `round`, that vectorizes anywhere.
const ROUNDER: f32 = 12_582_912.0;

/// The IQ4 code and level of each half unit from -128, as the levels' midpoints all lie on halves.
static IQ4_NEAREST: [(u8, f32); 512] = {
    let mut nearest = [(0, 0.0); 512];
    let (mut half, mut code) = (0, 0);
    while half < 512 {
        if code < 15 && half as i32 - 256 >= IQ4_VALUES[code] as i32 + IQ4_VALUES[code + 1] as i32 {
            code += 1;
        }
        nearest[half] = (code as u8, IQ4_VALUES[code] as f32);
        half += 1;
    }
    nearest
};

/// Code 0 is the lowest level, and the codes rise with the levels.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Levels {
    /// -1 and 1.
    Signs,
    /// Every integer from the first to the second.
    Integers(f32, f32),
    /// [`IQ4_VALUES`].
    Iq4,
}

impl Levels {
    /// The lowest and the highest level.
    pub(super) fn ends(self) -> (f32, f32) {
        match self {
            Self::Signs => (-1.0, 1.0),
            Self::Integers(low, high) => (low, high),
            Self::Iq4 => (IQ4_VALUES[0].into(), IQ4_VALUES[15].into()),
        }
    }

    /// The code and the level that are nearest to `value`. A NaN gets the lowest.
    #[inline(always)]
    pub(super) fn nearest(self, value: f32) -> (u8, f32) {
        match self {
            Self::Signs if value >= 0.0 => (1, 1.0),
            Self::Signs => (0, -1.0),
            Self::Integers(low, high) => {
                let level = clamp(value, low, high) + ROUNDER - ROUNDER;
                ((level - low + ROUNDER).to_bits() as u8, level)
            }
            Self::Iq4 => IQ4_NEAREST[(clamp(2.0 * value + 255.5, 0.0, 511.0) + ROUNDER).to_bits() as usize % 512],
        }
    }
}

/// One instruction for each bound, which `f32::clamp` is not, as it keeps NaNs.
#[inline(always)]
fn clamp(value: f32, low: f32, high: f32) -> f32 {
    let value = if value > low { value } else { low };
    if value < high { value } else { high }
}

//! Rounds a group of values with several lines at once, one in each vector lane.

use std::array::from_fn;

use super::levels::Levels;
use crate::bits::inverse;

pub(super) const LANES: usize = 8;

pub(super) type Lanes = [f32; LANES];

/// Turns a level into the value `step * level + offset`.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Line {
    pub(super) step: f32,
    pub(super) offset: f32,
}

/// A line in each lane.
#[derive(Clone, Copy)]
pub(super) struct Lines {
    pub(super) steps: Lanes,
    pub(super) offsets: Lanes,
}

impl Lines {
    #[inline(always)]
    pub(super) fn from_fn(line: impl FnMut(usize) -> Line) -> Self {
        let lines: [Line; LANES] = from_fn(line);
        Self { steps: lines.map(|line| line.step), offsets: lines.map(|line| line.offset) }
    }

    #[inline(always)]
    pub(super) fn get(&self, lane: usize) -> Line {
        Line { step: self.steps[lane], offset: self.offsets[lane] }
    }
}

/// Values that share a line, each with the positive weight of its squared error.
#[derive(Clone, Copy)]
pub(super) struct Group<'a> {
    pub(super) levels: Levels,
    pub(super) values: &'a [f32],
    pub(super) weights: &'a [f32],
}

/// Weighted sums over a group, for each lane. A miss is what rounding took from a value, in steps. Sums of misses
/// keep their precision where the usual sums of values would cancel.
#[derive(Clone, Copy, Default)]
pub(super) struct Sums {
    pub(super) miss_miss: Lanes,
    pub(super) miss_level: Lanes,
    pub(super) level_level: Lanes,
    /// Only for lines with offsets, like `level`.
    pub(super) miss: Lanes,
    pub(super) level: Lanes,
}

impl Group<'_> {
    pub(super) fn total_weight(&self) -> f32 {
        self.weights.iter().sum()
    }

    /// The weighted squared error when every value becomes `value`.
    pub(super) fn error_of_constant(&self, value: f32) -> f32 {
        self.values.iter().zip(self.weights).map(|(x, weight)| weight * (x - value) * (x - value)).sum()
    }

    /// Without `OFFSETS`, the lines' offsets count as zero.
    pub(super) fn trial<const OFFSETS: bool>(&self, lines: &Lines) -> Sums {
        // Each arm gets a loop of its own, with no branch inside.
        match self.levels {
            Levels::Signs => self.sum::<OFFSETS>(lines, Levels::Signs),
            Levels::Integers(low, high) => self.sum::<OFFSETS>(lines, Levels::Integers(low, high)),
            Levels::Iq4 => self.sum::<OFFSETS>(lines, Levels::Iq4),
        }
    }

    #[inline(always)]
    fn sum<const OFFSETS: bool>(&self, lines: &Lines, levels: Levels) -> Sums {
        let inverses = lines.steps.map(inverse);
        let mut sums = Sums::default();
        for (&value, &weight) in self.values.iter().zip(self.weights) {
            for (lane, inverse) in inverses.iter().enumerate() {
                let exact = if OFFSETS { value - lines.offsets[lane] } else { value } * inverse;
                let level = levels.nearest(exact).1;
                let miss = exact - level;
                let (weighted_miss, weighted_level) = (weight * miss, weight * level);
                sums.miss_miss[lane] += weighted_miss * miss;
                sums.miss_level[lane] += weighted_miss * level;
                sums.level_level[lane] += weighted_level * level;
                if OFFSETS {
                    sums.miss[lane] += weighted_miss;
                    sums.level[lane] += weighted_level;
                }
            }
        }
        sums
    }
}

/// The first lane of the least error. A NaN is never less.
pub(super) fn least(errors: &Lanes) -> usize {
    (1..LANES).fold(0, |best, lane| if errors[lane] < errors[best] { lane } else { best })
}

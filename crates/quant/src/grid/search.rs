//! Finds the line that rounds one group with the least weighted squared error.
//!
//! A guess fixes each value's level, and least squares then gives the best line for those levels. The error has many
//! local minima, so guesses are spread widely; each lane keeps its best, and that is rounded and refitted again.

use super::levels::Levels;
use super::trial::{Group, LANES, Lanes, Line, Lines, least};
use crate::bits::first_extreme;

/// The first guess puts the largest value at this share of the last level.
const UNDERSHOOT: f32 = 0.8;

/// How far guesses put the least and the greatest value beyond the last levels, in steps.
const MARGINS: [f32; 4] = [0.0, -0.35, 0.3, 0.65];

/// Below this share of their mean square, the variance of the levels is rounding noise.
const LEAST_SPREAD: f32 = 1e-4;

/// The best line of each lane so far.
struct Best {
    lines: Lines,
    errors: Lanes,
}

impl Best {
    /// `plain` stands if no error is finite, so that an overflow shows in the block.
    fn new(plain: Line) -> Self {
        Self { lines: Lines::from_fn(|_| plain), errors: [f32::INFINITY; LANES] }
    }

    #[inline(always)]
    fn offer(&mut self, lane: usize, line: Line, error: f32) {
        let is_better = error < self.errors[lane];
        let keep = |best: &mut f32, new| *best = if is_better { new } else { *best };
        keep(&mut self.lines.steps[lane], line.step);
        keep(&mut self.lines.offsets[lane], line.offset);
        keep(&mut self.errors[lane], error);
    }

    fn polish(mut self, refit: impl Fn(&mut Self, &Lines)) -> Line {
        let lines = self.lines;
        refit(&mut self, &lines);
        self.lines.get(least(&self.errors))
    }
}

/// The best step, of either sign, for a line through zero.
pub(super) fn best_step(group: Group<'_>) -> f32 {
    let extreme = first_extreme(group.values);
    if extreme == 0.0 {
        return 0.0;
    }
    let refit = |best: &mut Best, lines: &Lines| {
        let sums = group.trial::<false>(lines);
        for lane in 0..LANES {
            let (step, stretch) = (lines.steps[lane], sums.miss_level[lane] / sums.level_level[lane]);
            let error = step * step * (sums.miss_miss[lane] - stretch * sums.miss_level[lane]);
            best.offer(lane, Line { step: step + step * stretch, offset: 0.0 }, error);
        }
    };
    let (low, high) = group.levels.ends();
    // Levels that are the same on both sides need no negative step.
    let (far, near) = if low == -high {
        (high.copysign(extreme), 0.0)
    } else if -low > high {
        (low, high)
    } else {
        (high, low)
    };
    let mut best = Best::new(Line { step: extreme / far, offset: 0.0 });
    // The last guess puts the largest value `overshoot` beyond the last level. With few levels, much is clipped.
    let (overshoot, far_rounds, near_rounds) = match group.levels {
        Levels::Signs => (0.0, 0, 0),
        Levels::Integers(-1.0, _) => (3.0_f32, 3, 3),
        Levels::Integers(..) => (1.5, 2, 1),
        Levels::Iq4 => (24.0, 2, 1),
    };
    for (end, rounds) in [(far, far_rounds), (near, if near == 0.0 { 0 } else { near_rounds })] {
        let (first, last) = (UNDERSHOOT * end, end + overshoot.copysign(end));
        for round in 0..rounds {
            let share = |lane| (lane * rounds + round) as f32 / (LANES * rounds - 1) as f32;
            let guess = |lane| Line { step: extreme / (first + (last - first) * share(lane)), offset: 0.0 };
            refit(&mut best, &Lines::from_fn(guess));
        }
    }
    best.polish(refit).step
}

/// The best line for levels from zero up, with an offset of at most `ceiling`.
pub(super) fn best_line(group: Group<'_>, ceiling: f32) -> Line {
    let least_value = group.values.iter().fold(ceiling, |least, &value| if value < least { value } else { least });
    let range =
        group.values.iter().fold(least_value, |most, &value| if value > most { value } else { most }) - least_value;
    let (top, total) = (group.levels.ends().1, group.total_weight());
    let refit = |best: &mut Best, lines: &Lines| {
        let sums = group.trial::<true>(lines);
        for lane in 0..LANES {
            let Line { step, offset } = lines.get(lane);
            let (level, level_level) = (sums.level[lane], sums.level_level[lane]);
            let (miss, miss_level) = (sums.miss[lane], sums.miss_level[lane]);
            // The shift and the stretch are in steps. Values that all share a level cannot tell them apart.
            let spread = total * level_level - level * level;
            let is_spread = spread > LEAST_SPREAD * total * level_level;
            let shift = if is_spread { (miss * level_level - miss_level * level) / spread } else { 0.0 };
            let room = (ceiling - offset) / step;
            let shift = if shift > room { room } else { shift };
            let stretch = (miss_level - shift * level) / level_level;
            let gain = stretch * stretch * level_level + shift * (2.0 * miss - shift * total);
            let line = Line { step: step + step * stretch, offset: offset + step * shift };
            best.offer(lane, line, step * step * (sums.miss_miss[lane] - gain));
        }
    };
    let mut best = Best::new(Line { step: range / top, offset: least_value });
    for round in 0..MARGINS.len() * MARGINS.len() / LANES {
        let guess = |lane| {
            let index = round * LANES + lane;
            let (below, above) = (MARGINS[index / MARGINS.len()], MARGINS[index % MARGINS.len()]);
            let step = range / (top + below + above);
            Line { step, offset: least_value + below * step }
        };
        refit(&mut best, &Lines::from_fn(guess));
    }
    best.polish(refit)
}

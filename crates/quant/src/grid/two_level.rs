//! Fits blocks whose groups have small integer scales, and perhaps mins, under the block's `d` and `d_min`.
//!
//! Each group's best line is found freely, `d` and `d_min` are fitted to those lines, and each group then takes the
//! integers near its line that really round it best.

use std::array::from_fn;

use super::levels::Levels;
use super::search::{best_line, best_step};
use super::trial::{Group, LANES, Line, Lines, least};
use super::{MAX_GROUPS, Scales, to_f16};
use crate::bits::inverse;

/// `integers` are the values of a group's scale, and of its min.
pub(super) fn fit(block: Group<'_>, group_len: usize, integers: Levels, has_mins: bool) -> Scales {
    let count = block.values.len() / group_len;
    let group = |index: usize| {
        let range = index * group_len..(index + 1) * group_len;
        Group { values: &block.values[range.clone()], weights: &block.weights[range], ..block }
    };
    let (mut steps, mut mins, mut weights) = ([0.0; MAX_GROUPS], [0.0; MAX_GROUPS], [0.0; MAX_GROUPS]);
    for index in 0..count {
        let group = group(index);
        let line = if has_mins { best_line(group, 0.0) } else { Line { step: best_step(group), offset: 0.0 } };
        (steps[index], mins[index], weights[index]) = (line.step, -line.offset, group.total_weight());
    }
    let unit =
        |values: &[f32]| to_f16(best_step(Group { levels: integers, values: &values[..count], weights: &weights }));
    let mut scales = Scales { d: unit(&steps), d_min: unit(&mins), ..Scales::default() };
    for index in 0..count {
        let (scale, min) = (steps[index] * inverse(scales.d), mins[index] * inverse(scales.d_min));
        let (scale, min) = if has_mins {
            best_integers::<true>(group(index), &scales, pairs_near(scale, min, &scales, block.levels), integers)
        } else {
            best_integers::<false>(group(index), &scales, from_fn(|lane| (scale + outwards(lane), 0.0)), integers)
        };
        (scales.scales[index], scales.mins[index]) = (scale as i8, min as u8);
    }
    scales
}

/// Added to a number before rounding, these give the integers around it: -0.5, 0.5, -1.5, 1.5 and so on.
fn outwards(index: usize) -> f32 {
    ((index / 2) as f32 + 0.5) * if index.is_multiple_of(2) { -1.0 } else { 1.0 }
}

/// Four scales around `scale`, each with the two mins that best keep the middle level where it was.
fn pairs_near(scale: f32, min: f32, scales: &Scales, levels: Levels) -> [(f32, f32); LANES] {
    let mins_per_scale = levels.ends().1 / 2.0 * scales.d * inverse(scales.d_min);
    from_fn(|lane| {
        let near = Levels::Integers(0.0, 255.0).nearest(scale + outwards(lane / 2)).1;
        (near, min + (near - scale) * mins_per_scale + outwards(lane % 2))
    })
}

/// The scale and the min that round `group` best, of the integers nearest to the `guesses`.
fn best_integers<const MINS: bool>(
    group: Group<'_>,
    scales: &Scales,
    guesses: [(f32, f32); LANES],
    integers: Levels,
) -> (f32, f32) {
    let pairs = guesses.map(|(scale, min)| (integers.nearest(scale).1, integers.nearest(min).1));
    let lines = Lines::from_fn(|lane| Line { step: scales.d * pairs[lane].0, offset: -scales.d_min * pairs[lane].1 });
    let sums = group.trial::<MINS>(&lines);
    let errors = from_fn(|lane| match lines.get(lane) {
        Line { step: 0.0, offset } => group.error_of_constant(offset),
        Line { step, .. } => step * step * sums.miss_miss[lane],
    });
    pairs[least(&errors)]
}

//! A block of one or two bits: it is rounded with feedback under many scales, and the cheapest result is kept.
//!
//! Q2_0's levels, -1 to 2, are lopsided, and a negative scale mirrors them. Where inputs lose most of each block's mean,
//! a block's weights can all shift at little cost, so shifts are tried too, and the levels lie evenly around zero.

use std::array::from_fn;

use brisq_quant::Grid;
use faer::MatMut;
use half::f16;
use tensor_ir::DType;

use super::{Block, LANES, Rounded};
use crate::centring;
use crate::error::Result;

type Lanes = [f32; LANES];

/// Adding and subtracting this rounds to an integer in vector registers.
const ROUNDER: f32 = 12_582_912.0;

pub(super) struct Search<'a> {
    dtype: DType,
    indices: &'a [usize],
    costs: Costs,
    levels: Levels,
    /// A scale in units of the block's root mean square, and a shift in units of that scale.
    trials: Vec<(f32, f32)>,
    removed_mean: f32,
}

/// Code `c` stands for `c·spacing − 1` scales.
#[derive(Clone, Copy)]
struct Levels {
    spacing: f32,
    top_code: f32,
}

/// A block's metric, laid out for the trials.
struct Costs {
    diagonal: Vec<f32>,
    /// For each place, the pulls of the later places on it.
    pulls: Vec<Vec<f32>>,
    /// The terms of the cost when every weight is off by one.
    ones: Vec<f32>,
}

/// The best trial so far.
struct Best {
    cost: Lanes,
    scale: Lanes,
    codes: Vec<Lanes>,
}

/// [`Search::try_all`] as a job that is compiled for the processor's widest vectors.
struct Trials<'a> {
    search: &'a Search<'a>,
    wanted: &'a [Lanes],
}

impl pulp::WithSimd for Trials<'_> {
    type Output = Best;

    #[inline(always)]
    fn with_simd<S: pulp::Simd>(self, _: S) -> Best {
        self.search.try_all(self.wanted)
    }
}

impl<'a> Search<'a> {
    pub(super) fn of(dtype: DType, block: &'a Block<'_>, is_centred: bool) -> Option<Self> {
        let spread = |from: f32, to: f32, count: u8| {
            (0..count).map(move |step| from + (to - from) * f32::from(step) / f32::from(count - 1))
        };
        let (levels, trials) = match dtype {
            DType::Q1_0 => (Levels { spacing: 2.0, top_code: 1.0 }, spread(0.6, 1.0, 12).map(|d| (d, 0.0)).collect()),
            DType::Q2_0 => {
                let (scales, shifts) = match is_centred {
                    true => (spread(0.9, 1.25, 5), spread(0.15, 0.6, 5).collect()),
                    false => (spread(0.8, 1.35, 16), vec![0.0]),
                };
                let trials = scales.flat_map(|d| [d, -d]).flat_map(|d| shifts.iter().map(move |&shift| (d, shift)));
                (Levels { spacing: 1.0, top_code: 3.0 }, trials.collect())
            }
            _ => return None,
        };
        let len = block.indices.len();
        let costs = Costs {
            diagonal: (0..len).map(|at| block.factor[(at, at)]).collect(),
            pulls: (0..len).map(|to| (to + 1..len).map(|place| block.pull(place, to)).collect()).collect(),
            ones: (0..len).map(|to| (to..len).map(|place| block.factor[(place, to)]).sum()).collect(),
        };
        let removed_mean = if is_centred { centring::REMOVED } else { 0.0 };
        Some(Self { dtype, indices: &block.indices, costs, levels, trials, removed_mean })
    }

    /// Replaces each of the `rows` with the weights that act in its place.
    pub(super) fn round(&self, mut rows: MatMut<'_, f32>, rounded: &mut Rounded) -> Result<()> {
        let len = rows.ncols();
        let column = |place| from_fn(|lane| rows[(lane.min(rows.nrows() - 1), place)]);
        let wanted: Vec<Lanes> = (0..len).map(column).collect();
        let best = pulp::Arch::new().dispatch(Trials { search: self, wanted: &wanted });
        let mut codes = vec![0; len];
        let mut values = vec![0.0; len];
        for lane in 0..rows.nrows() {
            let scale = f16::from_f32(best.scale[lane]).to_f32();
            let levels = best.codes.iter().map(|codes| self.levels.value(codes[lane]));
            let lost = self.removed_mean * levels.clone().sum::<f32>() / len as f32;
            for (place, level) in levels.enumerate() {
                rows[(lane, place)] = scale * (level - lost);
                codes[self.indices[place]] = best.codes[place][lane] as u8;
                values[self.indices[place]] = scale * level;
            }
            rounded.grids.push(Grid::with_scale(self.dtype, scale)?);
            rounded.codes.extend(&codes);
            rounded.values.extend(&values);
        }
        Ok(())
    }

    #[inline(always)]
    fn try_all(&self, wanted: &[Lanes]) -> Best {
        let costs = &self.costs;
        let len = wanted.len();
        let levels = self.levels;
        // The terms of the cost if every weight were zero, and the sums of products that don't depend on the trial.
        let mut whole = vec![[0.0; LANES]; len];
        let [mut energy, mut whole_whole, mut whole_ones] = [[0.0; LANES]; 3];
        for place in 0..len {
            let pulled = pulled(wanted[place], &wanted[place + 1..], &costs.pulls[place]);
            for lane in 0..LANES {
                whole[place][lane] = pulled[lane] * costs.diagonal[place];
                energy[lane] += wanted[place][lane] * wanted[place][lane];
                whole_whole[lane] += whole[place][lane] * whole[place][lane];
                whole_ones[lane] += whole[place][lane] * costs.ones[place];
            }
        }
        let ones_ones: f32 = costs.ones.iter().map(|one| one * one).sum();

        let mut best = Best { cost: [f32::INFINITY; LANES], scale: [0.0; LANES], codes: vec![[0.0; LANES]; len] };
        let mut errors = best.codes.clone();
        let mut codes = best.codes.clone();
        for &(factor, shift) in &self.trials {
            let [mut scale, mut inverse, mut level_sum] = [[0.0; LANES]; 3];
            for lane in 0..LANES {
                scale[lane] = factor * (energy[lane] / len as f32).sqrt();
                inverse[lane] = 1.0 / scale[lane];
            }
            let [mut term_term, mut term_whole, mut term_ones] = [[0.0; LANES]; 3];
            for place in (0..len).rev() {
                let wanted = wanted[place];
                let whole = whole[place];
                let pulled = pulled(wanted, &errors[place + 1..], &costs.pulls[place]);
                let diagonal = costs.diagonal[place];
                let one = costs.ones[place];
                let [mut code, mut error] = [[0.0; LANES]; 2];
                for lane in 0..LANES {
                    code[lane] = levels.code(pulled[lane] * inverse[lane] + shift);
                    let value = scale[lane] * (levels.value(code[lane]) - shift);
                    let term = (pulled[lane] - value) * diagonal;
                    error[lane] = wanted[lane] - value;
                    level_sum[lane] += levels.value(code[lane]);
                    term_term[lane] += term * term;
                    term_whole[lane] += term * whole[lane];
                    term_ones[lane] += term * one;
                }
                codes[place] = code;
                errors[place] = error;
            }

            let mut wins = [false; LANES];
            for lane in 0..LANES {
                // The shift that the codes really get, against the one that was assumed.
                let off = scale[lane] * (self.removed_mean * level_sum[lane] / len as f32 - shift);
                let cost = term_term[lane] + off * (2.0 * term_ones[lane] + off * ones_ones);
                let cost_whole = term_whole[lane] + off * whole_ones[lane];
                // With the codes fixed, the best scale is a least-squares fit.
                let slope = cost_whole - cost;
                let curve = whole_whole[lane] - 2.0 * cost_whole + cost;
                let stretch = if curve > 0.0 { slope / curve } else { 0.0 };
                let cost = cost - stretch * slope;
                wins[lane] = cost < best.cost[lane];
                if wins[lane] {
                    (best.cost[lane], best.scale[lane]) = (cost, scale[lane] * (1.0 + stretch));
                }
            }
            for (best, codes) in best.codes.iter_mut().zip(&codes) {
                for lane in 0..LANES {
                    best[lane] = if wins[lane] { codes[lane] } else { best[lane] };
                }
            }
        }
        best
    }
}

#[inline(always)]
fn pulled(mut sum: Lanes, errors: &[Lanes], pulls: &[f32]) -> Lanes {
    for (errors, pull) in errors.iter().zip(pulls) {
        for lane in 0..LANES {
            sum[lane] += errors[lane] * pull;
        }
    }
    sum
}

impl Levels {
    /// The nearest code. A NaN, which a block of zeros gives, has code zero.
    #[inline(always)]
    fn code(self, value: f32) -> f32 {
        let code = (value + 1.0) * self.spacing.recip();
        let code = if code > 0.0 { code } else { 0.0 };
        (if code < self.top_code { code } else { self.top_code } + ROUNDER) - ROUNDER
    }

    #[inline(always)]
    fn value(self, code: f32) -> f32 {
        code * self.spacing - 1.0
    }
}

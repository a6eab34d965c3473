//! Top-n-sigma (Tang and others) keeps the tokens whose logits are within `n` standard deviations of the highest.

use super::{Candidates, Filter, History, Sampling, Settings};
use crate::Result;
use brisq_runtime::ensure;

struct TopNSigma(f32);

pub(super) fn build(options: &mut Sampling, _model: &Settings) -> Result<Option<Box<dyn Filter>>> {
    let n = *options.top_n_sigma.get_or_insert(-1.0);
    ensure!(n.is_finite(), "top-n-sigma must be a finite number, not {n}");
    Ok(if n <= 0.0 { None } else { Some(Box::new(TopNSigma(n))) })
}

impl Filter for TopNSigma {
    fn apply(&mut self, candidates: &mut Candidates<'_>, _history: History<'_>) -> Result<()> {
        let highest = f64::from(candidates.highest()?);
        let mut count = 0.0;
        let mut sum = 0.0;
        let mut sum_of_squares = 0.0;
        candidates.for_each_logit(|logit| {
            // Measuring from the highest logit keeps the variance exact however large the logits are.
            let gap = f64::from(logit) - highest;
            count += 1.0;
            sum += gap;
            sum_of_squares += gap * gap;
        })?;
        let mean: f64 = sum / count;
        let variance: f64 = sum_of_squares / count - mean * mean;
        let floor = highest - f64::from(self.0) * variance.max(0.0).sqrt();
        candidates.keep_at_least(floor as f32);
        Ok(())
    }

    fn keeps_likeliest(&self) -> bool {
        true
    }
}

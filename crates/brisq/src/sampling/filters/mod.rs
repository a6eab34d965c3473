//! The filters, one to a file. Each file holds its options' defaults, their checks and the filter itself.
//!
//! To add a filter, write its file, put it in [`ORDER`], and give [`Sampling`] a field for each of its options.

mod min_p;
mod penalties;
mod temperature;
mod top_k;
mod top_p;

use super::{Candidates, Sampling, Settings};
use crate::Result;

/// llama.cpp's default order.
const ORDER: &[Build] = &[penalties::build, top_k::build, top_p::build, min_p::build, temperature::build];

/// Fills in the filter's options that a request left out, from the model's settings or else from the defaults, and
/// checks them. It gives no filter if they would change nothing.
type Build = fn(&mut Sampling, &Settings) -> Result<Option<Box<dyn Filter>>>;

/// One step between the logits and the draw. Each request has filters of its own.
pub(super) trait Filter: Send + Sync {
    /// Drops candidates or changes their logits. `history` is the prompt and the reply so far.
    fn apply(&mut self, candidates: &mut Candidates<'_>, history: &[u32]) -> Result<()>;

    /// Whether the likeliest token is still the likeliest afterwards.
    fn keeps_likeliest(&self) -> bool {
        false
    }

    /// Whether it leaves only the likeliest token.
    fn is_greedy(&self) -> bool {
        false
    }
}

/// The filters that `options` ask for, in order. Afterwards no filter's option is left out.
pub(super) fn chain(options: &mut Sampling, model: &Settings) -> Result<Vec<Box<dyn Filter>>> {
    let mut chain: Vec<Box<dyn Filter>> = Vec::new();
    for build in ORDER {
        let Some(filter) = build(options, model)? else { continue };
        // Just before a greedy choice, a filter that keeps the likeliest token would only cost time.
        while filter.is_greedy() && chain.last().is_some_and(|earlier| earlier.keeps_likeliest()) {
            chain.pop();
        }
        chain.push(filter);
    }
    Ok(chain)
}

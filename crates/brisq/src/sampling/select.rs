//! Finding the highest logits in one pass over the vocabulary.

use std::cmp::Ordering;

use crate::{Error, ErrorKind, Result};

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct Candidate {
    pub(super) token: u32,
    pub(super) logit: f32,
}

/// The highest logit first, and the lower token on a tie.
pub(super) fn best_first(a: &Candidate, b: &Candidate) -> Ordering {
    b.logit.partial_cmp(&a.logit).unwrap_or(Ordering::Equal).then(a.token.cmp(&b.token))
}

/// Puts the `count` highest logits in `found`, best first. Tokens at minus infinity are left out.
pub(super) fn top(logits: &[f32], count: usize, found: &mut Vec<Candidate>) -> Result<()> {
    const RUN: usize = 64;
    found.clear();
    let mut floor = f32::NEG_INFINITY;
    for (index, run) in logits.chunks(RUN).enumerate() {
        // Nearly every run ends at this test, which compiles to vector code. A NaN doesn't pass it.
        if run.iter().fold(true, |all_low, &logit| all_low & (logit <= floor)) {
            continue;
        }
        for (token, &logit) in ((index * RUN) as u32..).zip(run) {
            if logit.is_nan() || logit == f32::INFINITY {
                let message = format!("the model gave {logit} as a logit: its weights are damaged, or the device is");
                return Err(Error::new(ErrorKind::Device, message + " at fault; try another file or another device"));
            }
            if logit > floor {
                found.push(Candidate { token, logit });
            }
        }
        if count > 0 && found.len() / 2 >= count {
            floor = found.select_nth_unstable_by(count - 1, best_first).1.logit;
            found.truncate(count);
        }
    }
    found.sort_unstable_by(best_first);
    found.truncate(count);
    Ok(())
}

/// The sum of `e^(logit − highest)`: the divisor of a softmax.
pub(super) fn mass(logits: impl Iterator<Item = f32>, highest: f32) -> f64 {
    // A million terms below this add less than an f32's rounding error.
    const NEGLIGIBLE: f32 = -31.0;
    logits.map(|logit| logit - highest).filter(|&gap| gap > NEGLIGIBLE).map(|gap| f64::from(gap.exp())).sum()
}

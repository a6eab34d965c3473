//! Finding the highest logits in one pass over the vocabulary.

use std::cmp::Ordering;

use crate::{Error, ErrorKind, Result};

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct Candidate {
    pub(super) token: u32,
    pub(super) logit: f32,
}

impl Candidate {
    /// `e^(logit − highest)`, which is in proportion to the token's probability.
    pub(super) fn weight(&self, highest: f32) -> f64 {
        f64::from((self.logit - highest).exp())
    }
}

/// The highest logit first, and the lower token on a tie.
pub(super) fn best_first(a: &Candidate, b: &Candidate) -> Ordering {
    b.logit.partial_cmp(&a.logit).unwrap_or(Ordering::Equal).then(a.token.cmp(&b.token))
}

/// Puts the `count` highest logits in `found`, best first. Tokens at minus infinity are left out.
pub(super) fn top(logits: &[f32], count: usize, found: &mut Vec<Candidate>) -> Result<()> {
    const CHUNK: usize = 64;
    found.clear();
    // The lowest logit among the best `count` so far. It is brought up to date whenever twice as many have been found.
    let mut floor = f32::NEG_INFINITY;
    for (index, chunk) in logits.chunks(CHUNK).enumerate() {
        // Nearly every chunk ends at this test, which compiles to vector code. A NaN doesn't pass it.
        if chunk.iter().fold(true, |all_low, &logit| all_low & (logit <= floor)) {
            continue;
        }
        for (token, &logit) in ((index * CHUNK) as u32..).zip(chunk) {
            if logit.is_nan() || logit == f32::INFINITY {
                let message = format!(
                    "the model gave {logit} as a logit: its weights are damaged, or the device is at fault; \
                     try another file or another device"
                );
                return Err(Error::new(ErrorKind::Device, message));
            }
            if logit > floor {
                found.push(Candidate { token, logit });
            }
        }
        if count > 0 && found.len() / 2 >= count {
            let (_, last, _) = found.select_nth_unstable_by(count - 1, best_first);
            floor = last.logit;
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

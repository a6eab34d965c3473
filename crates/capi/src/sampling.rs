//! How tokens are chosen.

use brisq::Sampling;

use crate::model::brisq_model;
use crate::pointers::{Growing, given};
use crate::status::{Result, brisq_status, guard};

/// The `seed` that gives each reply a random one.
pub const BRISQ_RANDOM_SEED: i64 = -1;

/// How tokens are chosen, with llama.cpp's meanings. Here zero is a value like any other, so let
/// `brisq_model_sampling` fill the struct, and then change it.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct brisq_sampling {
    /// `sizeof(brisq_sampling)`.
    pub size: usize,
    /// What divides the logits. Zero always takes the likeliest token.
    pub temperature: f32,
    /// Keeps the fewest likeliest tokens whose probabilities reach this sum.
    pub top_p: f32,
    /// Keeps the tokens with at least this share of the likeliest one's probability.
    pub min_p: f32,
    /// Divides the positive logits of recent tokens, and multiplies their negative ones.
    pub repeat_penalty: f32,
    /// Is taken once from the logit of each recent token.
    pub presence_penalty: f32,
    /// Is taken from a token's logit for each recent occurrence.
    pub frequency_penalty: f32,
    /// Keeps this many of the likeliest tokens; zero keeps all.
    pub top_k: usize,
    /// How many tokens count as recent.
    pub repeat_last_n: usize,
    /// Makes the choices repeatable, unless it is `BRISQ_RANDOM_SEED`.
    pub seed: i64,
}

// SAFETY: it has only numbers, and the last is the widest.
unsafe impl Growing for brisq_sampling {}

fn defaults(model: &brisq_model) -> Result<brisq_sampling> {
    let own = model.shared.sampling(&Sampling::default())?;
    Ok(brisq_sampling {
        size: size_of::<brisq_sampling>(),
        temperature: own.temperature.unwrap_or_default(),
        top_p: own.top_p.unwrap_or_default(),
        min_p: own.min_p.unwrap_or_default(),
        repeat_penalty: own.repeat_penalty.unwrap_or_default(),
        presence_penalty: own.presence_penalty.unwrap_or_default(),
        frequency_penalty: own.frequency_penalty.unwrap_or_default(),
        top_k: own.top_k.unwrap_or_default(),
        repeat_last_n: own.repeat_last_n.unwrap_or_default(),
        seed: BRISQ_RANDOM_SEED,
    })
}

pub(crate) unsafe fn read(model: &brisq_model, sampling: *const brisq_sampling) -> Result<Sampling> {
    // SAFETY: the header's contract.
    let (theirs, mut ours) = (unsafe { defaults(model)?.overlaid(sampling, "sampling") }?, Sampling::default());
    (ours.temperature, ours.top_p, ours.min_p) = (Some(theirs.temperature), Some(theirs.top_p), Some(theirs.min_p));
    (ours.presence_penalty, ours.frequency_penalty) = (Some(theirs.presence_penalty), Some(theirs.frequency_penalty));
    (ours.repeat_penalty, ours.repeat_last_n) = (Some(theirs.repeat_penalty), Some(theirs.repeat_last_n));
    (ours.top_k, ours.seed) = (Some(theirs.top_k), (theirs.seed != BRISQ_RANDOM_SEED).then_some(theirs.seed as u64));
    Ok(ours)
}

/// Fills a struct, whose `size` must be set, with the model's defaults.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn brisq_model_sampling(
    model: Option<&brisq_model>,
    sampling: *mut brisq_sampling,
) -> brisq_status {
    // SAFETY: the header's contract.
    guard(|| unsafe { defaults(given(model, "model")?)?.write_to(sampling, "sampling") })
}

//! The sequences that a model is calibrated on: samples of a text, mixed with what the model itself writes.

use brisq::{EncodeOptions, Tokenizer};

use super::CalibrateOptions;
use crate::error::{Error, Result};

/// Below this, or twice a model's width, the inputs of its matrices are mostly guessed.
const FEWEST_TOKENS: usize = 1024;
/// Each token takes some tens of kilobytes, in a small model.
const MOST_TOKENS: usize = 1 << 22;

/// For this many sequences of the given text, the model writes one.
const GIVEN_PER_OWN: usize = 7;

pub(super) struct Corpus {
    /// The tokens of the given text, if there is one.
    text: Option<Vec<u32>>,
    /// The token that starts every sequence, if the model expects one.
    opening: Option<u32>,
    sequence_len: usize,
    seed: u64,
    /// The sequences that were asked for, tuning aside.
    wanted: usize,
    /// The sequences that come from the text.
    given: usize,
    /// The sequences that the model is to write.
    pub(super) own: usize,
    /// How many of both kinds the matrices are rounded on, and how many are kept for tuning.
    fitted: usize,
    pub(super) tuning: usize,
}

impl Corpus {
    pub(super) fn new(
        tokenizer: &Tokenizer,
        options: &CalibrateOptions,
        sequence_len: usize,
        width: usize,
    ) -> Result<Self> {
        let fewest_tokens = FEWEST_TOKENS.max(2 * width).next_multiple_of(sequence_len);
        let tokens = options.tokens;
        let tuning_tokens = options.tuning_tokens.unwrap_or(tokens / 2);
        check_amounts(options, fewest_tokens)?;
        let wanted = tokens / sequence_len;
        let all_wanted = wanted + enough_to_tune(tuning_tokens / sequence_len);

        let text =
            options.text.as_ref().map(|text| tokenizer.encode(&text.replace("\r\n", "\n"), EncodeOptions::PLAIN));
        let mut given = 0;
        let mut own = all_wanted;
        if let Some(found) = text.as_ref().map(Vec::len) {
            if found < fewest_tokens {
                let kilobytes = (5 * fewest_tokens).div_ceil(1000);
                return Err(Error::TooLittleText { tokens: found, needed: fewest_tokens, kilobytes });
            }
            own = if options.adds_own_text { all_wanted / (GIVEN_PER_OWN + 1) } else { 0 };
            let needed = all_wanted - own;
            given = needed.min(found / sequence_len);
            if given < needed {
                log::warn!("the text has {found} tokens; {} would give a better model", needed * sequence_len);
                own = own.min(given / GIVEN_PER_OWN);
            }
        }

        // In a shortage, rounding keeps two thirds at least, and the least that it needs.
        let all = given + own;
        let share = usize::max((all * wanted).div_ceil(all_wanted), wanted.min(2 * all / 3));
        let fitted = share.max(fewest_tokens / sequence_len);
        let tuning = enough_to_tune(all - fitted);
        let opening = tokenizer.encode("", EncodeOptions::RAW_PROMPT).first().copied();
        let opening = opening.filter(|&id| tokenizer.bos() == Some(id));
        Ok(Self { text, opening, sequence_len, seed: options.seed, wanted, given, own, fitted, tuning })
    }

    /// Numbers that tell this text and its amount from any other. They are part of the format of saved work.
    pub(super) fn identity(&self) -> Vec<u32> {
        let mut identity = match &self.text {
            Some(text) => self.sample(self.wanted.min(text.len() / self.sequence_len)).concat(),
            None => vec![self.wanted as u32],
        };
        if self.given > 0 && self.own > 0 {
            identity.push(self.own as u32);
        }
        identity
    }

    /// The text's sequences and the model's `own`, shuffled so that each use gets some of every kind.
    pub(super) fn sequences(&self, own: Vec<Vec<u32>>) -> Vec<Vec<u32>> {
        let mut sequences = self.sample(self.given);
        sequences.extend(own);
        fastrand::Rng::with_seed(self.seed).shuffle(&mut sequences);
        sequences.truncate(self.fitted + self.tuning);
        sequences
    }

    /// Stretches from all over the text, none twice.
    fn sample(&self, count: usize) -> Vec<Vec<u32>> {
        let Some(text) = &self.text else { return Vec::new() };
        let mut random = fastrand::Rng::with_seed(self.seed);
        let stretch = |share: &[u32]| {
            let start = random.u64(..=(share.len() - self.sequence_len) as u64) as usize;
            self.opening.iter().chain(&share[start..]).take(self.sequence_len).copied().collect()
        };
        text.chunks_exact(text.len() / count).take(count).map(stretch).collect()
    }
}

fn check_amounts(options: &CalibrateOptions, fewest_tokens: usize) -> Result<()> {
    let tokens = options.tokens;
    let refusal = if !(fewest_tokens..=MOST_TOKENS).contains(&tokens) {
        format!("cannot calibrate this model on {tokens} tokens; ask for {fewest_tokens} to {MOST_TOKENS}")
    } else if let Some(tokens) = options.tuning_tokens.filter(|&tokens| tokens > MOST_TOKENS) {
        format!("cannot tune on {tokens} tokens; ask for 0 to {MOST_TOKENS}")
    } else if options.text.is_none() && !options.adds_own_text {
        "without the model's own text, there is none to calibrate on; give a text".to_owned()
    } else {
        return Ok(());
    };
    Err(Error::Calibration(refusal))
}

/// Tuning needs one sequence to learn from, and another to be judged by.
fn enough_to_tune(sequences: usize) -> usize {
    if sequences >= 2 { sequences } else { 0 }
}

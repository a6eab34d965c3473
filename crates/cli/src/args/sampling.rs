//! The flags that choose tokens.

use anyhow::Result;
use brisq::{SamplerKind, Sampling};

use super::values::{self, number, number_in};
use crate::text::Escapes;

#[derive(clap::Args)]
#[command(next_help_heading = "Sampling (the model's own settings replace these defaults)")]
pub(crate) struct SamplingArgs {
    /// What divides the logits; 0 always takes the likeliest token [default: 0.8]
    #[arg(long, visible_alias = "temperature", value_name = "X", value_parser = number)]
    temp: Option<f32>,
    /// Keep this many of the likeliest tokens; 0 keeps all [default: 40]
    #[arg(long, value_name = "N", value_parser = |text: &str| values::limit(text).map(Option::unwrap_or_default))]
    top_k: Option<usize>,
    /// Keep the likeliest tokens up to this total probability [default: 0.95]
    #[arg(long, value_name = "X", value_parser = number_in(0.0..=1.0))]
    top_p: Option<f32>,
    /// Keep tokens with this share of the likeliest one's probability [default: 0.05]
    #[arg(long, value_name = "X", value_parser = number_in(0.0..=1.0))]
    min_p: Option<f32>,
    /// Above 1, makes recent tokens less likely [default: 1]
    #[arg(long, value_name = "X", value_parser = number_in(f32::MIN_POSITIVE..=f32::MAX))]
    repeat_penalty: Option<f32>,
    /// Taken once from the logit of each recent token [default: 0]
    #[arg(long, value_name = "X", value_parser = number)]
    presence_penalty: Option<f32>,
    /// Taken from a token's logit for each recent occurrence [default: 0]
    #[arg(long, value_name = "X", value_parser = number)]
    frequency_penalty: Option<f32>,
    /// How many tokens count as recent; -1 means all [default: 64]
    #[arg(long, value_name = "N", value_parser = last_n)]
    repeat_last_n: Option<usize>,
    /// Keep the most typical tokens up to this total probability [default: 1]
    #[arg(long, visible_alias = "typical-p", value_name = "X", value_parser = number_in(0.0..=1.0))]
    typical: Option<f32>,
    /// Keep logits within this many standard deviations of the highest; -1 keeps all [default: -1]
    #[arg(long, visible_alias = "top-n-sigma", value_name = "X", value_parser = number)]
    top_nsigma: Option<f32>,
    /// The chance that XTC drops the top choices for a token [default: 0]
    #[arg(long, value_name = "X", value_parser = number_in(0.0..=1.0))]
    xtc_probability: Option<f32>,
    /// The probability from which a token is a top choice [default: 0.1]
    #[arg(long, value_name = "X", value_parser = number_in(0.0..=1.0))]
    xtc_threshold: Option<f32>,
    /// DRY's penalty on a token that would lengthen a repeat; 0 is off [default: 0]
    #[arg(long, value_name = "X", value_parser = number)]
    dry_multiplier: Option<f32>,
    /// The factor by which that penalty grows with each token of the repeat [default: 1.75]
    #[arg(long, value_name = "X", value_parser = number)]
    dry_base: Option<f32>,
    /// The most tokens that may repeat without that penalty [default: 2]
    #[arg(long, value_name = "N", value_parser = values::count)]
    dry_allowed_length: Option<usize>,
    /// How many of the last tokens DRY searches; -1 means all [default: 64]
    #[arg(long, value_name = "N", value_parser = last_n)]
    dry_penalty_last_n: Option<usize>,
    /// A text across which DRY sees no repeat, or `none`; may be repeated [default: \n : " *]
    #[arg(long, value_name = "TEXT")]
    dry_sequence_breaker: Vec<String>,
    /// The samplers to run, in order [default: penalties;dry;top_n_sigma;top_k;typ_p;top_p;min_p;xtc;temperature]
    #[arg(long, value_name = "NAMES", value_parser = sampler_names, overrides_with = "sampler_seq")]
    samplers: Option<Order>,
    /// The same, with a letter for each [default: edskypmxt]
    #[arg(long, visible_alias = "sampling-seq", value_name = "LETTERS", value_parser = SamplerKind::from_letters)]
    sampler_seq: Option<Order>,
    /// Makes the reply repeatable; -1 takes a random seed
    #[arg(short, long, value_name = "N", value_parser = seed)]
    seed: Option<Seed>,
    /// Adds to a token's logit, as in 15043+1 or 2-inf; may be repeated
    #[arg(short, long, value_name = "TOKEN±BIAS", value_parser = bias)]
    logit_bias: Vec<(u32, f32)>,
    /// Never end the reply before -n or the context does
    #[arg(long)]
    ignore_eos: bool,
}

type Seed = Option<u64>;
/// clap would take a plain `Vec` for a flag that may be repeated.
type Order = Vec<SamplerKind>;

fn last_n(text: &str) -> Result<usize, String> {
    Ok(values::limit(text)?.unwrap_or(usize::MAX))
}

fn sampler_names(text: &str) -> brisq::Result<Order> {
    SamplerKind::from_names(text.split(';').filter(|name| !name.is_empty()))
}

fn seed(text: &str) -> Result<Seed, &'static str> {
    // llama.cpp prints -1 as the second of these.
    if matches!(text, "-1" | "4294967295") {
        return Ok(None);
    }
    text.parse().map(Some).map_err(|_| "it must be a whole number from 0 up, or -1")
}

fn bias(text: &str) -> Result<(u32, f32), &'static str> {
    let parse = || {
        let (token, bias) = text.split_at(text.find(['+', '-'])?);
        Some((token.parse().ok()?, bias.parse().ok().filter(|&bias| bias < f32::INFINITY)?))
    };
    parse().ok_or("write a token's id and a signed number, such as 15043+1")
}

impl SamplingArgs {
    pub(crate) fn sampling(&self, escapes: &Escapes) -> Result<Sampling> {
        let mut sampling = Sampling::default();
        sampling.temperature = self.temp.map(|temperature| temperature.max(0.0));
        sampling.top_k = self.top_k;
        sampling.top_p = self.top_p;
        sampling.min_p = self.min_p;
        sampling.repeat_penalty = self.repeat_penalty;
        sampling.presence_penalty = self.presence_penalty;
        sampling.frequency_penalty = self.frequency_penalty;
        sampling.repeat_last_n = self.repeat_last_n;
        sampling.typical_p = self.typical;
        sampling.top_n_sigma = self.top_nsigma;
        sampling.xtc_probability = self.xtc_probability;
        sampling.xtc_threshold = self.xtc_threshold;
        sampling.dry_multiplier = self.dry_multiplier;
        // As in llama.cpp, a base below 1 asks for the default.
        sampling.dry_base = self.dry_base.filter(|&base| base >= 1.0);
        sampling.dry_allowed_length = self.dry_allowed_length;
        sampling.dry_penalty_last_n = self.dry_penalty_last_n;
        if !self.dry_sequence_breaker.is_empty() {
            let after_none = self.dry_sequence_breaker.rsplit(|text| text == "none").next().unwrap_or_default();
            sampling.dry_sequence_breakers = Some(escapes.in_arguments(after_none)?);
        }
        sampling.samplers = self.samplers.as_ref().or(self.sampler_seq.as_ref()).cloned();
        sampling.seed = self.seed.flatten();
        sampling.logit_bias.clone_from(&self.logit_bias);
        sampling.ignore_eos = self.ignore_eos;
        Ok(sampling)
    }
}

//! The flags that choose tokens.

use brisq::Sampling;

use super::values::{self, number, number_in};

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
    #[arg(long, value_name = "N", value_parser = |text: &str| values::limit(text).map(|n| n.unwrap_or(usize::MAX)))]
    repeat_last_n: Option<usize>,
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
    pub(crate) fn sampling(&self) -> Sampling {
        let mut sampling = Sampling::default();
        sampling.temperature = self.temp.map(|temperature| temperature.max(0.0));
        sampling.top_k = self.top_k;
        sampling.top_p = self.top_p;
        sampling.min_p = self.min_p;
        sampling.repeat_penalty = self.repeat_penalty;
        sampling.presence_penalty = self.presence_penalty;
        sampling.frequency_penalty = self.frequency_penalty;
        sampling.repeat_last_n = self.repeat_last_n;
        sampling.seed = self.seed.flatten();
        sampling.logit_bias.clone_from(&self.logit_bias);
        sampling.ignore_eos = self.ignore_eos;
        sampling
    }
}

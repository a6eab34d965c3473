//! The sampling options, and their defaults.

use brisq_formats::Metadata;

use crate::error::ensure;
use crate::{Error, Result};

/// How the next token is chosen. An option that is left out takes the model's own value (`general.sampling.*`), or
/// else the default named here.
///
/// Meanings, defaults and order are llama.cpp's: bias, penalties, top-k, top-p, min-p, and then temperature.
#[derive(Clone, Debug, Default, PartialEq)]
#[non_exhaustive]
pub struct Sampling {
    /// What divides the logits. Zero always takes the likeliest token. Default 0.8.
    pub temperature: Option<f32>,
    /// Keeps this many of the likeliest tokens; zero keeps all. Default 40.
    pub top_k: Option<usize>,
    /// Keeps the fewest likeliest tokens whose probabilities reach this sum; one keeps all. Default 0.95.
    pub top_p: Option<f32>,
    /// Keeps the tokens with at least this share of the likeliest one's probability. Default 0.05.
    pub min_p: Option<f32>,
    /// Divides the positive logits of recent tokens, and multiplies their negative ones. Default 1.
    pub repeat_penalty: Option<f32>,
    /// Is taken once from the logit of each recent token. Default 0.
    pub presence_penalty: Option<f32>,
    /// Is taken from a token's logit for each recent occurrence. Default 0.
    pub frequency_penalty: Option<f32>,
    /// How many tokens of the prompt and the reply count as recent; `usize::MAX` means all. Default 64.
    pub repeat_last_n: Option<usize>,
    /// Makes the choices repeatable. By default each request gets a random seed.
    pub seed: Option<u64>,
    /// Tokens, each with a number to add to its logit. Minus infinity bans the token.
    pub logit_bias: Vec<(u32, f32)>,
    /// Bans the tokens that end a reply.
    pub ignore_eos: bool,
}

/// The numbers of [`Sampling`], with none left out.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Settings {
    pub(super) temperature: f32,
    pub(super) top_k: usize,
    pub(super) top_p: f32,
    pub(super) min_p: f32,
    pub(super) repeat_penalty: f32,
    pub(super) presence_penalty: f32,
    pub(super) frequency_penalty: f32,
    pub(super) repeat_last_n: usize,
}

impl Settings {
    pub(super) const DEFAULT: Self = Self {
        temperature: 0.8,
        top_k: 40,
        top_p: 0.95,
        min_p: 0.05,
        repeat_penalty: 1.0,
        presence_penalty: 0.0,
        frequency_penalty: 0.0,
        repeat_last_n: 64,
    };

    /// What the model recommends. Advice that makes no sense is no reason to refuse the model.
    pub(crate) fn of_model(metadata: &Metadata) -> Self {
        let read = || -> brisq_formats::Result<Sampling> {
            let number = |name: &str| metadata.get::<f32>(&format!("general.sampling.{name}"));
            // A negative count stands for no limit.
            let count = |name: &str| -> brisq_formats::Result<_> {
                let count = metadata.get::<i64>(&format!("general.sampling.{name}"))?;
                Ok(count.map(|count| usize::try_from(count).unwrap_or(usize::MAX)))
            };
            Ok(Sampling {
                temperature: number("temp")?,
                top_k: count("top_k")?,
                top_p: number("top_p")?,
                min_p: number("min_p")?,
                repeat_penalty: number("penalty_repeat")?,
                repeat_last_n: count("penalty_last_n")?,
                ..Sampling::default()
            })
        };
        read().map_err(Error::model).and_then(|advice| Self::DEFAULT.with(&advice)).unwrap_or_else(|error| {
            log::warn!("the model's sampling settings are ignored: {error}");
            Self::DEFAULT
        })
    }

    /// These settings, overridden by the options that are given.
    pub(super) fn with(self, options: &Sampling) -> Result<Self> {
        let number = |name: &str, given: Option<f32>, default: f32, valid: fn(f32) -> bool, rule: &str| {
            let value = given.unwrap_or(default);
            ensure!(value.is_finite() && valid(value), "{name} must be {rule}, not {value}");
            Ok(value)
        };
        let share = |name, given, default| number(name, given, default, |p| (0.0..=1.0).contains(&p), "from 0 to 1");
        let any = |name, given, default| number(name, given, default, |_| true, "a finite number");
        let (temperature, repeat) = (options.temperature, options.repeat_penalty);
        Ok(Self {
            temperature: number("the temperature", temperature, self.temperature, |t| t >= 0.0, "0 or more")?,
            top_k: options.top_k.unwrap_or(self.top_k),
            top_p: share("top-p", options.top_p, self.top_p)?,
            min_p: share("min-p", options.min_p, self.min_p)?,
            repeat_penalty: number("the repeat penalty", repeat, self.repeat_penalty, |p| p > 0.0, "above 0")?,
            presence_penalty: any("the presence penalty", options.presence_penalty, self.presence_penalty)?,
            frequency_penalty: any("the frequency penalty", options.frequency_penalty, self.frequency_penalty)?,
            repeat_last_n: options.repeat_last_n.unwrap_or(self.repeat_last_n),
        })
    }

    /// `options`, with these settings for what they leave out.
    pub(crate) fn complete(self, options: &Sampling) -> Result<Sampling> {
        let settings = self.with(options)?;
        Ok(Sampling {
            temperature: Some(settings.temperature),
            top_k: Some(settings.top_k),
            top_p: Some(settings.top_p),
            min_p: Some(settings.min_p),
            repeat_penalty: Some(settings.repeat_penalty),
            presence_penalty: Some(settings.presence_penalty),
            frequency_penalty: Some(settings.frequency_penalty),
            repeat_last_n: Some(settings.repeat_last_n),
            ..options.clone()
        })
    }

    pub(super) fn penalizes(&self) -> bool {
        self.repeat_penalty != 1.0 || self.presence_penalty != 0.0 || self.frequency_penalty != 0.0
    }
}

//! How far a model's predictions are from its base's. The labels are llama-perplexity's, which scripts look for.

use anyhow::Result;

use super::logits_file::{DEPTH, Expectation};
use crate::commands::chunks::{self, Mean, Prediction};
use crate::console;

const HEADING: &str = "chunk             PPL               ln(PPL(Q)/PPL(base))          \
                       KL Divergence              Δp RMS            Same top p";

#[derive(Default)]
pub(super) struct Divergence {
    chunks: usize,
    surprise: Mean,
    base_surprise: Mean,
    extra_surprise: Mean,
    divergence: Spread,
    /// Of the probability of the token that followed, in percent.
    change: Spread,
    change_squared: Mean,
    /// 100 where the likeliest tokens agree, and otherwise 0.
    same_top: Mean,
}

#[derive(Default)]
struct Spread {
    mean: Mean,
    values: Vec<f32>,
}

impl Spread {
    fn add(&mut self, value: f64) {
        self.mean.add(value);
        self.values.push(value as f32);
    }

    /// The values at the `percents`, each with its label, from the greatest down.
    fn percentiles(&mut self, percents: &[f64]) -> Vec<(String, f32)> {
        self.values.sort_by(f32::total_cmp);
        let last = self.values.len() - 1;
        let at = |percent: f64| {
            let place = percent / 100.0 * last as f64;
            let below = self.values[place as usize];
            let above = self.values[last.min(place as usize + 1)];
            let label = match percent {
                100.0 => "Maximum".into(),
                50.0 => "Median".into(),
                0.0 => "Minimum".into(),
                _ => format!("{percent:4.1}%"),
            };
            (label, below + (above - below) * place.fract() as f32)
        };
        let upper = percents.iter().map(|percent| 100.0 - percent);
        upper.chain([50.0]).chain(percents.iter().rev().copied()).map(at).collect()
    }
}

impl Divergence {
    pub(super) fn add(&mut self, prediction: &Prediction<'_>, base: &Expectation, next: u32) {
        let mut divergence = 0.0;
        let mut base_highest = f32::NEG_INFINITY;
        let mut at_base_top = 0.0;
        for (expected, &logit) in base.log_probabilities().zip(prediction.logits) {
            if expected > -DEPTH {
                divergence += f64::from(expected.exp()) * (f64::from(expected - logit) + prediction.normalizer);
            }
            if expected > base_highest {
                base_highest = expected;
                at_base_top = logit;
            }
        }
        let surprise = prediction.surprise(next);
        let change = 100.0 * ((-surprise).exp() - (-base.surprise).exp());
        self.surprise.add(surprise);
        self.base_surprise.add(base.surprise);
        self.extra_surprise.add(surprise - base.surprise);
        self.divergence.add(divergence);
        self.change.add(change);
        self.change_squared.add(change * change);
        self.same_top.add(if at_base_top == prediction.highest { 100.0 } else { 0.0 });
    }

    /// Prints a row, after one more chunk.
    pub(super) fn print_so_far(&mut self) -> Result<()> {
        if self.chunks == 0 {
            console::print_line(HEADING)?;
        }
        self.chunks += 1;
        console::print_line(format_args!(
            "{:4}    {}    {}    {}    {} %    {} %",
            self.chunks,
            figure(self.surprise.exp(), 9, 4),
            figure(self.extra_surprise.get(), 10, 5),
            figure(self.divergence.mean.get(), 10, 5),
            figure(self.change_rms(), 6, 3),
            figure(self.same_top.get(), 6, 3),
        ))
    }

    pub(super) fn print_final(mut self) -> Result<()> {
        let own = self.surprise.exp();
        let base = self.base_surprise.exp();
        let [a, b, apart] = [&self.surprise, &self.base_surprise, &self.extra_surprise].map(|mean| mean.get().1);
        let correlation = (a * a + b * b - apart * apart) / (2.0 * a * b).max(f64::MIN_POSITIVE);
        let gap_variance = own.1 * own.1 + base.1 * base.1 - 2.0 * correlation * own.1 * base.1;
        let fine = |label: &str, value| format!("Mean {label:25}: {}", figure(value, 10, 6));
        let mut lines = vec![
            "\n====== Perplexity statistics ======".into(),
            fine("PPL(Q)", own),
            fine("PPL(base)", base),
            format!("Cor(ln(PPL(Q)), ln(PPL(base))): {:6.2}%", 100.0 * correlation),
            fine("ln(PPL(Q)/PPL(base))", self.extra_surprise.get()),
            fine("PPL(Q)/PPL(base)", self.extra_surprise.exp()),
            fine("PPL(Q)-PPL(base)", (own.0 - base.0, gap_variance.max(0.0).sqrt())),
            "\n====== KL divergence statistics ======".into(),
            format!("Mean    KLD: {}", figure(self.divergence.mean.get(), 10, 6)),
        ];
        let divergences = self.divergence.percentiles(&[0.0, 0.1, 1.0, 5.0, 10.0]);
        lines.extend(divergences.iter().map(|(label, value)| format!("{label:7} KLD: {value:10.6}")));
        lines.push("\n====== Token probability statistics ======".into());
        lines.push(format!("Mean    Δp: {} %", figure(self.change.mean.get(), 5, 3)));
        let changes = self.change.percentiles(&[0.0, 0.1, 1.0, 5.0, 10.0, 25.0]);
        lines.extend(changes.iter().map(|(label, value)| format!("{label:7} Δp: {value:6.3}%")));
        lines.push(format!("RMS Δp    : {} %", figure(self.change_rms(), 5, 3)));
        lines.push(format!("Same top p: {} %", figure(self.same_top.get(), 5, 3)));
        console::print_line(lines.join("\n"))?;
        chunks::print_final(&self.surprise)
    }

    fn change_rms(&self) -> (f64, f64) {
        let (square, error) = self.change_squared.get();
        (square.sqrt(), error / (2.0 * square.sqrt()).max(f64::MIN_POSITIVE))
    }
}

fn figure((value, error): (f64, f64), width: usize, digits: usize) -> String {
    format!("{value:width$.digits$} ± {error:width$.digits$}")
}

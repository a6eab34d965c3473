//! llama-bench's method: random tokens, no sampling, and logits only where generation needs them.

use std::fmt;
use std::time::{Duration, Instant};

use anyhow::Result;
use brisq::{Evaluator, Input, Model};

use super::meters::{self, EnergyMeter};

/// The tokens that each sequence holds beforehand, then reads at once, and then takes one by one.
#[derive(Clone, Copy)]
pub(super) struct Test {
    pub(super) depth: usize,
    pub(super) prompt: usize,
    pub(super) generated: usize,
}

impl Test {
    pub(super) fn context(&self) -> usize {
        self.depth.saturating_add(self.prompt).saturating_add(self.generated)
    }
}

impl fmt::Display for Test {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match (self.prompt, self.generated) {
            (prompt, 0) => write!(f, "pp{prompt}"),
            (0, generated) => write!(f, "tg{generated}"),
            (prompt, generated) => write!(f, "pp{prompt}+tg{generated}"),
        }?;
        if self.depth > 0 { write!(f, " @ d{}", self.depth) } else { Ok(()) }
    }
}

pub(super) struct Measurement {
    /// The tokens of one repetition, over all sequences.
    pub(super) tokens: usize,
    pub(super) times: Vec<Duration>,
    /// Over all repetitions.
    pub(super) joules: Option<f64>,
    pub(super) peak_memory: Option<u64>,
}

pub(super) struct Runner<'m> {
    evaluator: Evaluator<'m>,
    sequences: usize,
    /// The length of each sequence at the end of the test at hand.
    total_len: usize,
    vocab_size: u64,
    bos: Option<u32>,
    random: u64,
    energy: Option<EnergyMeter>,
}

impl<'m> Runner<'m> {
    pub(super) fn new(model: &'m mut Model, sequences: usize) -> Result<Self> {
        let vocab_size = model.vocab_size() as u64;
        let bos = model.tokenizer().bos();
        Ok(Self {
            evaluator: model.evaluator()?,
            sequences,
            total_len: 0,
            vocab_size,
            bos,
            random: 1,
            energy: EnergyMeter::find(),
        })
    }

    pub(super) fn measure(&mut self, test: &Test, repetitions: usize, warm_up: bool) -> Result<Measurement> {
        self.total_len = test.context();
        if warm_up {
            self.go_to_depth(test.depth)?;
            self.run(test.prompt, test.generated.min(1))?;
        }
        let mut times = Vec::new();
        let mut joules = Some(0.0);
        for _ in 0..repetitions {
            self.go_to_depth(test.depth)?;
            let reading = self.energy.as_ref().and_then(EnergyMeter::read);
            let start = Instant::now();
            self.run(test.prompt, test.generated)?;
            times.push(start.elapsed());
            joules = joules.and_then(|sum| Some(sum + self.energy.as_ref()?.joules_since(&reading?)?));
        }
        let tokens = self.sequences * (test.prompt + test.generated);
        Ok(Measurement { tokens, times, joules, peak_memory: meters::peak_memory() })
    }

    /// Keeps what earlier runs left, so that only a new depth costs time.
    fn go_to_depth(&mut self, depth: usize) -> Result<()> {
        (0..self.sequences).try_for_each(|sequence| self.evaluator.truncate(sequence, depth))?;
        self.append(depth - self.evaluator.len(0)?)
    }

    fn run(&mut self, prompt: usize, generated: usize) -> Result<()> {
        self.append(prompt)?;
        (0..generated).try_for_each(|_| self.append(1))
    }

    /// Gives each sequence this many tokens, and computes the logits after the last.
    fn append(&mut self, count: usize) -> Result<()> {
        if count == 0 {
            return Ok(());
        }
        let mut tokens: Vec<u32> = (0..count * self.sequences).map(|_| self.random_token()).collect();
        if let (Some(bos), 0) = (self.bos, self.evaluator.len(0)?) {
            for first in tokens.iter_mut().step_by(count) {
                *first = bos;
            }
        }
        let input = |(sequence, tokens)| Input::new(sequence, tokens).with_last_logits().with_total_len(self.total_len);
        let inputs: Vec<Input<'_>> = tokens.chunks(count).enumerate().map(input).collect();
        Ok(self.evaluator.evaluate(&inputs, |_, _, _| {})?)
    }

    /// Knuth's linear congruential generator: varied enough to reach every expert.
    fn random_token(&mut self) -> u32 {
        self.random = self.random.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1_442_695_040_888_963_407);
        ((self.random >> 33) % self.vocab_size) as u32
    }
}

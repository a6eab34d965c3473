//! A compiled model with its memory: tokens of any sequences go in, and logits come out.

mod inputs;
mod long_rope;
mod states;

use std::ops::Range;

use brisq_formats::MappedFiles;
use brisq_models::{ModelGraph, Tap};

pub(crate) use self::states::Text;
use crate::cache::{Cache, SequenceId};
use crate::error::ensure;
use crate::placement::Pipeline;
use crate::vision::Tiles;
use crate::{Error, ErrorKind, Input, Reading, Result};

/// The sizes that a model is compiled for.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Limits {
    /// The tokens of one sequence, and of all together.
    pub(crate) context: usize,
    pub(crate) sequences: usize,
    /// The tokens in a run.
    pub(crate) batch: usize,
    /// The tokens in a run that get logits.
    pub(crate) outputs: usize,
}

pub(crate) struct Network {
    pub(crate) cache: Cache,
    pub(crate) limits: Limits,
    pub(crate) vocab_size: usize,
    model: ModelGraph,
    program: Pipeline,
    batch: Batch,
}

/// The next run.
#[derive(Default)]
struct Batch {
    tokens: Vec<u32>,
    /// The places in `tokens` that get logits.
    outputs: Vec<u32>,
    parts: Vec<Part>,
}

/// Consecutive tokens of one sequence.
struct Part {
    sequence: SequenceId,
    positions: Range<usize>,
    tiles: Tiles,
}

impl Network {
    pub(crate) fn new(model: ModelGraph, program: Pipeline, cache: Cache, limits: Limits) -> Self {
        Self { cache, limits, vocab_size: model.description.vocabulary, model, program, batch: Batch::default() }
    }

    /// The files that its runs read weights from.
    pub(crate) fn files(&self) -> &MappedFiles {
        self.program.files()
    }

    /// Adds a sequence's next tokens to the batch, and asks for the logits of some. Their pages must be reserved.
    pub(crate) fn add(&mut self, sequence: SequenceId, tokens: impl Iterator<Item = u32>, logits: Range<usize>) {
        let (row, position) = (self.batch.tokens.len(), self.cache.len(sequence));
        self.batch.tokens.extend(tokens);
        self.batch.outputs.extend(logits.map(|index| (row + index) as u32));
        let positions = position..position + self.batch.tokens.len() - row;
        self.batch.parts.push(Part { sequence, positions, tiles: Tiles::default() });
    }

    /// Tells where the sequence that was added last has images. Those in this batch must be encoded.
    pub(crate) fn show(&mut self, tiles: &Tiles) {
        self.batch.parts.last_mut().into_iter().for_each(|part| part.tiles = tiles.clone());
    }

    /// Runs the batch and empties it. The caller then commits to the cache the tokens that it wants to keep.
    pub(crate) fn run(&mut self) -> Result<()> {
        if self.batch.tokens.is_empty() {
            return Ok(());
        }
        let outcome = self.write_inputs().map_err(Error::from).and_then(|()| self.program.run());
        self.batch.clear();
        outcome
    }

    /// A row of the last run's logits or states, in the order in which they were asked for.
    pub(crate) fn logits(&self, row: usize) -> Result<&[f32]> {
        let len = self.model.graph.ty(self.model.logits).cols;
        Ok(&self.program.output(self.model.logits)?[row * len..][..len])
    }

    /// Appends inputs of any length to their sequences, which they name by their place in `sequences`.
    pub(crate) fn evaluate(
        &mut self,
        sequences: &[SequenceId],
        inputs: &[Input<'_>],
        visit: &mut dyn FnMut(usize, usize, &[f32]),
    ) -> Result<()> {
        self.observe(sequences, inputs, visit, &mut |_| {})
    }

    /// The same, and `read` gets the probed values of each run.
    pub(crate) fn observe(
        &mut self,
        sequences: &[SequenceId],
        inputs: &[Input<'_>],
        visit: &mut dyn FnMut(usize, usize, &[f32]),
        read: &mut dyn FnMut(Reading<'_>),
    ) -> Result<()> {
        for input in inputs {
            self.choose_factors(sequences[input.sequence], input)?;
        }
        let mut left = inputs.to_vec();
        let mut taken = Vec::new();
        while left.iter().any(|input| !input.tokens.is_empty()) {
            for input in left.iter_mut().filter(|input| !input.tokens.is_empty()) {
                let room =
                    (self.limits.batch - self.batch.tokens.len(), self.limits.outputs - self.batch.outputs.len());
                let (part, sequence) = (input.take(room.0, room.1), sequences[input.sequence]);
                if part.tokens.is_empty() {
                    break;
                }
                self.reserve(sequence, part.tokens.len()).inspect_err(|_| self.batch.clear())?;
                self.add(sequence, part.tokens.iter().copied(), part.logits.clone());
                taken.push(part);
            }
            self.run()?;
            for Tap { name, value, width, experts, .. } in &self.model.taps {
                let experts =
                    experts.map(|(count, ids)| self.program.output(ids).map(|ids| (count, ids))).transpose()?;
                read(Reading { name, width: *width, values: self.program.output(*value)?, experts });
            }
            let mut rows = 0..;
            for Input { sequence, tokens, logits, .. } in taken.drain(..) {
                let start = self.cache.len(sequences[sequence]);
                self.cache.commit(sequences[sequence], tokens);
                self.cache.slide(sequences[sequence]);
                for (index, row) in logits.zip(&mut rows) {
                    visit(sequence, start + index, self.logits(row)?);
                }
            }
        }
        Ok(())
    }

    fn reserve(&mut self, sequence: SequenceId, count: usize) -> Result<()> {
        if self.cache.reserve(sequence, count)? {
            return Ok(());
        }
        let message = format!("the sequences outgrow the context of {} tokens that they share", self.limits.context);
        Err(Error::new(ErrorKind::ContextExceeded, message + "; raise it"))
    }
}

impl Batch {
    fn clear(&mut self) {
        self.tokens.clear();
        self.outputs.clear();
        self.parts.clear();
    }
}

pub(crate) fn check_tokens(tokens: &[u32], vocab_size: usize) -> Result<()> {
    let highest = tokens.iter().max().map_or(0, |&token| token as usize);
    ensure!(highest < vocab_size, "there is no token {highest}: the model has {vocab_size}");
    Ok(())
}

//! Putting a device through a script.

use std::collections::BTreeMap;

use tensor_ir::{Device, Dim, Error, ErrorKind, Graph, Program, Result, Tensor, Usage, Value};

use crate::script::{Run, Script, Step};

/// The words of each output of a run.
pub(crate) type Outputs = BTreeMap<Value, Vec<u32>>;

/// How a run's tokens are handed to the device.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Batching {
    Whole,
    /// In order, this many at a time.
    Chunks(usize),
    /// All at once, but grouped by sequence, the last sequence first.
    Reordered,
    /// One sequence at a time.
    Sequences,
}

impl Batching {
    /// The indices of the tokens in each batch.
    fn batches(self, sequences: &[usize]) -> Vec<Vec<usize>> {
        let mut order: Vec<usize> = (0..sequences.len()).collect();
        if matches!(self, Self::Reordered | Self::Sequences) {
            order.sort_by_key(|&token| std::cmp::Reverse(sequences[token]));
        }
        match self {
            Self::Whole | Self::Reordered => vec![order],
            Self::Chunks(size) => order.chunks(size).map(<[_]>::to_vec).collect(),
            Self::Sequences => order.chunk_by(|&a, &b| sequences[a] == sequences[b]).map(<[_]>::to_vec).collect(),
        }
    }
}

/// Gives the outputs of each [`Step::Run`]. `graph` is the script's, perhaps with more outputs.
pub(crate) fn play(script: &Script, graph: &Graph, device: &Device, batching: Batching) -> Result<Vec<Outputs>> {
    let (values, specs): (Vec<_>, Vec<_>) = graph.tensors().unzip();
    let make = |(value, spec)| match script.weights.get(value) {
        Some(bytes) => device.upload(spec, bytes.clone()),
        None => device.allocate(spec),
    };
    let tensors: Vec<Tensor> = values.iter().zip(&specs).map(make).collect::<Result<_>>()?;
    let mut player = Player { script, graph, program: device.compile(graph, &tensors)? };
    let mut results = Vec::new();
    for step in &script.steps {
        match *step {
            Step::Run(ref run) => results.push(player.run(run, batching)?),
            Step::Refuse(ref run) => {
                expect_refusal(player.run(run, Batching::Whole))?;
                for state in tensors.iter().filter(|tensor| tensor.spec().usage() == Usage::State) {
                    (0..state.spec().ty().rows.bound()).try_for_each(|row| write_row(state, row, None))?;
                }
            }
            Step::WriteRow { state, row, source } => {
                write_row(&tensors[values.partition_point(|&value| value < state)], row, source)?;
            }
            Step::Recompile => player.program = device.compile(graph, &tensors)?,
        }
    }
    Ok(results)
}

fn expect_refusal(result: Result<Outputs>) -> Result<()> {
    match result {
        Err(error) if error.kind() == ErrorKind::Invalid => Ok(()),
        Err(error) => Err(Error::new(error.kind(), format!("a bad id should be an invalid input, but: {error}"))),
        Ok(_) => Err(Error::new(ErrorKind::Failed, "a run with a bad id succeeded")),
    }
}

fn write_row(state: &Tensor, row: usize, source: Option<usize>) -> Result<()> {
    let mut bytes = vec![0; state.spec().ty().row_bytes()];
    if let Some(source) = source {
        state.read_row(source, &mut bytes)?;
    }
    state.write_row(row, &bytes)
}

struct Player<'a> {
    script: &'a Script,
    graph: &'a Graph,
    program: Program,
}

impl Player<'_> {
    fn run(&mut self, run: &Run, batching: Batching) -> Result<Outputs> {
        let mut outputs: Outputs = self.graph.outputs().iter().map(|&value| (value, Vec::new())).collect();
        for batch in batching.batches(&run.sequences) {
            self.fill(run, &batch)?;
            self.program.run()?;
            for (&value, words) in &mut outputs {
                let (rows, cols) = (self.program.output::<u32>(value)?, self.graph.ty(value).cols);
                if self.is_per_token(value) {
                    words.resize(run.sequences.len() * cols, 0);
                    for (&token, row) in batch.iter().zip(rows.chunks(cols)) {
                        words[token * cols..][..cols].copy_from_slice(row);
                    }
                } else {
                    *words = rows.to_vec();
                }
            }
        }
        Ok(outputs)
    }

    fn fill(&mut self, run: &Run, batch: &[usize]) -> Result<()> {
        for (&input, words) in &run.inputs {
            let ty = self.graph.ty(input);
            let words = if self.is_per_token(input) {
                batch.iter().flat_map(|&token| &words[token * ty.cols..][..ty.cols]).copied().collect()
            } else {
                words.clone()
            };
            if let Dim::Symbol(symbol) = ty.rows {
                self.program.set(symbol, words.len() / ty.cols)?;
            }
            self.program.input(input)?.copy_from_slice(&words);
        }
        Ok(())
    }

    fn is_per_token(&self, value: Value) -> bool {
        self.graph.ty(value).rows == Dim::Symbol(self.script.tokens)
    }
}

//! A case as data: a graph, its weights, and the steps that every device is put through.

use std::collections::BTreeMap;

use bytemuck::Pod;
use tensor_ir::{Bytes, DType, Graph, Op, Result, Symbol, Value};

use crate::random::Random;
use crate::weights;

/// The most tokens in a run.
pub(crate) const MAX_TOKENS: usize = 259;

/// Makes one token's row of an input.
type RowMaker = Box<dyn FnMut(&mut Random) -> Vec<u32>>;

pub(crate) struct Script {
    pub(crate) random: Random,
    pub(crate) graph: Graph,
    pub(crate) tokens: Symbol,
    pub(crate) weights: BTreeMap<Value, Bytes>,
    /// For outputs at the end of a chain of ops, the error allowed, as a share of the largest value in the row.
    pub(crate) chain_bounds: BTreeMap<Value, f32>,
    pub(crate) steps: Vec<Step>,
    /// Whether a token's results depend on later tokens of its run, which then can't be cut up.
    pub(crate) looks_ahead: bool,
    row_makers: Vec<(Value, RowMaker)>,
}

pub(crate) enum Step {
    Run(Run),
    /// A run that must fail as invalid. All states are zeroed after it.
    Refuse(Run),
    /// Overwrites a row of a state with another row of it, or with zeros.
    WriteRow {
        state: Value,
        row: usize,
        source: Option<usize>,
    },
    /// Compiles the graph again, with the same tensors.
    Recompile,
}

pub(crate) struct Run {
    /// Each token's sequence. Tokens of different sequences don't affect each other.
    pub(crate) sequences: Vec<usize>,
    pub(crate) inputs: BTreeMap<Value, Vec<u32>>,
}

impl Run {
    pub(crate) fn with<T: Pod>(mut self, input: Value, values: &[T]) -> Self {
        self.inputs.insert(input, bytemuck::cast_slice(values).to_vec());
        self
    }
}

impl Script {
    pub(crate) fn new(name: &str) -> Result<Self> {
        let mut graph = Graph::new();
        Ok(Self {
            random: Random::named(name),
            tokens: graph.symbol(MAX_TOKENS)?,
            graph,
            weights: BTreeMap::new(),
            chain_bounds: BTreeMap::new(),
            steps: Vec::new(),
            looks_ahead: false,
            row_makers: Vec::new(),
        })
    }

    /// An input with a row for each token, which `row` makes.
    pub(crate) fn input<T: Pod>(
        &mut self,
        dtype: DType,
        cols: usize,
        mut row: impl FnMut(&mut Random) -> Vec<T> + 'static,
    ) -> Result<Value> {
        let input = self.graph.input(dtype, self.tokens, cols)?;
        self.row_makers.push((input, Box::new(move |random| bytemuck::cast_slice(&row(random)).to_vec())));
        Ok(input)
    }

    /// An input of numbers within `±magnitude`.
    pub(crate) fn floats(&mut self, cols: usize, magnitude: f32) -> Result<Value> {
        self.input(DType::F32, cols, move |random| random.floats(cols, -magnitude, magnitude))
    }

    /// An input of ids below `count`, often the first or the last.
    pub(crate) fn ids(&mut self, cols: usize, count: usize) -> Result<Value> {
        let id = move |random: &mut Random| random.below(count + 4).saturating_sub(2).min(count - 1) as u32;
        self.input(DType::I32, cols, move |random| (0..cols).map(|_| id(random)).collect())
    }

    /// A weight of any type, with [arbitrary](weights::arbitrary) values.
    pub(crate) fn weight(&mut self, dtype: DType, rows: usize, cols: usize) -> Result<Value> {
        let bytes = weights::arbitrary(&mut self.random, dtype, rows, cols)?;
        self.weight_of(dtype, rows, cols, &bytes)
    }

    /// A matrix that keeps its input's magnitude, as a trained one does. Its type must have an encoder.
    pub(crate) fn projection(&mut self, dtype: DType, rows: usize, cols: usize) -> Result<Value> {
        let magnitude = (3.0 / cols as f32).sqrt();
        let bytes = weights::rounded(dtype, &self.random.floats(rows * cols, -magnitude, magnitude))?;
        self.weight_of(dtype, rows, cols, &bytes)
    }

    /// An F32 weight with these values.
    pub(crate) fn constant(&mut self, cols: usize, values: &[f32]) -> Result<Value> {
        self.weight_of(DType::F32, values.len() / cols, cols, &Bytes::from_f32(values))
    }

    pub(crate) fn weight_of(&mut self, dtype: DType, rows: usize, cols: usize, bytes: &[u8]) -> Result<Value> {
        let weight = self.graph.weight(dtype, rows, cols)?;
        // A backend is promised no alignment.
        let padding = self.random.below(4);
        let padded = Bytes::from([&vec![0; padding], bytes].concat());
        self.weights.insert(weight, padded.slice(padding..padded.len()));
        Ok(weight)
    }

    pub(crate) fn add(&mut self, op: impl Into<Op>, operands: &[Value]) -> Result<Value> {
        self.graph.add(op, operands)
    }

    /// Adds an op whose result is held to that op's own bound.
    pub(crate) fn check(&mut self, op: impl Into<Op>, operands: &[Value]) -> Result<Value> {
        let value = self.add(op, operands)?;
        self.graph.output(value)?;
        Ok(value)
    }

    /// Holds the result of a chain of ops to a share of the largest value in each row.
    pub(crate) fn check_within(&mut self, value: Value, share: f32) -> Result<()> {
        self.chain_bounds.insert(value, share);
        self.graph.output(value)
    }

    /// A run with a token of each of these sequences, and new rows for the inputs that make their own.
    pub(crate) fn batch(&mut self, sequences: Vec<usize>) -> Run {
        let random = &mut self.random;
        let rows =
            |(input, row): &mut (Value, RowMaker)| (*input, sequences.iter().flat_map(|_| row(random)).collect());
        Run { inputs: self.row_makers.iter_mut().map(rows).collect(), sequences }
    }

    /// A run of tokens that have nothing to do with each other.
    pub(crate) fn unrelated(&mut self, tokens: usize) -> Run {
        self.batch((0..tokens).collect())
    }

    /// The sequences of a batch that has `counts[i]` tokens of sequence `i`, in a row or dealt at random.
    pub(crate) fn sequences(&mut self, counts: &[usize], interleaved: bool) -> Vec<usize> {
        let in_order = counts.iter().enumerate().flat_map(|(sequence, &count)| std::iter::repeat_n(sequence, count));
        if interleaved { self.random.shuffled(in_order) } else { in_order.collect() }
    }

    pub(crate) fn run(&mut self, run: Run) {
        self.steps.push(Step::Run(run));
    }

    /// Adds a run of [unrelated](Self::unrelated) tokens for each count.
    pub(crate) fn run_each(&mut self, token_counts: &[usize]) {
        for &tokens in token_counts {
            let run = self.unrelated(tokens);
            self.run(run);
        }
    }

    /// Copies a row of every state, or zeroes it.
    pub(crate) fn write_rows(&mut self, row: usize, source: Option<usize>) {
        let states = self.graph.nodes().filter(|(_, node)| node.op == Op::State);
        self.steps.extend(states.map(|(state, _)| Step::WriteRow { state, row, source }));
    }
}

//! The graph of a workload, and what running it costs.

use tensor_ir::op::{self, NormKind};
use tensor_ir::{DType, Device, Graph, Op, PAGE_TOKENS, Program, Result, Value};

use super::{Size, Work, Workload};
use crate::compile_with_filler;

const HEAD_DIM: usize = 128;
/// The query heads that share a KV head.
const GROUP: usize = 4;
const CHOSEN_EXPERTS: usize = 8;
/// With more tokens than this, arithmetic is the limit, so it doesn't matter whether the weights are in a cache.
const COMPUTE_BOUND_TOKENS: usize = 16;

/// The sizes of a model.
struct Shapes {
    width: usize,
    feed_forward: usize,
    experts: usize,
    expert_width: usize,
    context: usize,
    most_tokens: usize,
    /// More than any cache holds, so that reading this much in turn streams it from memory as generation does.
    streamed_bytes: usize,
}

const REAL: Shapes = Shapes {
    width: 4096,
    feed_forward: 12_288,
    experts: 64,
    expert_width: 512,
    context: 8192,
    most_tokens: usize::MAX,
    streamed_bytes: 256 << 20,
};

const SMALL: Shapes = Shapes {
    width: 512,
    feed_forward: 256,
    experts: 8,
    expert_width: 256,
    context: 64,
    most_tokens: 20,
    streamed_bytes: 1,
};

/// Ops that each take the result of the one before.
pub(super) struct Chain {
    graph: Graph,
    shapes: Shapes,
    tokens: usize,
    /// Each input of ids, with its values.
    ids: Vec<(Value, Vec<u32>)>,
    pub(super) steps: usize,
    pub(super) bytes: usize,
    pub(super) multiply_adds: usize,
}

impl Chain {
    /// Each repeat uses the same tensors again.
    pub(super) fn new(workload: Workload, size: Size, repeats: usize) -> Result<Self> {
        let shapes = match size {
            Size::Real => REAL,
            Size::Small => SMALL,
        };
        let repeats = if size == Size::Small { 1 } else { repeats };
        let tokens = workload.tokens.min(shapes.most_tokens);
        let mut chain =
            Self { graph: Graph::new(), shapes, tokens, ids: Vec::new(), steps: 0, bytes: 0, multiply_adds: 0 };

        let first = chain.activations(chain.shapes.width)?;
        let last = match workload.work {
            Work::MatMul(dtype) => chain.matmuls(first, dtype, repeats)?,
            Work::Experts(dtype) => chain.experts(first, dtype, repeats)?,
            Work::Attention(dtype) => chain.attention(first, dtype, repeats)?,
            Work::DeltaNet => chain.delta_net(first, repeats)?,
            Work::Norm => chain.row_op(first, norm(chain.shapes.width), repeats)?,
            Work::Hadamard => chain.row_op(first, op::Hadamard::new(chain.shapes.width / 4).into(), repeats)?,
        };
        let last_token = chain.input(1, vec![tokens as u32 - 1])?;
        let result = chain.graph.add(Op::Gather, &[last, last_token])?;
        chain.graph.output(result)?;
        Ok(chain)
    }

    pub(super) fn compile(&self, device: &Device) -> Result<Program> {
        for (value, _) in self.graph.nodes() {
            device.supports(&self.graph, value)?;
        }
        let mut program = compile_with_filler(device, &self.graph)?;
        for (input, ids) in &self.ids {
            program.input::<u32>(*input)?.copy_from_slice(ids);
        }
        Ok(program)
    }

    fn input(&mut self, cols: usize, ids: Vec<u32>) -> Result<Value> {
        let input = self.graph.input(DType::I32, ids.len() / cols, cols)?;
        self.ids.push((input, ids));
        Ok(input)
    }

    /// A row for each token, looked up on the device.
    fn activations(&mut self, cols: usize) -> Result<Value> {
        let table = self.graph.weight(DType::F16, self.tokens, cols)?;
        let rows = self.input(1, (0..self.tokens as u32).collect())?;
        self.graph.add(Op::Gather, &[table, rows])
    }

    /// How many layers with this many bytes the chain needs, so that none is read from a cache.
    fn layers(&self, layer_bytes: usize) -> usize {
        if self.tokens > COMPUTE_BOUND_TOKENS { 1 } else { self.shapes.streamed_bytes.div_ceil(layer_bytes) }
    }

    fn count_step(&mut self, bytes: usize, multiply_adds_per_token: usize) {
        self.steps += 1;
        if self.tokens <= COMPUTE_BOUND_TOKENS {
            self.bytes += bytes;
        }
        self.multiply_adds += self.tokens * multiply_adds_per_token;
    }

    /// Matrices that widen and narrow in turn.
    fn matmuls(&mut self, mut x: Value, dtype: DType, repeats: usize) -> Result<Value> {
        let Shapes { width, feed_forward, .. } = self.shapes;
        let matrix_bytes = width * feed_forward / dtype.block_len() * dtype.block_bytes();
        let mut matrices = Vec::new();
        for _ in 0..self.layers(2 * matrix_bytes) {
            matrices.push(self.graph.weight(dtype, feed_forward, width)?);
            matrices.push(self.graph.weight(dtype, width, feed_forward)?);
        }
        for matrix in matrices.repeat(repeats) {
            let normed = self.graph.add(norm(self.graph.ty(x).cols), &[x])?;
            x = self.graph.add(Op::MatMul, &[normed, matrix])?;
            self.count_step(matrix_bytes, width * feed_forward);
        }
        Ok(x)
    }

    /// The chosen experts' results side by side are the next step's input.
    fn experts(&mut self, mut x: Value, dtype: DType, repeats: usize) -> Result<Value> {
        let Shapes { width, experts, expert_width, .. } = self.shapes;
        let matrices = self.graph.weight(dtype, experts * expert_width, width)?;
        // An odd stride spreads the tokens evenly over the experts.
        let choices = (0..self.tokens * CHOSEN_EXPERTS).map(|choice| (choice * 5 % experts) as u32);
        let choices = self.input(CHOSEN_EXPERTS, choices.collect())?;
        for _ in 0..repeats {
            let normed = self.graph.add(norm(width), &[x])?;
            x = self.graph.add(op::ExpertMatMul::new(experts), &[normed, matrices, choices])?;
            let result_cols = self.graph.ty(x).cols;
            if result_cols > width {
                x = self.graph.add(op::Slice::new(result_cols, 0, width), &[x])?;
            }
            self.count_step(0, CHOSEN_EXPERTS * expert_width * width);
        }
        Ok(x)
    }

    /// The tokens are the last of one sequence.
    fn attention(&mut self, mut x: Value, dtype: DType, repeats: usize) -> Result<Value> {
        let Shapes { width, context, .. } = self.shapes;
        let heads = width / HEAD_DIM;
        let kv_cols = width / GROUP;
        let pages = context / PAGE_TOKENS;
        let layer_bytes = 2 * context * kv_cols / dtype.block_len() * dtype.block_bytes();
        let page_list = self.input(1, (0..pages as u32).collect())?;
        let ends = context - self.tokens + 1..=context;
        let spans = self.input(3, ends.flat_map(|end| [0, 0, end as u32]).collect())?;

        let mut layers = Vec::new();
        for _ in 0..self.layers(layer_bytes) {
            let keys = self.graph.state(dtype, pages, PAGE_TOKENS * kv_cols)?;
            let values = self.graph.state(dtype, pages, PAGE_TOKENS * kv_cols)?;
            layers.push((keys, values));
        }
        let attention = op::Attention::new(heads, heads / GROUP, (HEAD_DIM as f32).sqrt().recip(), 0.0);
        for (keys, values) in layers.repeat(repeats) {
            x = self.graph.add(attention, &[x, keys, values, page_list, spans])?;
            self.count_step(layer_bytes, 2 * width * (context - self.tokens / 2));
        }
        Ok(x)
    }

    fn delta_net(&mut self, mut x: Value, repeats: usize) -> Result<Value> {
        let width = self.shapes.width;
        let heads = width / HEAD_DIM;
        let keys = self.activations(width / 2)?;
        let keys = self.graph.add(op::Norm::new(NormKind::L2, HEAD_DIM, 1e-6), &[keys])?;
        let beta = self.activations(heads)?;
        let log_decay = self.graph.add(op::Scale::new(-1.0), &[beta])?;
        let sequence = self.input(1, vec![0; self.tokens])?;
        // Each repeat has its own state, as each layer of a model has.
        for _ in 0..repeats {
            let state = self.graph.state(DType::F32, 1, width * HEAD_DIM)?;
            x = self
                .graph
                .add(op::DeltaNet::new(heads / 2, heads), &[keys, keys, x, log_decay, beta, state, sequence])?;
            self.count_step(0, 3 * width * HEAD_DIM);
        }
        Ok(x)
    }

    fn row_op(&mut self, mut x: Value, op: Op, repeats: usize) -> Result<Value> {
        for _ in 0..repeats {
            x = self.graph.add(op, &[x])?;
            self.count_step(0, 0);
        }
        Ok(x)
    }
}

fn norm(width: usize) -> Op {
    op::Norm::new(NormKind::Rms, width, 1e-5).into()
}

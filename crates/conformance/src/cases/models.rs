//! Small whole decoders, where a backend's fusion and memory plan meet the graphs that they were made for.

use tensor_ir::op::{self, Function, NormKind, Pairing};
use tensor_ir::{DType, Op, Result, Value};

use super::paging::{Heads, Paging, Reach};
use super::recurrent::{self, STATE_ROWS};
use super::{Suite, rowwise};
use crate::script::Script;

const VOCABULARY: usize = 101;
const HIDDEN: usize = 128;
const HEAD_DIM: usize = 32;

#[derive(Clone, Copy, PartialEq)]
enum Kind {
    Dense,
    Experts,
    Recurrent,
}

pub(super) fn add(suite: &mut Suite<'_>) {
    use DType::*;
    for (name, kind, types) in [
        ("dense", Kind::Dense, &[F32, F16, Q8_0, Q4_0, Q2_0, Q1_0][..]),
        ("experts", Kind::Experts, &[F32, Q8_0, Q1_0]),
        ("recurrent", Kind::Recurrent, &[F32, Q2_0]),
    ] {
        for &dtype in types {
            suite.case(format!("model/{name}/{dtype}"), |script| decoder(script, kind, dtype));
        }
    }
}

fn decoder(script: &mut Script, kind: Kind, dtype: DType) -> Result<()> {
    let mut paging = Paging::new(script, &[50, 20])?;
    let (tokens, state_rows) = (script.ids(1, VOCABULARY)?, script.ids(1, STATE_ROWS)?);
    let table = script.projection(dtype, VOCABULARY, HIDDEN)?;
    let frequencies = rowwise::frequencies(script, HEAD_DIM / 2)?;
    let angles = script.add(op::Angles::new(1.0), &[paging.positions, frequencies])?;
    let embedded = script.add(Op::Gather, &[table, tokens])?;
    let embedded = script.add(op::Scale::new((HIDDEN as f32).sqrt()), &[embedded])?;

    let mut layers = Layers { script, dtype };
    let mut x = embedded;
    for layer in 0..2 {
        let normed = layers.norm(x, HIDDEN)?;
        let mixed = match (kind, layer) {
            (Kind::Recurrent, 0) => layers.recurrent(normed, state_rows)?,
            _ => layers.attention(normed, &paging, angles)?,
        };
        x = layers.script.add(Op::Add, &[x, mixed])?;
        let normed = layers.norm(x, HIDDEN)?;
        let fed =
            if kind == Kind::Experts { layers.experts(normed, embedded)? } else { layers.feed_forward(normed)? };
        x = layers.script.add(Op::Add, &[fed, x])?;
    }
    let normed = layers.norm(x, HIDDEN)?;
    let logits = script.add(Op::MatMul, &[normed, table])?;

    for counts in [&[35][..], &[1], &[1], &[1, 6], &[1, 1], &[1, 1], &[0, 1]] {
        let sequences = script.sequences(counts, false);
        let run = recurrent::with_rows(paging.extend(script.batch(sequences), Reach::Causal), state_rows);
        script.run(run);
    }
    script.check_within(logits, if dtype.is_quantized() { 4e-2 } else { 3e-3 })
}

struct Layers<'a> {
    script: &'a mut Script,
    dtype: DType,
}

impl Layers<'_> {
    fn linear(&mut self, x: Value, rows: usize) -> Result<Value> {
        let matrix = self.script.projection(self.dtype, rows, self.script.graph.ty(x).cols)?;
        self.script.add(Op::MatMul, &[x, matrix])
    }

    fn norm(&mut self, x: Value, width: usize) -> Result<Value> {
        let scale = self.script.random.floats(width, 0.5, 1.5);
        let scale = self.script.constant(width, &scale)?;
        self.script.add(op::Norm::new(NormKind::Rms, width, 1e-6), &[x, scale])
    }

    fn attention(&mut self, x: Value, paging: &Paging, angles: Value) -> Result<Value> {
        let heads = Heads::new(4, 2, HEAD_DIM);
        let [q, k, v] = heads.cols().map(|rows| self.linear(x, rows));
        let mut place = |x| {
            let normed = self.norm(x, HEAD_DIM)?;
            self.script.add(op::Rope::new(HEAD_DIM, Pairing::Halves), &[normed, angles])
        };
        let (q, k) = (place(q?)?, place(k?)?);
        let bias = self.script.weight(DType::F32, 1, heads.cols()[2])?;
        let v = self.script.add(Op::Add, &[v?, bias])?;
        let attended = paging.attend(self.script, heads, [q, k, v], None)?;
        self.linear(attended, HIDDEN)
    }

    fn feed_forward(&mut self, x: Value) -> Result<Value> {
        let operands = [self.linear(x, 2 * HIDDEN)?, self.linear(x, 2 * HIDDEN)?];
        let gated = self.script.add(op::Gated::new(Function::Silu), &operands)?;
        self.linear(gated, HIDDEN)
    }

    /// The router reads the embedding, which no rounding has touched: near a tie, any would change the choice.
    fn experts(&mut self, x: Value, embedded: Value) -> Result<Value> {
        let experts = 4;
        let router = self.script.projection(DType::F32, experts, HIDDEN)?;
        let scores = self.script.add(Op::MatMul, &[embedded, router])?;
        let chosen = self.script.add(op::TopK::new(2), &[scores])?;
        let linear = |script: &mut Script, x| {
            let matrices = script.projection(self.dtype, experts * HIDDEN, HIDDEN)?;
            script.add(op::ExpertMatMul::new(experts), &[x, matrices, chosen])
        };
        let operands = [linear(self.script, x)?, linear(self.script, x)?];
        let gated = self.script.add(op::Gated::new(Function::GeluTanh), &operands)?;
        let outputs = linear(self.script, gated)?;
        self.script.add(op::MixExperts::new(true), &[outputs, scores, chosen])
    }

    fn recurrent(&mut self, x: Value, rows: Value) -> Result<Value> {
        let (op, key_cols, value_cols) = (op::DeltaNet::new(2, 4), 2 * HEAD_DIM, 4 * HEAD_DIM);
        let cols = 2 * key_cols + value_cols;
        let [qkv, gate, decay, beta] = [cols, value_cols, 4, 4].map(|rows| self.linear(x, rows));
        let script = &mut *self.script;
        let qkv = recurrent::causal_conv(script, qkv?, 4, rows)?;
        let qkv = script.add(op::Activate::new(Function::Silu), &[qkv])?;
        let [q, k, v] = [(0, key_cols), (key_cols, key_cols), (2 * key_cols, value_cols)]
            .map(|(offset, width)| script.add(op::Slice::new(cols, offset, width), &[qkv]));
        let decay = script.add(op::Activate::new(Function::Softplus), &[decay?])?;
        let decay = script.add(op::Scale::new(-0.2), &[decay])?;
        let beta = script.add(op::Activate::new(Function::Sigmoid), &[beta?])?;
        let recalled = recurrent::delta_net(script, op, [q?, k?, v?, decay, beta], rows)?;
        // One norm over all heads: a head's own would magnify rounding wherever its query meets no key.
        let normed = self.norm(recalled, value_cols)?;
        let gated = self.script.add(op::Gated::new(Function::Silu), &[gate?, normed])?;
        self.linear(gated, HIDDEN)
    }
}

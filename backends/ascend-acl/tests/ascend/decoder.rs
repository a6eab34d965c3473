//! A small decoder of the usual shape, on any device.

use brisq_conformance::Interpreter;
use tensor_ir::op::{self, Function, NormKind, Pairing};
use tensor_ir::{Bytes, DType, Device, Graph, Op, PAGE_TOKENS, Plugin, Program, Result, Symbol, Usage, Value};

const WIDTH: usize = 64;
const PAGES: usize = 24;

pub(crate) struct Decoder {
    program: Program,
    tokens: Symbol,
    positions: Value,
    pages: Value,
    spans: Value,
    logits: Value,
    len: usize,
}

/// Numbers within ±1 that show no pattern.
pub(crate) fn noise(count: usize, seed: usize) -> Vec<f32> {
    (0..count).map(|index| ((index * 31 + seed * 17).pow(2) % 2003) as f32 / 1001.0 - 1.0).collect()
}

pub(crate) fn interpreter() -> Device {
    Plugin::linked::<Interpreter>().open(0, &[]).unwrap()
}

/// `values` gives each weight's.
pub(crate) fn compile(device: &Device, graph: &Graph, values: impl Fn(Value, usize) -> Vec<f32>) -> Result<Program> {
    let tensors = graph.tensors().map(|(value, spec)| match spec.usage() {
        Usage::State => device.allocate(&spec),
        _ => {
            let values = values(value, spec.ty().rows.bound() * spec.ty().cols);
            device.upload(&spec, Bytes::from(brisq_quant::encode_to_vec(spec.ty().dtype, &values).unwrap()))
        }
    });
    device.compile(graph, &tensors.collect::<Result<Vec<_>>>()?)
}

/// Holds each number to a share of the largest.
pub(crate) fn assert_close(actual: &[f32], expected: &[f32], share: f32) {
    let bound = share * expected.iter().fold(0.0_f32, |largest, value| largest.max(value.abs()));
    assert!(actual.len() == expected.len() && bound > 0.0);
    for (index, (actual, expected)) in actual.iter().zip(expected).enumerate() {
        assert!((actual - expected).abs() <= bound, "{actual} for {expected} ± {bound} at {index}");
    }
}

impl Decoder {
    pub(crate) fn new(device: &Device, layers: usize, heads: usize) -> Result<Self> {
        let mut graph = Graph::new();
        let (tokens, head_dim) = (graph.symbol(PAGES * PAGE_TOKENS)?, WIDTH / heads);
        let (positions, spans) = (graph.input(DType::I32, tokens, 1)?, graph.input(DType::I32, tokens, 3)?);
        let (pages, frequencies) = (graph.input(DType::I32, PAGES, 1)?, graph.weight(DType::F32, 1, head_dim / 2)?);
        let with_weight = |graph: &mut Graph, x, op: Op, dtype, rows| {
            let weight = graph.weight(dtype, rows, WIDTH)?;
            graph.add(op, &[x, weight])
        };
        let linear = |graph: &mut Graph, x| with_weight(graph, x, Op::MatMul, DType::Q4_0, WIDTH);
        let norm = |graph: &mut Graph, x| {
            with_weight(graph, x, op::Norm::new(NormKind::Rms, WIDTH, 1e-6).into(), DType::F32, 1)
        };

        let angles = graph.add(op::Angles::new(1.0), &[positions, frequencies])?;
        let table = graph.weight(DType::Q4_0, PAGES * PAGE_TOKENS, WIDTH)?;
        let mut x = graph.add(Op::Gather, &[table, positions])?;
        for _ in 0..layers {
            let normed = norm(&mut graph, x)?;
            let [q, k, v] = [(); 3].map(|()| linear(&mut graph, normed));
            let [q, k] = [q?, k?].map(|x| graph.add(op::Rope::new(head_dim, Pairing::Halves), &[x, angles]));
            let [keys, values] = [(); 2].map(|()| graph.state(DType::F16, PAGES, PAGE_TOKENS * WIDTH).unwrap());
            graph.add(op::StoreKv::new(heads), &[keys, values, k?, v?, positions])?;
            let attended = graph.add(op::Attention::new(heads, heads, 8.0, 0.0), &[q?, keys, values, pages, spans])?;
            let attended = linear(&mut graph, attended)?;
            x = graph.add(Op::Add, &[x, attended])?;
            let normed = norm(&mut graph, x)?;
            let parts = [linear(&mut graph, normed)?, linear(&mut graph, normed)?];
            let gated = graph.add(op::Gated::new(Function::Silu), &parts)?;
            let fed = linear(&mut graph, gated)?;
            x = graph.add(Op::Add, &[x, fed])?;
        }
        let normed = norm(&mut graph, x)?;
        let logits = linear(&mut graph, normed)?;
        graph.output(logits)?;
        let values = |value: Value, count| noise(count, value.index()).iter().map(|value| value / 3.0).collect();
        Ok(Self { program: compile(device, &graph, values)?, tokens, positions, pages, spans, logits, len: 0 })
    }

    /// Adds tokens to its one sequence, unless the run fails.
    pub(crate) fn extend(&mut self, count: usize) -> Result<Vec<f32>> {
        let positions = Vec::from_iter(self.len as u32..(self.len + count) as u32);
        let spans = Vec::from_iter(positions.iter().flat_map(|position| [0, 0, position + 1]));
        self.program.set(self.tokens, count)?;
        for (input, words) in
            [(self.positions, positions), (self.spans, spans), (self.pages, (0..PAGES as u32).collect())]
        {
            self.program.input(input)?.copy_from_slice(&words);
        }
        self.program.run()?;
        self.len += count;
        Ok(self.program.output(self.logits)?.to_vec())
    }
}

/// A decoder on a device, which must agree with its twin on the interpreter.
pub(crate) struct Twins([Decoder; 2]);

impl Twins {
    pub(crate) fn new(device: &Device, heads: usize) -> Result<Self> {
        Ok(Self([Decoder::new(device, 1, heads)?, Decoder::new(&interpreter(), 1, heads)?]))
    }

    pub(crate) fn extend(&mut self, counts: &[usize]) -> Result<()> {
        for &count in counts {
            assert_close(&self.0[0].extend(count)?, &self.0[1].extend(count)?, 1e-2);
        }
        Ok(())
    }
}

//! Each op of the interpreter, on numbers small enough to follow on paper.

use std::f32::consts::{E, FRAC_PI_2, LN_2};

use brisq_conformance::Interpreter;
use tensor_ir::op::{self, Function, Gating, NormKind, Pairing};
use tensor_ir::{Bytes, DType, Graph, Op, PAGE_TOKENS, Plugin, Value};

/// A graph whose operands are all constants.
#[derive(Default)]
struct Sheet {
    graph: Graph,
    weights: Vec<(Value, Bytes)>,
}

impl Sheet {
    fn bytes(&mut self, dtype: DType, cols: usize, bytes: Vec<u8>) -> Value {
        let weight = self.graph.weight(dtype, bytes.len() / dtype.bytes_for(cols).unwrap(), cols).unwrap();
        self.weights.push((weight, bytes.into()));
        weight
    }

    fn floats(&mut self, cols: usize, values: &[f32]) -> Value {
        self.bytes(DType::F32, cols, Bytes::from_f32(values).to_vec())
    }

    fn ids(&mut self, cols: usize, ids: &[u32]) -> Value {
        self.bytes(DType::I32, cols, ids.iter().flat_map(|id| id.to_le_bytes()).collect())
    }

    fn run<T: tensor_ir::Element>(&self, op: impl Into<Op>, operands: &[Value]) -> Vec<T> {
        let (device, mut graph) = (Plugin::linked::<Interpreter>().open(0, &[]).unwrap(), self.graph.clone());
        let result = graph.add(op, operands).unwrap();
        graph.output(result).unwrap();
        let tensor = |(value, spec)| match self.weights.iter().find(|(weight, _)| *weight == value) {
            Some((_, bytes)) => device.upload(&spec, bytes.clone()).unwrap(),
            None => device.allocate(&spec).unwrap(),
        };
        let mut program = device.compile(&graph, &graph.tensors().map(tensor).collect::<Vec<_>>()).unwrap();
        program.run().unwrap();
        program.output(result).unwrap().to_vec()
    }

    #[track_caller]
    fn gives(&self, op: impl Into<Op>, operands: &[Value], expected: &[f32]) {
        let actual = self.run::<f32>(op, operands);
        let close = actual.len() == expected.len() && actual.iter().zip(expected).all(|(a, b)| (a - b).abs() < 1e-5);
        assert!(close, "{actual:?} should be {expected:?}");
    }
}

#[test]
fn lookups_and_products() {
    let mut s = Sheet::default();
    let (table, ids) = (s.floats(2, &[1., 2., 3., 4., 5., 6.]), s.ids(2, &[2, 0, 1, 1]));
    s.gives(Op::Gather, &[table, ids], &[5., 6., 1., 2., 3., 4., 3., 4.]);
    let x = s.floats(2, &[1., 0., 10., -1.]);
    s.gives(Op::MatMul, &[x, table], &[1., 3., 5., 8., 26., 44.]);
}

#[test]
fn experts() {
    let mut s = Sheet::default();
    let scores = s.floats(4, &[1., 3., 1., 2., -0., 0., -1., -2.]);
    assert_eq!(s.run::<u32>(op::TopK::new(3), &[scores]), [1, 3, 0, 0, 1, 2]);

    let (matrices, ids) = (s.floats(2, &[1., 2., 3., 4., 5., 6.]), s.ids(2, &[2, 0]));
    let (shared, parted) = (s.floats(2, &[10., -1.]), s.floats(4, &[1., 0., 0., 1.]));
    s.gives(op::ExpertMatMul::new(3), &[shared, matrices, ids], &[44., 8.]);
    s.gives(op::ExpertMatMul::new(3), &[parted, matrices, ids], &[5., 2.]);

    // The exponentials are 1, 4 and 3.
    let (y, scores) = (s.floats(4, &[8., 0., 16., 8.]), s.floats(3, &[0., 2. * LN_2, 3_f32.ln()]));
    s.gives(op::MixExperts::new(true), &[y, scores, ids], &[10., 2.]);
    s.gives(op::MixExperts::new(false), &[y, scores, ids], &[5., 1.]);

    // The sigmoids are 1/2, 4/5 and 3/4.
    s.gives(op::RoutingWeights::new(Gating::Softmax, true), &[scores, ids], &[0.75, 0.25]);
    s.gives(op::RoutingWeights::new(Gating::Softmax, false), &[scores, ids], &[0.375, 0.125]);
    s.gives(op::RoutingWeights::new(Gating::Sigmoid, true), &[scores, ids], &[0.6, 0.4]);
    s.gives(op::RoutingWeights::new(Gating::Sigmoid, false), &[scores, ids], &[0.75, 0.5]);
    s.gives(Op::WeightedSum, &[y, shared], &[64., -8.]);
}

#[test]
fn clamping_and_joining() {
    let mut s = Sheet::default();
    let (a, b) = (s.floats(2, &[1., -2., 3., 0.5]), s.floats(1, &[7., 8.]));
    s.gives(op::Clamp::new(-1., 2.), &[a], &[1., -1., 2., 0.5]);
    s.gives(Op::Concat, &[a, b], &[1., -2., 7., 3., 0.5, 8.]);
}

#[test]
fn arithmetic() {
    let mut s = Sheet::default();
    let a = s.floats(4, &[1., 2., 3., 4., 5., 6., 7., 8.]);
    let (row, column) = (s.floats(2, &[10., 20.]), s.floats(1, &[2., -1.]));
    s.gives(Op::Add, &[a, row], &[11., 12., 23., 24., 15., 16., 27., 28.]);
    s.gives(Op::Mul, &[a, column], &[2., 4., 6., 8., -5., -6., -7., -8.]);
    s.gives(op::Scale::new(0.5), &[row], &[5., 10.]);
}

#[test]
fn functions() {
    let mut s = Sheet::default();
    let (x, up) = (s.floats(3, &[1., -2., 200.]), s.floats(3, &[2., 0., -9.]));
    for (function, expected) in [
        (Function::Silu, [0.731_058_6, -0.238_405_8, 200.]),
        (Function::Gelu, [0.841_344_7, -0.045_500_3, 200.]),
        (Function::GeluTanh, [0.841_192, -0.045_402_3, 200.]),
        (Function::Sigmoid, [0.731_058_6, 0.119_202_9, 1.]),
        (Function::Tanh, [0.761_594_2, -0.964_027_6, 1.]),
        (Function::Softplus, [1.313_261_7, 0.126_928, 200.]),
    ] {
        s.gives(op::Activate::new(function), &[x], &expected);
        s.gives(op::Gated::new(function), &[x, up], &[2. * expected[0], 0., -9. * expected[2]]);
    }
    // With this alpha, sigmoid(alpha·g) is 2ᵍ/(2ᵍ + 1).
    s.gives(op::ClampedSwiglu::new(LN_2, 3.), &[x, up], &[2., -0.4, -16. / 3.]);
}

#[test]
fn norms() {
    let mut s = Sheet::default();
    let (x, scale) = (s.floats(4, &[1., 7., -7., 1.]), s.floats(2, &[5., 10.]));
    s.gives(op::Norm::new(NormKind::Rms, 2, 0.), &[x, scale], &[1., 14., -7., 2.]);
    s.gives(op::Norm::new(NormKind::Rms, 2, 75.), &[x], &[0.1, 0.7, -0.7, 0.1]);
    s.gives(op::Norm::new(NormKind::Layer, 2, 0.), &[x, scale], &[-5., 10., -5., 10.]);
    s.gives(op::Norm::new(NormKind::L2, 4, 300.), &[x], &[0.05, 0.35, -0.35, 0.05]);
}

#[test]
fn rotations() {
    let mut s = Sheet::default();
    let (positions, frequencies) = (s.ids(2, &[1, 2]), s.floats(2, &[FRAC_PI_2, 0., 0., FRAC_PI_2]));
    s.gives(op::Angles::new(2.), &[positions, frequencies], &[0., -2., 2., 0.]);
    // A quarter turn, and a half turn.
    let (x, angles) = (s.floats(5, &[1., 2., 3., 4., 5.]), s.floats(4, &[0., -1., 1., 0.]));
    s.gives(op::Rope::new(5, Pairing::Halves), &[x, angles], &[-3., -2., 1., -4., 5.]);
    s.gives(op::Rope::new(5, Pairing::Adjacent), &[x, angles], &[-2., 1., -3., -4., 5.]);
}

#[test]
fn rearrangements() {
    let mut s = Sheet::default();
    let x = s.floats(12, &[0., 1., 2., 3., 4., 5., 6., 7., 8., 9., 10., 11.]);
    s.gives(op::Slice::new(6, 1, 2), &[x], &[1., 2., 7., 8.]);
    s.gives(op::Transpose::new(2, 2), &[x], &[0., 1., 6., 7., 2., 3., 8., 9., 4., 5., 10., 11.]);
    s.gives(op::Hadamard::new(4), &[x], &[3., -1., -2., 0., 11., -1., -2., 0., 19., -1., -2., 0.]);
}

#[test]
fn attention() {
    let mut s = Sheet::default();
    let [keys, values] = [(); 2].map(|()| s.graph.state(DType::F16, 2, 2 * PAGE_TOKENS).unwrap());
    // Entries 31 and 32 of a sequence whose pages are 1 and 0, in two heads of one value. F16 rounds 2049 to 2048.
    let stored = [s.floats(2, &[0., 1., 1., 1.]), s.floats(2, &[4., 2049., 8., 0.]), s.ids(1, &[63, 0])];
    s.graph.add(op::StoreKv::new(2), &[keys, values, stored[0], stored[1], stored[2]]).unwrap();
    let (pages, spans) = (s.ids(1, &[99, 1, 0]), s.ids(3, &[1, 31, 33]));
    let queries = s.floats(4, &[2. * 3_f32.ln(), 0., 0., 2.]);
    let operands = [queries, keys, values, pages, spans, s.floats(4, &[2. * LN_2, -99., LN_2, 99.])];
    s.gives(op::Attention::new(4, 2, 0.5, 0.), &operands[..5], &[7., 6., 1024., 1024.]);
    s.gives(op::Attention::new(4, 2, 0.5, 0.), &operands, &[3.5, 6., 512., 0.]);
    s.gives(op::Attention::new(4, 2, 99., 1.), &operands[..5], &[(4. + 8. * E) / (1. + E), 6., 1024., 1024.]);
}

#[test]
fn recurrences() {
    let mut s = Sheet::default();
    let ids = s.ids(1, &[1, 0, 1, 1]);
    let (x, kernel) = (s.floats(2, &[1., 1., 9., 9., 2., 0., 3., 0.]), s.floats(3, &[100., 10., 1., 7., 5., -1.]));
    let state = s.graph.state(DType::F32, 2, 4).unwrap();
    s.gives(Op::CausalConv, &[x, kernel, state, ids], &[1., -1., 9., -9., 12., 5., 123., 7.]);

    // M is (4, 0), is halved, and then moves halfway towards answering 6 to the key (1, 1): (4, 2).
    let (q, k) = (s.floats(2, &[1., 1., 1., 10.]), s.floats(2, &[1., 0., 1., 1.]));
    let [v, decay, beta] = [[4., 6.], [0., -LN_2], [1., 0.5]].map(|values| s.floats(1, &values));
    let (state, ids) = (s.graph.state(DType::F32, 1, 2).unwrap(), s.ids(1, &[0, 0]));
    s.gives(op::DeltaNet::new(1, 1), &[q, k, v, decay, beta, state, ids], &[4., 24.]);

    // Value heads take key heads in turn.
    let (q, ones, zeros) = (s.floats(2, &[1., 2.]), s.floats(4, &[1.; 4]), s.floats(4, &[0.; 4]));
    let (state, ids) = (s.graph.state(DType::F32, 1, 4).unwrap(), s.ids(1, &[0]));
    s.gives(op::DeltaNet::new(2, 4), &[q, q, ones, zeros, ones, state, ids], &[1., 4., 1., 4.]);
}

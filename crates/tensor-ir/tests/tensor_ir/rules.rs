//! A graph refuses whatever would break an op's rules.

use proptest::prelude::*;
use tensor_ir::op::{self, Gating, NormKind, Pairing};
use tensor_ir::{DType, Dim, ErrorKind, Graph, Op, PAGE_TOKENS, Usage, Value};

/// A leaf, described by its columns. Floats and ids have a row for each token.
#[derive(Clone, Copy, Debug)]
enum Leaf {
    Floats(usize),
    Ids(usize),
    Weight(DType, usize, usize),
    State(DType, usize, usize),
}
use Leaf::*;

fn add(op: Op, leaves: &[Leaf]) -> (Graph, tensor_ir::Result<Value>) {
    let mut graph = Graph::new();
    let tokens = graph.symbol(7).unwrap();
    let leaf = |leaf: &Leaf| match *leaf {
        Floats(cols) => graph.input(DType::F32, tokens, cols),
        Ids(cols) => graph.input(DType::I32, tokens, cols),
        Weight(dtype, rows, cols) => graph.weight(dtype, rows, cols),
        State(dtype, rows, cols) => graph.state(dtype, rows, cols),
    };
    let operands: Vec<Value> = leaves.iter().map(leaf).map(Result::unwrap).collect();
    let before = graph.clone();
    let result = graph.add(op, &operands);
    assert!(result.is_ok() || graph == before, "a refused node changed the graph");
    (graph, result)
}

fn pool(dtype: DType, cols: usize) -> Leaf {
    State(dtype, 3, PAGE_TOKENS * cols)
}

/// Each op with operands that fit, and its result's columns.
fn valid() -> Vec<(Op, Vec<Leaf>, usize)> {
    use DType::*;
    let (keys, values) = (pool(Q8_0, 64), pool(F16, 10));
    let delta_net = vec![Floats(6), Floats(6), Floats(20), Floats(4), Floats(4), State(F32, 2, 60), Ids(1)];
    vec![
        (Op::Gather, vec![Weight(Q4_0, 9, 32), Ids(2)], 64),
        (Op::MatMul, vec![Floats(32), Weight(Q4_0, 9, 32)], 9),
        (Op::Add, vec![Floats(12), Floats(4)], 12),
        (Op::Mul, vec![Floats(12), Weight(F32, 1, 12)], 12),
        (Op::CausalConv, vec![Floats(5), Weight(F32, 5, 4), State(F32, 2, 15), Ids(1)], 5),
        (op::ExpertMatMul::new(3).into(), vec![Floats(16), Weight(F16, 15, 8), Ids(2)], 10),
        (op::TopK::new(3).into(), vec![Floats(3)], 3),
        (op::MixExperts::new(true).into(), vec![Floats(10), Floats(3), Ids(2)], 5),
        (op::Norm::new(NormKind::Rms, 4, 0.0).into(), vec![Floats(12), Weight(F32, 1, 4)], 12),
        (op::ClampedSwiglu::new(1.0, 7.0).into(), vec![Floats(5), Floats(5)], 5),
        (op::Angles::new(1.0).into(), vec![Ids(3), Weight(F32, 3, 5)], 10),
        (op::Rope::new(6, Pairing::Halves).into(), vec![Floats(12), Floats(4)], 12),
        (op::StoreKv::new(2).into(), vec![keys, values, Floats(64), Floats(10), Ids(1)], 0),
        (op::Attention::new(6, 2, 1.0, 0.0).into(), vec![Floats(192), keys, values, Ids(1), Ids(3)], 30),
        (op::DeltaNet::new(2, 4).into(), delta_net, 20),
        (op::Slice::new(6, 2, 4).into(), vec![Floats(18)], 12),
        (op::Transpose::new(2, 3).into(), vec![Floats(18)], 18),
        (op::Hadamard::new(4).into(), vec![Floats(12)], 12),
        (op::Clamp::new(0.0, 1.0).into(), vec![Floats(12)], 12),
        (Op::Concat, vec![Floats(12), Floats(5)], 17),
        (Op::WeightedSum, vec![Floats(15), Floats(3)], 5),
        (op::RoutingWeights::new(Gating::Softmax, true).into(), vec![Floats(5), Ids(2)], 2),
        (op::RoutingWeights::new(Gating::Sigmoid, true).into(), vec![Floats(5), Ids(2)], 2),
        (op::RoutingWeights::new(Gating::Sigmoid, false).into(), vec![Floats(5), Ids(2)], 2),
    ]
}

#[test]
fn results_have_the_documented_shapes() {
    for (op, leaves, cols) in valid() {
        let (graph, result) = add(op, &leaves);
        let ty = graph.ty(result.unwrap());
        assert_eq!((ty.rows, ty.cols), (Dim::Symbol(graph.symbols()[0]), cols), "{op:?}");
        assert_eq!(ty.dtype == DType::I32, matches!(op, Op::TopK(_)), "{op:?}");
    }
}

#[test]
fn an_operand_of_the_wrong_kind_or_one_too_many_is_refused() {
    for (op, leaves, _) in valid() {
        assert!(add(op, &[]).1.is_err() && add(op, &[&leaves[..], &[Floats(1); 2]].concat()).1.is_err(), "{op:?}");
        for index in 0..leaves.len() {
            let mut wrong = leaves.clone();
            wrong[index] = match leaves[index] {
                Floats(cols) => Ids(cols),
                Ids(cols) => Floats(cols),
                Weight(dtype, rows, cols) => State(dtype, rows, cols),
                State(dtype, rows, cols) => Weight(dtype, rows, cols),
            };
            let error = add(op, &wrong).1.unwrap_err();
            assert!(error.kind() == ErrorKind::Invalid && error.to_string().starts_with(op.name()), "{error}");
        }
    }
}

#[test]
fn sizes_and_attributes_must_agree() {
    use DType::*;
    let attention = |heads, kv_heads| op::Attention::new(heads, kv_heads, 1.0, 0.0).into();
    let attended = |queries, pool| vec![Floats(queries), pool, pool, Ids(1), Ids(3)];
    let cases: Vec<(Op, Vec<Leaf>)> = vec![
        (Op::Weight, vec![]),
        (Op::MatMul, vec![Floats(33), Weight(Q4_0, 9, 32)]),
        (Op::MatMul, vec![Floats(4), Weight(I32, 9, 4)]),
        (Op::MatMul, vec![Floats(4), Floats(4)]),
        (Op::Add, vec![Floats(12), Floats(5)]),
        (Op::Add, vec![Floats(4), Floats(12)]),
        (Op::Add, vec![Floats(4), Weight(F32, 7, 4)]),
        (Op::Add, vec![Floats(4), Weight(F16, 1, 4)]),
        (Op::CausalConv, vec![Floats(5), Weight(F32, 5, 4), State(F32, 2, 20), Ids(1)]),
        (op::ExpertMatMul::new(4).into(), vec![Floats(8), Weight(F16, 15, 8), Ids(2)]),
        (op::ExpertMatMul::new(3).into(), vec![Floats(24), Weight(F16, 15, 8), Ids(2)]),
        (op::TopK::new(4).into(), vec![Floats(3)]),
        (op::MixExperts::new(true).into(), vec![Floats(9), Floats(3), Ids(2)]),
        (op::Norm::new(NormKind::Rms, 4, f32::NAN).into(), vec![Floats(12)]),
        (op::Norm::new(NormKind::Rms, 4, 0.0).into(), vec![Floats(12), Weight(F32, 1, 12)]),
        (op::ClampedSwiglu::new(1.0, 0.0).into(), vec![Floats(5), Floats(5)]),
        (op::Angles::new(1.0).into(), vec![Ids(1), Weight(F32, 3, 5)]),
        (op::Rope::new(6, Pairing::Halves).into(), vec![Floats(12), Floats(8)]),
        (op::Rope::new(6, Pairing::Halves).into(), vec![Floats(12), Floats(3)]),
        (attention(3, 2), attended(24, pool(F16, 16))),
        (attention(2, 2), attended(15, pool(F16, 16))),
        (attention(2, 2), attended(32, pool(Q8_0, 32))),
        (attention(1, 1), attended(32, pool(F32, 32))),
        (op::Slice::new(6, 3, 4).into(), vec![Floats(18)]),
        (op::Transpose::new(2, 2).into(), vec![Floats(18)]),
        (op::Hadamard::new(6).into(), vec![Floats(12)]),
        (op::Clamp::new(1.0, 0.0).into(), vec![Floats(12)]),
        (op::Clamp::new(f32::NAN, 0.0).into(), vec![Floats(12)]),
        (Op::Concat, vec![Floats(4), Weight(F32, 1, 4)]),
        (Op::WeightedSum, vec![Floats(15), Floats(4)]),
        (Op::WeightedSum, vec![Floats(15), Weight(F32, 1, 3)]),
        (op::RoutingWeights::new(Gating::Softmax, true).into(), vec![Weight(F32, 1, 5), Ids(2)]),
        (op::RoutingWeights::new(Gating::Sigmoid, false).into(), vec![Weight(F32, 1, 5), Ids(2)]),
    ];
    for (op, leaves) in cases {
        assert!(add(op, &leaves).1.is_err(), "{op:?} of {leaves:?}");
    }
}

#[test]
fn leaves_and_outputs_are_checked() {
    let (mut graph, mut other) = (Graph::new(), Graph::new());
    let (first, second, foreign) = (graph.symbol(4).unwrap(), graph.symbol(4).unwrap(), other.symbol(5).unwrap());
    assert!(graph.symbol(0).is_err() && graph.symbol(usize::MAX).is_err());
    assert!(graph.input(DType::F16, 1, 1).is_err() && graph.input(DType::F32, foreign, 1).is_err());
    for (rows, cols) in [(0, 32), (1, 0), (1, 48), (1 << 31, 32), (usize::MAX, usize::MAX - 31)] {
        assert!(graph.weight(DType::Q8_0, rows, cols).is_err(), "{rows} × {cols}");
    }
    let [a, b] = [first, second].map(|rows| graph.input(DType::F32, rows, 2).unwrap());
    assert!(graph.add(Op::Add, &[a, b]).is_err(), "equal bounds don't make equal symbols");
    assert!(graph.output(a).is_err() && other.add(Op::Add, &[a, a]).is_err());
    let sum = graph.add(Op::Add, &[a, a]).unwrap();
    graph.output(sum).and(graph.output(sum)).unwrap();
    assert_eq!(graph.outputs(), [sum]);
}

#[test]
fn outputs_are_found_by_name() {
    let (mut graph, sum) = add(Op::Add, &[Floats(2), Floats(2)]);
    let sum = sum.unwrap();
    let square = graph.add(Op::Mul, &[sum, sum]).unwrap();
    for (name, value) in [("square", square), ("sum", sum), ("total", sum)] {
        graph.named_output(name, value).unwrap();
    }
    assert!(graph.named_output("sum", square).is_err());
    assert_eq!(graph.outputs(), [square, sum]);
    assert_eq!(["square", "total", "other"].map(|name| graph.find_output(name)), [Some(square), Some(sum), None]);
}

#[test]
fn a_weight_is_split_into_matrices_in_one_way() {
    let leaves = [Floats(8), Weight(DType::F16, 15, 8), Ids(2)];
    let (mut graph, result) = add(op::ExpertMatMul::new(3).into(), &leaves);
    let operands = graph.node(result.unwrap()).operands.clone();
    assert!(graph.add(Op::MatMul, &operands[..2]).is_err());
    graph.add(Op::Gather, &operands[1..]).unwrap();
    assert_eq!(graph.tensors().map(|(_, spec)| spec.usage()).collect::<Vec<_>>(), [Usage::Matrices(3)]);
}

fn count() -> impl Strategy<Value = usize> {
    prop_oneof![4 => 0..9_usize, 1 => prop::sample::select(vec![1 << 31, usize::MAX / 2 + 1, usize::MAX])]
}

proptest! {
    #![proptest_config(crate::planner::seeded())]

    /// Attributes cross the ABI as 32-bit words, so one that is accepted must fit.
    #[test]
    fn no_attribute_panics_or_exceeds_a_word(a in count(), b in count(), c in count()) {
        for (op, leaves, _) in valid() {
            let (op, used): (Op, &[usize]) = match op {
                Op::ExpertMatMul(_) => (op::ExpertMatMul::new(a).into(), &[a]),
                Op::TopK(_) => (op::TopK::new(a).into(), &[a]),
                Op::Norm(op) => (op::Norm::new(op.kind, a, 0.0).into(), &[a]),
                Op::Rope(op) => (op::Rope::new(a, op.pairing).into(), &[a]),
                Op::StoreKv(_) => (op::StoreKv::new(a).into(), &[a]),
                Op::Attention(_) => (op::Attention::new(a, b, 1.0, 0.0).into(), &[a, b]),
                Op::DeltaNet(_) => (op::DeltaNet::new(a, b).into(), &[a, b]),
                Op::Slice(_) => (op::Slice::new(a, b, c).into(), &[a, b, c]),
                Op::Transpose(_) => (op::Transpose::new(a, b).into(), &[a, b]),
                Op::Hadamard(_) => (op::Hadamard::new(a).into(), &[a]),
                _ => continue,
            };
            prop_assert!(add(op, &leaves).1.is_err() || used.iter().all(|&count| count < 1 << 31), "{op:?}");
        }
    }
}

//! Parts of a graph as graphs of their own.

use tensor_ir::{DType, Graph, Op, Subgraph, Usage, Value};

/// `result = x·matrixᵀ + x`, with an input that no node reads.
struct Example {
    graph: Graph,
    x: Value,
    unread: Value,
    matrix: Value,
    product: Value,
    result: Value,
}

fn example() -> Example {
    let mut graph = Graph::new();
    let rows = graph.symbol(4).unwrap();
    let x = graph.input(DType::F32, rows, 32).unwrap();
    let unread = graph.input(DType::I32, rows, 1).unwrap();
    let matrix = graph.weight(DType::F16, 32, 32).unwrap();
    let product = graph.add(Op::MatMul, &[x, matrix]).unwrap();
    let result = graph.add(Op::Add, &[product, x]).unwrap();
    graph.named_output("result", result).unwrap();
    Example { graph, x, unread, matrix, product, result }
}

fn originals(pairs: impl Iterator<Item = (Value, Value)>) -> Vec<Value> {
    pairs.map(|(original, _)| original).collect()
}

#[test]
fn parts_pass_on_what_later_parts_read() {
    let Example { graph, x, unread, product, result, .. } = example();
    let [first, second] = Subgraph::partition(&graph, &[vec![product], vec![result]]).unwrap().try_into().unwrap();
    assert_eq!(originals(first.inputs()), [x, unread]);
    assert_eq!(originals(first.outputs()), [product]);
    assert_eq!(originals(second.inputs()), [product, x]);
    assert_eq!(originals(second.outputs()), [result]);
    assert_eq!(second.graph().find_output("result"), second.local(result));
    assert_eq!(first.graph().find_output("result"), None);
    assert_eq!(second.graph().symbols(), graph.symbols());
}

#[test]
fn a_part_may_take_its_weights_in_other_types() {
    let Example { graph, matrix, product, result, .. } = example();
    let mut part = Subgraph::with_weight_types(&graph, &[product], |_| DType::Q4_0).unwrap();
    let tensors: Vec<_> = part.tensors().map(|(weight, spec)| (weight, spec.ty().dtype, spec.usage())).collect();
    assert_eq!(tensors, [(matrix, DType::Q4_0, Usage::Matrices(1))]);
    assert!(part.graph().outputs().is_empty());
    assert!(part.output(result).is_err());
    part.output(product).unwrap();
    assert_eq!(originals(part.outputs()), [product]);
}

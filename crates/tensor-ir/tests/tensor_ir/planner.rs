//! The planner never lets values that are alive together share a byte, and it does reuse memory.

use proptest::prelude::*;
use proptest::sample::Index;
use proptest::test_runner::{Config, RngSeed};
use tensor_ir::{DType, Graph, MemoryPlan, Op, Value, op};

pub(crate) fn seeded() -> Config {
    Config { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() }
}

/// Two earlier values, the result's columns, whether it is an output, and how much later than them it runs.
type Recipe = (Index, Index, usize, bool, usize);

/// A graph, and each node's step. A delay of zero fuses a node with an operand, and steps needn't follow the
/// nodes' order.
fn build(recipes: &[Recipe]) -> tensor_ir::Result<(Graph, Vec<usize>)> {
    let mut graph = Graph::new();
    let rows = graph.symbol(3)?;
    let (mut values, mut steps) = (vec![graph.input(DType::F32, rows, 5)?], vec![0]);
    for &(a, b, cols, is_output, delay) in recipes {
        let (a, b) = (*a.get(&values), *b.get(&values));
        let matrix = graph.weight(DType::F32, cols, graph.ty(a).cols)?;
        let resized = graph.add(Op::MatMul, &[a, matrix])?;
        let column = graph.add(op::Slice::new(graph.ty(b).cols, 0, 1), &[b])?;
        let sum = graph.add(Op::Add, &[resized, column])?;
        let (after_a, after_b) = (steps[a.index()] + delay, steps[b.index()] + delay / 2);
        steps.extend([0, after_a, after_b, after_a.max(after_b) + delay % 2]);
        values.extend([resized, sum]);
        if is_output {
            graph.output(sum)?;
        }
    }
    Ok((graph, steps))
}

/// Whether a value has been made by this step, and is made or read at this step or a later one.
fn is_alive(graph: &Graph, steps: &[usize], value: Value, now: usize) -> bool {
    let mut users = graph.nodes().filter(|(user, node)| *user == value || node.operands.contains(&value));
    steps[value.index()] <= now && users.any(|(user, _)| steps[user.index()] >= now)
}

proptest! {
    #![proptest_config(Config { cases: 100, ..seeded() })]

    #[test]
    fn live_values_never_overlap(
        recipes in prop::collection::vec(
            (any::<Index>(), any::<Index>(), 1..70_usize, prop::bool::weighted(0.2), 0..4_usize),
            1..12,
        ),
        align in prop::sample::select(vec![4, 64, 256]),
        fused in any::<bool>(),
    ) {
        let (graph, steps) = build(&recipes).unwrap();
        let steps = if fused { steps } else { (0..steps.len()).collect() };
        let plan = MemoryPlan::new(&graph, align, |value| steps[value.index()]);
        for (value, node) in graph.nodes() {
            let in_arena = !node.operands.is_empty() && !graph.outputs().contains(&value);
            prop_assert_eq!(plan.offset(value).is_some(), in_arena);
        }
        for &now in &steps {
            let mut taken: Vec<(usize, usize)> = graph
                .nodes()
                .filter_map(|(value, node)| {
                    Some((plan.offset(value)?, node.ty.bytes())).filter(|_| is_alive(&graph, &steps, value, now))
                })
                .collect();
            taken.sort_unstable();
            let mut end = 0;
            for (offset, bytes) in taken {
                prop_assert!(offset >= end && offset % align == 0, "step {now}");
                end = offset + bytes;
            }
            prop_assert!(end <= plan.bytes());
        }
    }
}

#[test]
fn a_long_chain_needs_two_buffers_and_a_fused_one_needs_all() {
    let mut graph = Graph::new();
    let mut x = graph.input(DType::F32, 4, 16).unwrap();
    for _ in 0..50 {
        x = graph.add(op::Scale::new(2.0), &[x]).unwrap();
    }
    assert_eq!(MemoryPlan::new(&graph, 64, Value::index).bytes(), 2 * 256);
    assert_eq!(MemoryPlan::new(&graph, 64, |_| 0).bytes(), 50 * 256);
}

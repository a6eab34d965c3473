//! A model's graph as stages. Each starts with the products of one input, and runs up to the next stage's input.

use std::collections::{BTreeSet, HashMap};

use brisq_models::ModelGraph;
use tensor_ir::{Graph, Op, Value};

#[derive(Default)]
pub(crate) struct Stage {
    /// The input of its products. The first stage has none, and only looks the tokens up.
    pub(crate) input: Option<Value>,
    /// Products with matrices that are to be rounded.
    pub(crate) products: Vec<Value>,
    /// Those matrices.
    pub(crate) matrices: Vec<Value>,
    /// Whether one of them is also a table that tokens are looked up in.
    pub(crate) is_table: bool,
    /// What it computes, in order.
    pub(crate) nodes: Vec<Value>,
    /// What later stages read, of this one and of earlier ones.
    pub(crate) kept: BTreeSet<Value>,
}

/// `is_rounded` judges a weight. The last stage keeps `result`.
pub(crate) fn split(graph: &Graph, is_rounded: impl Fn(Value) -> bool, result: Option<Value>) -> Vec<Stage> {
    let lookups = graph.nodes().filter(|(_, node)| node.op == Op::Gather);
    let tables: BTreeSet<Value> = lookups.map(|(_, node)| node.operands[0]).collect();
    let mut stages = vec![Stage::default()];
    let mut stores: HashMap<Value, Value> = HashMap::new();
    for (value, node) in graph.nodes().filter(|(_, node)| !node.operands.is_empty()) {
        let mut place = stages.len() - 1;
        match node.op {
            Op::MatMul | Op::ExpertMatMul(_) if is_rounded(node.operands[1]) => {
                // Other operands, such as the chosen experts, must exist when the stage starts.
                let can_join = |stage: &Stage| {
                    stage.input == Some(node.operands[0]) && node.operands[2..].iter().all(|&id| id < stage.products[0])
                };
                place = stages.iter().rposition(can_join).unwrap_or_else(|| {
                    stages.push(Stage { input: Some(node.operands[0]), ..Stage::default() });
                    stages.len() - 1
                });
                stages[place].products.push(value);
                stages[place].matrices.push(node.operands[1]);
                stages[place].is_table |= tables.contains(&node.operands[1]);
            }
            // A pool holds one sequence and lasts for one stage, so each attention stores its keys itself.
            op if is_store(op) => {
                stores.insert(node.operands[0], value);
                continue;
            }
            _ => {
                for store in node.operands.iter().filter_map(|pool| stores.get(pool)) {
                    if !stages[place].nodes.contains(store) {
                        stages[place].nodes.push(*store);
                    }
                }
            }
        }
        stages[place].nodes.push(value);
    }
    keep_what_is_read(graph, &mut stages, result);
    stages
}

/// The product with the output matrix, which the logits follow from.
pub(crate) fn output_product(model: &ModelGraph) -> Option<Value> {
    let graph = &model.graph;
    let mut chain =
        std::iter::successors(Some(model.main_output), |&value| graph.node(value).operands.first().copied());
    chain.find(|&value| graph.node(value).op == Op::MatMul)
}

/// Whether the op writes to the pool that is its first operand.
fn is_store(op: Op) -> bool {
    matches!(op, Op::StoreKv(_) | Op::StoreBlockKeys(_))
}

/// Also drops the nodes that lead to no product's input and not to `result`, such as those that finish the logits.
fn keep_what_is_read(graph: &Graph, stages: &mut [Stage], result: Option<Value>) {
    let mut wanted = BTreeSet::from_iter(result);
    for stage in stages.iter_mut().rev() {
        stage.kept = wanted.clone();
        let mut needed = Vec::new();
        for &value in stage.nodes.iter().rev() {
            let node = graph.node(value);
            if wanted.remove(&value) || is_store(node.op) {
                needed.push(value);
                wanted.extend(node.operands.iter().filter(|&&operand| !graph.node(operand).operands.is_empty()));
            }
        }
        needed.reverse();
        stage.nodes = needed;
        wanted.extend(stage.input);
    }
}

impl Stage {
    pub(crate) fn weight_count(&self, graph: &Graph) -> usize {
        self.matrices.iter().map(|&matrix| graph.ty(matrix)).map(|ty| ty.rows.bound() * ty.cols).sum()
    }

    /// The running sum that this stage's only product is added to, if it is: the model's residual stream.
    pub(crate) fn residual(&self, graph: &Graph) -> Option<Value> {
        let &[mut sum] = &self.products[..] else { return None };
        for &value in &self.nodes {
            let node = graph.node(value);
            let (Op::Add, &[a, b]) = (node.op, &node.operands[..]) else { continue };
            if a != sum && b != sum {
                continue;
            }
            let mut other = if a == sum { b } else { a };
            if graph.node(other).op == Op::Weight {
                sum = value;
                continue;
            }
            // The last layer picks the rows that get logits, which here are all.
            if graph.node(other).op == Op::Gather && self.nodes.contains(&other) {
                other = graph.node(other).operands[0];
            }
            let is_stored = !self.nodes.contains(&other) && !graph.node(other).operands.is_empty();
            return (is_stored && graph.ty(other).cols == graph.ty(sum).cols).then_some(other);
        }
        None
    }
}

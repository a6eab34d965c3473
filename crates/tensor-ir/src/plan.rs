//! The memory planner: one arena in which values that are never alive together share their bytes.

use std::cmp::Reverse;
use std::ops::RangeInclusive;

use crate::{Graph, Value};

/// Where each computed value lives in one arena, sized for the bounds of the graph's symbols.
#[derive(Clone, Debug)]
pub struct MemoryPlan {
    offsets: Vec<Option<usize>>,
    bytes: usize,
}

struct Block {
    value: Value,
    bytes: usize,
    steps: RangeInclusive<usize>,
}

impl MemoryPlan {
    /// Plans every computed value except the outputs, which like the inputs have buffers of their own.
    ///
    /// `step` says when a node runs. A backend that fuses nodes gives them the same step, and then none of their
    /// operands and results overlap; one that doesn't passes [`Value::index`]. Offsets are multiples of `align`.
    pub fn new(graph: &Graph, align: usize, step: impl Fn(Value) -> usize) -> Self {
        let mut last_use = vec![0; graph.nodes().len()];
        for (value, node) in graph.nodes().filter(|(_, node)| !node.operands.is_empty()) {
            for used in node.operands.iter().chain([&value]) {
                last_use[used.0] = last_use[used.0].max(step(value));
            }
        }
        let mut blocks: Vec<Block> = graph
            .nodes()
            .filter(|(value, node)| !node.operands.is_empty() && node.ty.cols > 0 && !graph.outputs().contains(value))
            .map(|(value, node)| Block {
                value,
                bytes: node.ty.bytes().next_multiple_of(align),
                steps: step(value)..=last_use[value.0],
            })
            .collect();
        // Large blocks go first, so that small ones fill the gaps between them.
        blocks.sort_by_key(|block| Reverse(block.bytes));

        let mut plan = Self { offsets: vec![None; last_use.len()], bytes: 0 };
        let mut by_offset: Vec<(usize, &Block)> = Vec::with_capacity(blocks.len());
        for block in &blocks {
            let offset = lowest_gap(block, &by_offset);
            by_offset.insert(by_offset.partition_point(|&(other, _)| other <= offset), (offset, block));
            plan.offsets[block.value.0] = Some(offset);
            plan.bytes = plan.bytes.max(offset.saturating_add(block.bytes));
        }
        plan
    }

    /// A value's offset in bytes, if it lives in the arena.
    pub fn offset(&self, value: Value) -> Option<usize> {
        self.offsets.get(value.0).copied().flatten()
    }

    /// The arena's size.
    pub fn bytes(&self) -> usize {
        self.bytes
    }
}

fn lowest_gap(block: &Block, by_offset: &[(usize, &Block)]) -> usize {
    let mut start: usize = 0;
    for &(offset, other) in by_offset {
        if other.steps.start() <= block.steps.end() && block.steps.start() <= other.steps.end() {
            if start.saturating_add(block.bytes) <= offset {
                break;
            }
            start = start.max(offset.saturating_add(other.bytes));
        }
    }
    start
}

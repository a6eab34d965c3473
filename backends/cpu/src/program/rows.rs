//! A stage of row ops. A task takes a few rows through all of them.

use std::sync::OnceLock;

use tensor_ir::{Graph, Node, Op, PAGE_TOKENS, Result, Value};

use super::matmul::Preparation;
use super::{Context, Stage, check_ids};
use crate::memory::Scratch;
use crate::ops::cache::Layout;
use crate::ops::rows::RowTask;
use crate::pool::Pool;

/// The most rows in a task. Neighbouring tokens share the cache lines of stored keys.
const TASK_ROWS: usize = 8;

pub(super) struct RowStage {
    nodes: Vec<(Value, Node)>,
    preparation: Option<Preparation>,
    scratch_bytes: usize,
}

/// The operand, if any, of which an op reads other rows than its own.
pub(super) fn whole_operand(op: &Op) -> Option<usize> {
    match op {
        Op::Gather => Some(0),
        Op::Angles(_) => Some(1),
        _ => None,
    }
}

impl RowStage {
    pub(super) fn new(graph: &Graph, nodes: &[Value], preparation: Option<Preparation>) -> Self {
        let nodes: Vec<(Value, Node)> = nodes.iter().map(|&value| (value, graph.node(value).clone())).collect();
        let stores = nodes.iter().filter(|(_, node)| matches!(node.op, Op::StoreKv(_)));
        let stored_row = stores.flat_map(|(_, node)| &node.operands[2..4]).map(|&row| graph.ty(row).row_bytes());
        Self { scratch_bytes: stored_row.max().unwrap_or(0), nodes, preparation }
    }

    /// # Safety
    /// No other task has this row.
    unsafe fn compute(&self, context: Context<'_>, row: usize, mut scratch: Scratch<'_>) -> Result<()> {
        let values = context.values;
        // SAFETY: this task alone writes this row of the stage's results, and reads each only after writing it. An
        // operand of one row that meets many, and one that is read whole, is from an earlier stage.
        unsafe {
            for (value, node) in &self.nodes {
                let own_row =
                    |operand: Value| values.row::<f32>(operand, if values.rows(operand) == 1 { 0 } else { row });
                if let Op::StoreKv(op) = node.op {
                    let slot = values.row::<u32>(node.operands[4], row);
                    check_ids("StoreKv", slot, values.rows(node.operands[0]) * PAGE_TOKENS)?;
                    for (side, &pool) in node.operands[..2].iter().enumerate() {
                        let (slot, heads) = (slot[0] as usize, own_row(node.operands[2 + side]));
                        store(context, pool, op.kv_heads, side == 0, slot, heads, scratch.lend());
                    }
                    continue;
                }
                let result = values.result(*value, row, 0..node.ty.cols);
                if node.op == Op::Gather {
                    gather(context, node.operands[0], values.row(node.operands[1], row), result, scratch.lend())?;
                    continue;
                }
                let mut operands: [&[f32]; 3] = [&[]; 3];
                for (index, (slot, &operand)) in operands.iter_mut().zip(&node.operands).enumerate() {
                    *slot = if whole_operand(&node.op) == Some(index) { values.all(operand) } else { own_row(operand) };
                }
                if let Op::MixExperts(_) = node.op {
                    check_ids("MixExperts", bytemuck::cast_slice(operands[2]), operands[1].len())?;
                }
                context.level.row(RowTask { op: &node.op, operands, result });
            }
            if let Some(preparation) = &self.preparation {
                preparation.prepare_row(context, row);
            }
        }
        Ok(())
    }
}

impl Stage for RowStage {
    fn run(&mut self, context: Context<'_>, pool: &mut Pool) -> Result<()> {
        let rows = context.values.rows(self.nodes[0].0);
        let task_rows = (rows / pool.threads()).clamp(1, TASK_ROWS);
        let failure = OnceLock::new();
        pool.run(rows.div_ceil(task_rows), &|task, mut scratch: Scratch<'_>| {
            for row in (task * task_rows..rows).take(task_rows) {
                // SAFETY: each row is in one task.
                if let Err(error) = unsafe { self.compute(context, row, scratch.lend()) } {
                    failure.get_or_init(|| error);
                }
            }
        });
        failure.into_inner().map_or(Ok(()), Err)
    }

    fn scratch_bytes(&self) -> usize {
        self.scratch_bytes
    }
}

/// # Safety
/// The running stage doesn't compute `table`.
unsafe fn gather(
    context: Context<'_>,
    table: Value,
    ids: &[u32],
    result: &mut [f32],
    mut scratch: Scratch<'_>,
) -> Result<()> {
    let values = context.values;
    check_ids("Gather", ids, values.rows(table))?;
    for (&id, result) in ids.iter().zip(result.chunks_exact_mut(values.cols(table))) {
        match values.tensor(table) {
            Some(weight) => weight.decode_row(id as usize, result, scratch.lend()),
            // SAFETY: the caller's promise.
            None => result.copy_from_slice(unsafe { values.row(table, id as usize) }),
        }
    }
    Ok(())
}

/// # Safety
/// No other task stores into `slot`, and none reads the pool.
unsafe fn store(
    context: Context<'_>,
    pool: Value,
    heads: usize,
    is_key: bool,
    slot: usize,
    row: &[f32],
    mut scratch: Scratch<'_>,
) {
    let pool = context.values.held(pool);
    let (layout, state) = (Layout::new(pool.ty, heads), pool.state());
    let encoded = scratch.take_slice(layout.encoded_bytes());
    for (head, values) in row.chunks_exact(layout.head_dim).enumerate() {
        context.level.to_cache(layout.dtype, values, encoded);
        let start = layout.head_start(slot / PAGE_TOKENS, head);
        layout.scatter(is_key, slot % PAGE_TOKENS, encoded, |offset, bytes| {
            // SAFETY: these bytes belong to this slot alone.
            unsafe { state.part_mut(start + offset, bytes.len()) }.copy_from_slice(bytes);
        });
    }
}

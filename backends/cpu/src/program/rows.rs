//! A stage of row ops. A task takes a few rows through all of them.

use std::sync::OnceLock;

use tensor_ir::{Error, Graph, Node, Op, PAGE_TOKENS, Result, Value};

use super::matmul::Preparation;
use super::{Context, Stage, check_ids};
use crate::memory::Scratch;
use crate::ops::cache::{Encoded, Layout, Side};
use crate::ops::rows::RowTask;
use crate::pool::Pool;

/// The most rows in a task. Neighbouring tokens share the cache lines of stored keys.
const TASK_ROWS: usize = 8;
/// The order of the operands of [`Op::StoreKv`].
const SIDES: [Side; 2] = [Side::Keys, Side::Values];

pub(super) struct RowStage {
    nodes: Vec<(Value, Node)>,
    preparation: Option<Preparation>,
    scratch_bytes: usize,
    /// Room to sort the slots of a store.
    slots: Vec<u32>,
}

/// The operand, if any, of which an op reads other rows than its own.
pub(super) fn whole_operand(op: &Op) -> Option<usize> {
    match op {
        Op::Gather => Some(0),
        Op::Angles(_) => Some(1),
        Op::StoreKv(_) => Some(4),
        _ => None,
    }
}

impl RowStage {
    pub(super) fn new(graph: &Graph, nodes: &[Value], preparation: Option<Preparation>) -> Self {
        let nodes: Vec<(Value, Node)> = nodes.iter().map(|&value| (value, graph.node(value).clone())).collect();
        let mut scratch_bytes = 0;
        for (_, node) in &nodes {
            if let Op::StoreKv(op) = node.op {
                for (side, &pool) in SIDES.into_iter().zip(&node.operands) {
                    let layout = Layout::new(side, graph.ty(pool), op.kv_heads);
                    scratch_bytes = scratch_bytes.max(Encoded::scratch_bytes(layout));
                }
            }
        }
        let slots = Vec::with_capacity(if scratch_bytes > 0 { nodes[0].1.ty.rows.bound() } else { 0 });
        Self { nodes, preparation, scratch_bytes, slots }
    }

    /// Two tasks that stored into one slot would race.
    fn check_slots(&mut self, context: Context<'_>) -> Result<()> {
        for (_, node) in self.nodes.iter().filter(|(_, node)| matches!(node.op, Op::StoreKv(_))) {
            self.slots.clear();
            // SAFETY: an earlier stage computed the slots.
            self.slots.extend(unsafe { context.values.all::<u32>(node.operands[4]) });
            check_ids("StoreKv", &self.slots, context.values.rows(node.operands[0]) * PAGE_TOKENS)?;
            self.slots.sort_unstable();
            if let Some([slot, _]) = self.slots.array_windows().find(|[a, b]| a == b) {
                return Err(Error::invalid(format!("StoreKv got id {slot} twice")));
            }
        }
        Ok(())
    }

    /// Tells the pools which pages the stores have filled. Attention reads a few kilobytes here and there, so with small
    /// pages it spends much of its time on page walks.
    fn report_full_pages(&self, context: Context<'_>) {
        for (_, node) in self.nodes.iter().filter(|(_, node)| matches!(node.op, Op::StoreKv(_))) {
            // SAFETY: an earlier stage computed the slots.
            let slots = unsafe { context.values.all::<u32>(node.operands[4]) };
            for slot in slots.iter().map(|&slot| slot as usize).filter(|slot| slot % PAGE_TOKENS == PAGE_TOKENS - 1) {
                for &pool in &node.operands[..2] {
                    let pool = context.values.held(pool);
                    let start = slot / PAGE_TOKENS * pool.ty.row_bytes();
                    pool.state().filled(start..start + pool.ty.row_bytes());
                }
            }
        }
    }

    /// # Safety
    /// No other task has this row, and the slots have been checked.
    unsafe fn compute(&self, context: Context<'_>, row: usize, mut scratch: Scratch<'_>) -> Result<()> {
        let values = context.values;
        // SAFETY: this task alone writes this row of the stage's results, and reads each only after writing it. An
        // operand of one row that meets many, and one that is read whole, is from an earlier stage.
        unsafe {
            for (value, node) in &self.nodes {
                let own_row =
                    |operand: Value| values.row::<f32>(operand, if values.rows(operand) == 1 { 0 } else { row });
                if let Op::StoreKv(op) = node.op {
                    store(context, op.kv_heads, &node.operands, row, scratch.lend());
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
        self.check_slots(context)?;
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
        self.report_full_pages(context);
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
            Some(weight) => weight.decode_row(id as usize, result, scratch.lend())?,
            // SAFETY: the caller's promise.
            None => result.copy_from_slice(unsafe { values.row(table, id as usize) }),
        }
    }
    Ok(())
}

/// Stores one row's keys and values. The operands are those of [`Op::StoreKv`].
///
/// # Safety
/// No other task has this row or its slot, and none reads the pools.
unsafe fn store(context: Context<'_>, heads: usize, operands: &[Value], row: usize, mut scratch: Scratch<'_>) {
    let values = context.values;
    // SAFETY: the caller's promise.
    let entries = unsafe { [values.row::<f32>(operands[2], row), values.row(operands[3], row)] };
    // SAFETY: the caller's promise.
    let slot = unsafe { values.row::<u32>(operands[4], row) }[0] as usize;
    let is_broken = entries.iter().any(|entry| entry.iter().fold(false, |seen, value| seen | value.is_nan()));
    for ((&pool, entry), side) in operands.iter().zip(entries).zip(SIDES) {
        let pool = values.held(pool);
        let layout = Layout::new(side, pool.ty, heads);
        let state = pool.state();
        let mut encoded = Encoded::new(layout, scratch.lend());
        for (head, entry) in entry.chunks_exact(layout.head_dim).enumerate() {
            context.level.to_cache(layout, entry, &mut encoded);
            if side == Side::Keys && is_broken {
                encoded.spoil();
            }
            let start = layout.head_start(slot / PAGE_TOKENS, head);
            encoded.scatter(layout, slot % PAGE_TOKENS, |offset, bytes| {
                // SAFETY: these bytes belong to this slot alone.
                unsafe { state.part_mut(start + offset, bytes.len()) }.copy_from_slice(bytes);
            });
        }
    }
}

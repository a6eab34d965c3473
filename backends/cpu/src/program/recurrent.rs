//! The recurrent stages. Columns are independent, so a task takes a few of them through all the tokens in order,
//! with their state in cache. A state's row holds each task's part in one piece.

use std::ops::Range;

use tensor_ir::{Graph, Op, Result, Value};

use super::{Context, Stage, check_ids};
use crate::ops::recurrent::{ConvolutionTask, DELTA_COLUMNS, DeltaTask};
use crate::pool::Pool;
use crate::simd::prefetch_run;

const CONVOLUTION_COLUMNS: usize = 256;

/// Part of one row of a recurrent state.
///
/// # Safety
/// No other task has this part.
unsafe fn state_part(context: Context<'_>, state: Value, row: u32, part: Range<usize>) -> &mut [f32] {
    let start = row as usize * context.values.cols(state) + part.start;
    // SAFETY: the caller's promise.
    bytemuck::cast_slice_mut(unsafe { context.values.held(state).state().part_mut(4 * start, 4 * part.len()) })
}

pub(super) struct ConvolutionStage {
    result: Value,
    operands: [Value; 4],
    taps: usize,
}

impl ConvolutionStage {
    pub(super) fn new(graph: &Graph, result: Value) -> Self {
        let operands = std::array::from_fn(|index| graph.node(result).operands[index]);
        Self { result, operands, taps: graph.ty(operands[1]).cols }
    }
}

impl Stage for ConvolutionStage {
    fn run(&mut self, context: Context<'_>, pool: &mut Pool) -> Result<()> {
        let values = context.values;
        let [x, kernel, state, ids] = self.operands;
        // SAFETY: earlier stages computed the operands.
        let kernel = unsafe { values.all::<f32>(kernel) };
        // SAFETY: as above.
        let ids = unsafe { values.all::<u32>(ids) };
        check_ids("CausalConv", ids, values.rows(state))?;
        let all_cols = values.cols(x);
        let earlier = self.taps - 1;
        pool.run(all_cols.div_ceil(CONVOLUTION_COLUMNS), &|task, mut scratch| {
            let cols = task * CONVOLUTION_COLUMNS..all_cols.min((task + 1) * CONVOLUTION_COLUMNS);
            let taps: &mut [f32] = scratch.take_slice(self.taps * cols.len());
            let columns = &kernel[cols.start * self.taps..cols.end * self.taps];
            transpose(columns, self.taps, taps);
            for (token, &id) in ids.iter().enumerate() {
                // SAFETY: this task alone has these columns of the state and of the result.
                context.level.convolve(unsafe {
                    ConvolutionTask {
                        x: &values.row(x, token)[cols.clone()],
                        taps,
                        history: state_part(context, state, id, earlier * cols.start..earlier * cols.end),
                        result: values.result(self.result, token, cols.clone()),
                    }
                });
            }
        });
        Ok(())
    }

    fn scratch_bytes(&self) -> usize {
        self.taps * CONVOLUTION_COLUMNS * size_of::<f32>()
    }
}

/// Lays a kernel out tap by tap. With the usual four taps, blocks of 4 × 4 let the compiler use vectors.
fn transpose(columns: &[f32], count: usize, taps: &mut [f32]) {
    let width = columns.len() / count;
    if count == 4 && width.is_multiple_of(4) {
        let taps = taps.as_chunks_mut::<4>().0;
        for (index, block) in columns.as_chunks::<4>().0.as_chunks::<4>().0.iter().copied().enumerate() {
            for tap in 0..4 {
                taps[tap * width / 4 + index] = block.map(|column| column[tap]);
            }
        }
        return;
    }
    for (tap, taps) in taps.chunks_exact_mut(width).enumerate() {
        for (slot, column) in taps.iter_mut().zip(columns.chunks_exact(count)) {
            *slot = column[tap];
        }
    }
}

/// The delta rule, or the selective scan, which has the same operands and state.
pub(super) struct DeltaStage {
    op: Op,
    key_heads: usize,
    value_heads: usize,
    result: Value,
    operands: [Value; 7],
}

impl DeltaStage {
    pub(super) fn new(graph: &Graph, result: Value) -> Self {
        let node = graph.node(result);
        let (key_heads, value_heads) = match node.op {
            Op::DeltaNet(op) => (op.key_heads, op.value_heads),
            Op::SelectiveScan(op) => (op.groups, op.heads),
            _ => unreachable!("the schedule matched the op"),
        };
        Self {
            op: node.op,
            key_heads,
            value_heads,
            result,
            operands: std::array::from_fn(|index| node.operands[index]),
        }
    }
}

impl Stage for DeltaStage {
    fn run(&mut self, context: Context<'_>, pool: &mut Pool) -> Result<()> {
        let values = context.values;
        let [q, k, v, log_decay, beta, state, ids] = self.operands;
        // SAFETY: an earlier stage computed the ids.
        let ids = unsafe { values.all::<u32>(ids) };
        check_ids(self.op.name(), ids, values.rows(state))?;
        let key_dim = values.cols(q) / self.key_heads;
        let value_dim = values.cols(v) / self.value_heads;
        let is_scan = matches!(self.op, Op::SelectiveScan(_));
        let row_lens = [q, k, v].map(|operand| values.cols(operand));
        let parts = value_dim.div_ceil(DELTA_COLUMNS);
        pool.run(self.value_heads * parts, &|task, _| {
            let head = task / parts;
            let first = task % parts * DELTA_COLUMNS;
            let cols = head * value_dim + first..head * value_dim + value_dim.min(first + DELTA_COLUMNS);
            let key_head = if is_scan { head / (self.value_heads / self.key_heads) } else { head % self.key_heads };
            let key_start = key_head * key_dim;
            for (token, &id) in ids.iter().enumerate() {
                // SAFETY: earlier stages computed the operands, and this task alone has these columns of the state
                // and of the result.
                let step = unsafe {
                    let q = &values.row::<f32>(q, token)[key_start..][..key_dim];
                    let k = &values.row(k, token)[key_start..][..key_dim];
                    let v = &values.row(v, token)[cols.clone()];
                    let matrix = state_part(context, state, id, key_dim * cols.start..key_dim * cols.end);
                    // In the scan, a sequence's last token fetches the next task's matrix.
                    let stays = ids.get(token + 1) == Some(&id);
                    let ahead = if stays { matrix.as_ptr() } else { matrix.as_ptr_range().end };
                    if token + 1 < ids.len() {
                        for (part, row_len) in [q, k, v].into_iter().zip(row_lens) {
                            prefetch_run(part.as_ptr().wrapping_add(row_len).cast(), size_of_val(part));
                        }
                    }
                    DeltaTask {
                        q,
                        k,
                        v,
                        log_decay: values.row(log_decay, token)[head],
                        beta: values.row(beta, token)[head],
                        matrix,
                        result: values.result(self.result, token, cols.clone()),
                        ahead: ahead.cast(),
                    }
                };
                if is_scan { context.level.selective_scan(step) } else { context.level.delta_rule(step) }
            }
        });
        Ok(())
    }
}

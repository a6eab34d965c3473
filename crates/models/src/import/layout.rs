//! Moving a tensor's values around. Each result is computed when its bytes are asked for, and keeps its type.
//! Only a quantized tensor whose blocks would be cut becomes F32.

use brisq_formats::Tensor;

use super::names;
use crate::refusal::damaged;
use crate::{Result, values};

/// A new order for a matrix's rows or columns. A vector's values count as rows.
#[derive(Clone, Copy)]
pub(crate) struct Reorder {
    pub(crate) of_columns: bool,
    /// How many of the first stay.
    skip: usize,
    order: Order,
}

#[derive(Clone, Copy)]
enum Order {
    /// Each run of `[outer][inner][width]` becomes `[inner][outer][width]`.
    Transposed([usize; 3]),
    /// Each of the groups has parts of these widths. The first parts of all groups come first, and so on.
    ByPart { groups: usize, widths: [usize; 4] },
}

impl Reorder {
    pub(crate) fn rows(skip: usize, run: [usize; 3]) -> Self {
        Self { of_columns: false, skip, order: Order::Transposed(run) }
    }

    pub(crate) fn columns(run: [usize; 3]) -> Self {
        Self { of_columns: true, skip: 0, order: Order::Transposed(run) }
    }

    pub(crate) fn rows_by_part(groups: usize, widths: [usize; 4]) -> Self {
        Self { of_columns: false, skip: 0, order: Order::ByPart { groups, widths } }
    }

    pub(crate) fn apply(self, name: &str, tensor: &Tensor) -> Result<Tensor> {
        let run = match self.order {
            Order::Transposed([outer, inner, width]) => outer.saturating_mul(inner).saturating_mul(width),
            Order::ByPart { groups, widths } => groups.saturating_mul(widths.iter().sum()),
        };
        let len = if self.of_columns { tensor.row_len() } else { tensor.dims().last().copied().unwrap_or(1) };
        let fits = len.checked_sub(self.skip).is_some_and(|moved| moved > 0 && moved.is_multiple_of(run));
        if !fits || tensor.byte_len() == 0 {
            return Err(damaged(format_args!("the tensor {name} is {tensor:?}, which doesn't fit the model's heads")));
        }
        let dtype = tensor.dtype();
        match self.order {
            Order::Transposed([1, _, _] | [_, 1, _]) => return Ok(tensor.clone()),
            // Quantized columns can only move in whole blocks.
            Order::Transposed([_, _, width]) if self.of_columns && !width.is_multiple_of(dtype.block_len()) => {
                return self.apply(name, &values::to_f32(tensor)?);
            }
            _ => {}
        }
        let row_bytes = tensor.byte_len() / len;
        let bytes = move |count| {
            if self.of_columns { count / dtype.block_len() * dtype.block_bytes() } else { count * row_bytes }
        };
        rearranged(tensor, tensor.dims(), move |from, to| {
            for line in from.chunks_exact(bytes(len)) {
                let (kept, moved) = line.split_at(bytes(self.skip));
                to.extend_from_slice(kept);
                for run in moved.chunks_exact(bytes(run)) {
                    match self.order {
                        Order::Transposed([_, inner, width]) => transpose_into(to, run, inner, bytes(width)),
                        Order::ByPart { widths, .. } => gather_parts_into(to, run, widths.map(bytes)),
                    }
                }
            }
        })
    }
}

/// Appends the first part of every group, then the second, and so on. `parts` has their lengths.
fn gather_parts_into(to: &mut Vec<u8>, from: &[u8], parts: [usize; 4]) {
    let mut start = 0;
    for len in parts {
        for group in from.chunks_exact(parts.iter().sum()) {
            to.extend_from_slice(&group[start..start + len]);
        }
        start += len;
    }
}

/// Appends a matrix with rows of `cols` items of `item` bytes, column by column.
fn transpose_into(to: &mut Vec<u8>, from: &[u8], cols: usize, item: usize) {
    for col in 0..cols {
        for row in from.chunks_exact(cols * item) {
            to.extend_from_slice(&row[col * item..][..item]);
        }
    }
}

fn rearranged(
    tensor: &Tensor,
    dims: &[usize],
    fill: impl Fn(&[u8], &mut Vec<u8>) + Send + Sync + 'static,
) -> Result<Tensor> {
    let original = tensor.clone();
    let byte_len = tensor.dtype().bytes_for(dims.iter().product()).unwrap_or(0);
    Tensor::lazy(tensor.dtype(), dims, move || {
        let mut bytes = Vec::with_capacity(byte_len);
        fill(&original.data()?, &mut bytes);
        Ok(bytes.into())
    })
}

/// Stacks the experts' own tensors into one, or joins a table's shards. They must be numbered from zero.
pub(super) fn stack(name: &str, mut experts: Vec<(usize, Tensor)>) -> Result<Tensor> {
    experts.sort_by_key(|&(expert, _)| expert);
    let first = experts[0].1.clone();
    let is_sharded = name.ends_with(names::SHARDED);
    let compared_dims = |tensor: &Tensor| if is_sharded { vec![tensor.row_len()] } else { tensor.dims().to_vec() };
    for (place, (expert, tensor)) in experts.iter().enumerate() {
        if *expert != place || tensor.dtype() != first.dtype() || compared_dims(tensor) != compared_dims(&first) {
            let part = if is_sharded { "shard" } else { "expert" };
            return Err(damaged(format_args!("{part} {place} of {name} is missing, or unlike the others")));
        }
    }
    if is_sharded {
        return Tensor::joined(experts.into_iter().map(|(_, shard)| shard).collect());
    }
    Tensor::lazy(first.dtype(), &[first.dims(), &[experts.len()]].concat(), move || {
        let mut bytes = Vec::with_capacity(experts[0].1.byte_len() * experts.len());
        for (_, tensor) in &experts {
            bytes.extend_from_slice(&tensor.data()?);
        }
        Ok(bytes.into())
    })
}

/// Joins two matrices of one shape and type, so that each row of `left` is followed by that of `right`.
pub(super) fn side_by_side(name: &str, left: &Tensor, right: Tensor) -> Result<Tensor> {
    let is_alike = left.dims() == right.dims() && left.dtype() == right.dtype() && left.byte_len() > 0;
    let (&[cols, rows], true) = (left.dims(), is_alike) else {
        return Err(damaged(format_args!("the halves of {name} are {left:?} and {right:?}, which don't fit together")));
    };
    let row_bytes = left.byte_len() / rows;
    let left = left.clone();
    Tensor::lazy(left.dtype(), &[2 * cols, rows], move || {
        let mut bytes = Vec::with_capacity(2 * left.byte_len());
        for (first, second) in left.data()?.chunks_exact(row_bytes).zip(right.data()?.chunks_exact(row_bytes)) {
            bytes.extend_from_slice(first);
            bytes.extend_from_slice(second);
        }
        Ok(bytes.into())
    })
}

/// The length of a row, the rows of an expert, and the experts.
pub(super) fn expert_dims(name: &str, tensor: &Tensor) -> Result<[usize; 3]> {
    let dims = tensor.dims().try_into().ok().filter(|_| tensor.byte_len() > 0);
    dims.ok_or_else(|| {
        damaged(format_args!("the tensor {name} is {tensor:?}, but should hold a matrix for each expert"))
    })
}

/// Splits each expert's matrix into the first half of its rows and the second.
pub(super) fn halves(name: &str, tensor: &Tensor) -> Result<[Tensor; 2]> {
    let [_, rows, _] = expert_dims(name, tensor)?;
    split_rows(name, tensor, [rows / 2; 2])
}

/// Splits a matrix, or each expert's, into parts with these numbers of rows.
pub(crate) fn split_rows<const N: usize>(name: &str, tensor: &Tensor, parts: [usize; N]) -> Result<[Tensor; N]> {
    let rows = parts.iter().sum::<usize>();
    if tensor.dims().get(1) != Some(&rows) || tensor.byte_len() == 0 {
        return Err(damaged(format_args!("the tensor {name} is {tensor:?}, but should have {parts:?} rows")));
    }
    let row_bytes = tensor.byte_len() / (tensor.value_count() / tensor.row_len());
    let mut results = parts.map(|_| tensor.clone());
    let mut first = 0;
    for (result, count) in results.iter_mut().zip(parts) {
        let mut dims = tensor.dims().to_vec();
        dims[1] = count;
        *result = rearranged(tensor, &dims, move |from, to| {
            for matrix in from.chunks_exact(rows * row_bytes) {
                to.extend_from_slice(&matrix[first * row_bytes..][..count * row_bytes]);
            }
        })?;
        first += count;
    }
    Ok(results)
}

/// Gives a convolution's kernel a row of F32 taps for each channel, without PyTorch's dimension of one.
pub(crate) fn convolution_kernel(_name: &str, kernel: &Tensor) -> Result<Tensor> {
    match *kernel.dims() {
        [taps, 1, channels] => values::to_f32(&kernel.reshape(&[taps, channels])?),
        _ => values::to_f32(kernel),
    }
}

pub(crate) fn transposed_matrix(name: &str, matrix: &Tensor) -> Result<Tensor> {
    let one_expert = transposed(name, &matrix.reshape(&[matrix.dims(), &[1]].concat())?, RowSelection::ALL)?;
    one_expert.reshape(&one_expert.dims()[..2])
}

/// Every `step`-th row, starting at `first`.
#[derive(Clone, Copy)]
pub(crate) struct RowSelection {
    pub(super) first: usize,
    pub(super) step: usize,
}

impl RowSelection {
    pub(crate) const ALL: Self = Self { first: 0, step: 1 };
}

/// Transposes each expert's matrix, and keeps the chosen rows of the result.
pub(crate) fn transposed(name: &str, tensor: &Tensor, chosen: RowSelection) -> Result<Tensor> {
    let [cols, rows, experts] = expert_dims(name, tensor)?;
    if tensor.dtype().is_quantized() {
        return transposed(name, &values::to_f32(tensor)?, chosen);
    }
    let transpose = match tensor.dtype().bytes_for(1) {
        Some(2) if cols.is_multiple_of(chosen.step) => transpose_values::<2>,
        Some(4) if cols.is_multiple_of(chosen.step) => transpose_values::<4>,
        _ => return Err(damaged(format_args!("the tensor {name} is {tensor:?}, which doesn't fit the experts"))),
    };
    rearranged(tensor, &[rows, cols / chosen.step, experts], move |from, to| {
        to.resize(from.len() / chosen.step, 0);
        let len = from.len() / experts;
        for (from, to) in from.chunks_exact(len).zip(to.chunks_exact_mut(len / chosen.step)) {
            transpose(from, to, rows, chosen);
        }
    })
}

fn transpose_values<const BYTES: usize>(from: &[u8], to: &mut [u8], rows: usize, chosen: RowSelection) {
    /// The rows that are read side by side, few enough to stay in the cache.
    const BAND: usize = 64;
    let from = from.as_chunks::<BYTES>().0;
    let to = to.as_chunks_mut::<BYTES>().0;
    let cols = from.len() / rows;
    for (band, from) in from.chunks(BAND * cols).enumerate() {
        for (to, col) in to.chunks_exact_mut(rows).zip((chosen.first..cols).step_by(chosen.step)) {
            for (to, row) in to[band * BAND..].iter_mut().zip(from.chunks_exact(cols)) {
                *to = row[col];
            }
        }
    }
}

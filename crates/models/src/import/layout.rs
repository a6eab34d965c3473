//! Moving a tensor's values around. Each result is computed when its bytes are asked for, and keeps its type.

use brisq_formats::Tensor;

use crate::Result;
use crate::refusal::damaged;

/// A new order for a matrix's rows or columns. The first `skip` stay, and then each run of `[outer][inner][width]`
/// becomes `[inner][outer][width]`. A vector's values count as rows.
#[derive(Clone, Copy)]
pub(crate) struct Reorder {
    pub(crate) of_columns: bool,
    skip: usize,
    run: [usize; 3],
}

impl Reorder {
    pub(crate) fn rows(skip: usize, run: [usize; 3]) -> Self {
        Self { of_columns: false, skip, run }
    }

    pub(crate) fn columns(run: [usize; 3]) -> Self {
        Self { of_columns: true, skip: 0, run }
    }

    pub(crate) fn apply(self, name: &str, tensor: &Tensor) -> Result<Tensor> {
        let [outer, inner, width] = self.run;
        let run = outer.saturating_mul(inner).saturating_mul(width);
        let len = if self.of_columns { tensor.row_len() } else { tensor.dims().last().copied().unwrap_or(1) };
        let fits = len.checked_sub(self.skip).is_some_and(|moved| moved > 0 && moved.is_multiple_of(run));
        if !fits || tensor.byte_len() == 0 || (self.of_columns && tensor.dtype().is_quantized()) {
            return Err(damaged(format_args!("the tensor {name} is {tensor:?}, which doesn't fit the model's heads")));
        }
        if outer == 1 || inner == 1 {
            return Ok(tensor.clone());
        }
        let item = if self.of_columns { tensor.dtype().block_bytes() } else { tensor.byte_len() / len };
        rearranged(tensor, tensor.dims(), move |from, to| {
            for line in from.chunks_exact(len * item) {
                let (kept, moved) = line.split_at(self.skip * item);
                to.extend_from_slice(kept);
                for run in moved.chunks_exact(run * item) {
                    transpose_into(to, run, inner, width * item);
                }
            }
        })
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

/// Stacks the experts' own tensors into one. They must be numbered from zero.
pub(super) fn stack(name: &str, mut experts: Vec<(usize, Tensor)>) -> Result<Tensor> {
    experts.sort_by_key(|&(expert, _)| expert);
    let first = experts[0].1.clone();
    for (place, (expert, tensor)) in experts.iter().enumerate() {
        if *expert != place || (tensor.dtype(), tensor.dims()) != (first.dtype(), first.dims()) {
            return Err(damaged(format_args!("expert {place} of {name} is missing, or unlike the others")));
        }
    }
    Tensor::lazy(first.dtype(), &[first.dims(), &[experts.len()]].concat(), move || {
        let mut bytes = Vec::with_capacity(experts[0].1.byte_len() * experts.len());
        for (_, tensor) in &experts {
            bytes.extend_from_slice(&tensor.data()?);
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
    let [cols, rows, experts] = expert_dims(name, tensor)?;
    if !rows.is_multiple_of(2) {
        return Err(damaged(format_args!("the tensor {name} is {tensor:?}, which can't be halved")));
    }
    let half_bytes = tensor.byte_len() / experts / 2;
    let half = |first: usize| {
        rearranged(tensor, &[cols, rows / 2, experts], move |from, to| {
            for half in from.chunks_exact(half_bytes).skip(first).step_by(2) {
                to.extend_from_slice(half);
            }
        })
    };
    Ok([half(0)?, half(1)?])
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

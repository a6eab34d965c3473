//! Weights, as the host holds them.

use std::sync::Arc;

use tensor_ir::{Bytes, Error, Result, Type};

use crate::layout::{Layout, Planes};
use crate::store::Store;

/// The values that are packed at a time, so that they stay in the processor's cache.
const PIECE_VALUES: usize = 1 << 16;
/// The least that is worth a thread.
const THREAD_VALUES: usize = 1 << 20;

pub(crate) enum Weight {
    /// A table or a vector, in GGUF's layout.
    Plain(Type, Bytes),
    Matrix(Matrix),
}

pub(crate) struct Matrix {
    pub(crate) ty: Type,
    pub(crate) layout: Layout,
    /// Where its planes are in the store.
    pub(crate) offsets: Planes<u64>,
    store: Arc<Store>,
}

impl Weight {
    pub(crate) fn ty(&self) -> Type {
        match self {
            Self::Plain(ty, _) | Self::Matrix(Matrix { ty, .. }) => *ty,
        }
    }

    /// Decodes whole rows, from this one on.
    pub(crate) fn rows(&self, first: usize, values: &mut [f32]) -> Result<()> {
        match self {
            Self::Plain(ty, bytes) => {
                let bytes = &bytes[first * ty.row_bytes()..][..values.len() / ty.cols * ty.row_bytes()];
                brisq_quant::decode(ty.dtype, bytes, values).map_err(|error| Error::invalid(error.to_string()))
            }
            Self::Matrix(matrix) => {
                let (offsets, lens) = (matrix.offsets_of(first), matrix.layout.plane_bytes(values.len()));
                let [codes, scales, zeros] = [0, 1, 2].map(|plane| matrix.store.read(offsets[plane], lens[plane]));
                matrix.layout.unpack(&[codes?, scales?, zeros?], values);
                Ok(())
            }
        }
    }

    /// The bits of an F32 or I32 weight.
    pub(crate) fn words(&self) -> Result<Vec<u32>> {
        Ok(match self {
            Self::Plain(_, bytes) => bytemuck::pod_collect_to_vec(bytes),
            Self::Matrix(matrix) => {
                bytemuck::pod_collect_to_vec(&matrix.store.read(matrix.offsets[0], matrix.ty.bytes())?)
            }
        })
    }
}

impl Matrix {
    pub(crate) fn new(ty: Type, layout: Layout, bytes: &[u8], store: Arc<Store>) -> Result<Self> {
        let rows = ty.rows.bound();
        let [codes, scales, zeros] = layout.plane_bytes(rows * ty.cols).map(|bytes| store.reserve(bytes));
        let matrix = Self { ty, layout, offsets: [codes?, scales?, zeros?], store };

        let threads = std::thread::available_parallelism().map_or(1, usize::from);
        let share = rows.div_ceil(threads).max(THREAD_VALUES / ty.cols);
        std::thread::scope(|scope| {
            let (mut shares, matrix) = (bytes.chunks(share * ty.row_bytes()).enumerate(), &matrix);
            let own = shares.next();
            let others: Vec<_> =
                shares.map(|(index, bytes)| scope.spawn(move || matrix.fill(index * share, bytes))).collect();
            own.map_or(Ok(()), |(_, bytes)| matrix.fill(0, bytes))?;
            others
                .into_iter()
                .try_for_each(|other| other.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)))
        })?;
        Ok(matrix)
    }

    fn fill(&self, first_row: usize, bytes: &[u8]) -> Result<()> {
        let rows = PIECE_VALUES.div_ceil(self.ty.cols);
        for (index, piece) in bytes.chunks(rows * self.ty.row_bytes()).enumerate() {
            let planes = self.offsets_of(first_row + index * rows).into_iter().zip(self.layout.pack(piece));
            planes
                .filter(|plane| !plane.1.is_empty())
                .try_for_each(|(offset, plane)| self.store.write(offset, &plane))?;
        }
        Ok(())
    }

    fn offsets_of(&self, row: usize) -> Planes<u64> {
        let before = self.layout.plane_bytes(row * self.ty.cols);
        [0, 1, 2].map(|plane| self.offsets[plane] + before[plane] as u64)
    }
}

//! Weights and states, both held in GGUF's layout and decoded at each use.

use std::sync::{Mutex, PoisonError};

use tensor_ir::{Bytes, Error, ErrorKind, Result, Type};

use super::matrix::{Floats, Ids, Matrix};

/// One of the interpreter's weights or states.
#[derive(Debug)]
pub struct Tensor {
    ty: Type,
    storage: Storage,
}

#[derive(Debug)]
enum Storage {
    Weight(Bytes),
    State(Mutex<Vec<u8>>),
}

impl Tensor {
    pub(super) fn weight(ty: Type, bytes: Bytes) -> Self {
        Self { ty, storage: Storage::Weight(bytes) }
    }

    pub(super) fn state(ty: Type) -> Result<Self> {
        let zeros = bytemuck::try_zeroed_vec(ty.bytes())
            .map_err(|()| Error::new(ErrorKind::OutOfMemory, format!("there is no memory for a state of {ty}")))?;
        Ok(Self { ty, storage: Storage::State(Mutex::new(zeros)) })
    }

    pub(super) fn rows(&self) -> usize {
        self.ty.rows.bound()
    }

    pub(super) fn cols(&self) -> usize {
        self.ty.cols
    }

    pub(super) fn row(&self, row: usize) -> Vec<f32> {
        self.part(row, self.cols())
    }

    pub(super) fn floats(&self) -> Floats {
        Matrix::new(self.cols(), self.part(0, self.rows() * self.cols()))
    }

    pub(super) fn ids(&self) -> Ids {
        let words = |bytes: &[u8]| bytes.as_chunks().0.iter().copied().map(u32::from_le_bytes).collect();
        Matrix::new(self.cols(), self.read(0, self.ty.bytes(), words))
    }

    /// Decodes the run of `width` values with this index, counted through all rows.
    pub(super) fn part(&self, index: usize, width: usize) -> Vec<f32> {
        let len = self.bytes_for(width);
        let mut values = vec![0.0; width];
        self.read(index * len, len, |bytes| brisq_quant::decode(self.ty.dtype, bytes, &mut values))
            .expect("the graph checked the type and the length");
        values
    }

    /// Rounds `values` to the state's type, and stores them where [`Tensor::part`] finds them.
    pub(super) fn set_part(&self, index: usize, values: &[f32]) {
        let len = self.bytes_for(values.len());
        self.write(index * len, len, |bytes| brisq_quant::encode(self.ty.dtype, values, bytes))
            .expect("the graph checked the type and the length");
    }

    pub(super) fn read<R>(&self, start: usize, len: usize, read: impl FnOnce(&[u8]) -> R) -> R {
        match &self.storage {
            Storage::Weight(bytes) => read(&bytes[start..][..len]),
            Storage::State(_) => self.write(start, len, |bytes| read(bytes)),
        }
    }

    pub(super) fn write<R>(&self, start: usize, len: usize, write: impl FnOnce(&mut [u8]) -> R) -> R {
        let Storage::State(bytes) = &self.storage else { unreachable!("only states are written") };
        write(&mut bytes.lock().unwrap_or_else(PoisonError::into_inner)[start..][..len])
    }

    fn bytes_for(&self, values: usize) -> usize {
        self.ty.dtype.bytes_for(values).expect("the graph checked that blocks divide rows and heads")
    }
}

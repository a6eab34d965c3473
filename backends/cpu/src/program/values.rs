//! Where each value of a program is during a run.

use std::ops::Range;
use std::sync::Arc;

use bytemuck::Pod;
use tensor_ir::backend::Frame;
use tensor_ir::{DType, Dim, Graph, MemoryPlan, Op, Result, Symbol, Value};

use crate::memory::{Region, Scratch};
use crate::tensor::{Storage, Tensor};

pub(super) struct Values {
    places: Vec<Place>,
    tensors: Vec<Option<Arc<Tensor>>>,
    inputs: Vec<Value>,
    outputs: Vec<Value>,
    symbols: Vec<(Symbol, usize)>,
    arena: Region,
    /// Plain copies of the F32 matrices and stored tables that are ordinary operands too.
    _copies: Vec<Vec<f32>>,
}

struct Place {
    /// Null for a tensor that isn't plain words.
    start: *mut u32,
    rows: Dim,
    cols: usize,
}

// SAFETY: the pointers are into memory that `Values` owns, or into the frame, which is bound anew for each run.
// The methods that follow them say what their callers must keep apart.
unsafe impl Send for Values {}
// SAFETY: as above.
unsafe impl Sync for Values {}

impl Values {
    pub(super) fn new(graph: &Graph, given: &[Arc<Tensor>], plan: &MemoryPlan) -> Result<Self> {
        let arena = Region::dense(plan.bytes())?;
        let place = |(value, node): (Value, &tensor_ir::Node)| {
            let start = plan.offset(value).map_or(std::ptr::null_mut(), |offset| arena.start().wrapping_add(offset));
            Place { start: start.cast(), rows: node.ty.rows, cols: node.ty.cols }
        };
        let mut places: Vec<Place> = graph.nodes().map(place).collect();
        let mut tensors = vec![None; places.len()];
        for ((value, _), tensor) in graph.tensors().zip(given) {
            if let Storage::Words(words) = &tensor.storage {
                places[value.index()].start = words.start().cast();
            }
            tensors[value.index()] = Some(Arc::clone(tensor));
        }

        let mut copies = Vec::new();
        for (_, node) in graph.nodes() {
            let table = match node.op {
                Op::Gather => Some(0),
                Op::MatMul | Op::ExpertMatMul(_) => Some(1),
                _ => None,
            };
            for (_, operand) in node.operands.iter().enumerate().filter(|&(index, _)| Some(index) != table) {
                let place = &mut places[operand.index()];
                let is_f32_weight = |tensor: &&Arc<Tensor>| {
                    tensor.ty.dtype == DType::F32 && !matches!(tensor.storage, Storage::State(_))
                };
                let matrix = tensors[operand.index()].as_ref().filter(is_f32_weight);
                if let Some(matrix) = matrix.filter(|_| place.start.is_null()) {
                    let mut scratch = Region::sparse(matrix.scratch_bytes())?;
                    let copy = copies.push_mut(vec![0.0; place.rows.bound() * place.cols]);
                    for (row, values) in copy.chunks_exact_mut(place.cols).enumerate() {
                        matrix.decode_row(row, values, Scratch::new(&mut scratch))?;
                    }
                    place.start = copy.as_mut_ptr().cast();
                }
            }
        }
        Ok(Self {
            places,
            tensors,
            inputs: graph.inputs().collect(),
            outputs: graph.outputs().to_vec(),
            symbols: graph.symbols().iter().map(|&symbol| (symbol, 0)).collect(),
            arena,
            _copies: copies,
        })
    }

    /// Takes a run's symbols and buffers. The frame must outlive every use of the values in that run.
    pub(super) fn bind(&mut self, frame: &mut Frame<'_>) {
        for (symbol, rows) in &mut self.symbols {
            *rows = frame.rows(Dim::Symbol(*symbol));
        }
        for (index, value) in self.inputs.iter().enumerate() {
            self.places[value.index()].start = frame.input::<u32>(index).as_ptr().cast_mut();
        }
        for (index, value) in self.outputs.iter().enumerate() {
            self.places[value.index()].start = frame.output::<u32>(index).as_mut_ptr();
        }
    }

    /// Gives back the memory of the values within a run.
    pub(super) fn release_memory(&mut self) {
        self.arena.discard_all();
    }

    /// A weight's or a state's tensor.
    pub(super) fn tensor(&self, value: Value) -> Option<&Arc<Tensor>> {
        self.tensors[value.index()].as_ref()
    }

    /// The tensor of an operand that the graph's rules make a weight or a state.
    pub(super) fn held(&self, value: Value) -> &Arc<Tensor> {
        self.tensor(value).expect("the graph makes this operand a tensor")
    }

    #[inline]
    pub(super) fn rows(&self, value: Value) -> usize {
        match self.places[value.index()].rows {
            Dim::Fixed(rows) => rows,
            Dim::Symbol(symbol) => self.symbols[symbol.index()].1,
        }
    }

    #[inline]
    pub(super) fn cols(&self, value: Value) -> usize {
        self.places[value.index()].cols
    }

    #[inline]
    fn locate<T>(&self, value: Value, words: Range<usize>) -> *mut [T] {
        const { assert!(size_of::<T>() == 4) };
        let place = &self.places[value.index()];
        assert!(!place.start.is_null() && words.start <= words.end && words.end <= self.rows(value) * place.cols);
        std::ptr::slice_from_raw_parts_mut(place.start.wrapping_add(words.start).cast(), words.len())
    }

    /// Every row.
    ///
    /// # Safety
    /// The running stage doesn't compute `value`.
    #[inline]
    pub(super) unsafe fn all<T: Pod>(&self, value: Value) -> &[T] {
        // SAFETY: `locate` checks the range, and the caller excludes writers.
        unsafe { &*self.locate(value, 0..self.rows(value) * self.cols(value)) }
    }

    /// # Safety
    /// No task is writing this row.
    #[inline]
    pub(super) unsafe fn row<T: Pod>(&self, value: Value, row: usize) -> &[T] {
        let cols = self.cols(value);
        // SAFETY: `locate` checks the range, and the caller excludes writers.
        unsafe { &*self.locate(value, row * cols..(row + 1) * cols) }
    }

    /// Some columns of a row of a result. They may run on into the following rows.
    ///
    /// # Safety
    /// The running stage computes `value`, and no other task uses these values.
    #[inline]
    #[allow(clippy::mut_from_ref)]
    pub(super) unsafe fn result(&self, value: Value, row: usize, cols: Range<usize>) -> &mut [f32] {
        let start = row * self.cols(value);
        // SAFETY: `locate` checks the range, a result is writable, and the caller excludes other users.
        unsafe { &mut *self.locate(value, start + cols.start..start + cols.end) }
    }
}

//! The types of values, and the descriptions of tensors that live on a device.

use std::fmt;

use crate::DType;

/// A row count that each run sets, up to a bound: tokens in the batch, say. Made by [`crate::Graph::symbol`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Symbol {
    pub(crate) index: usize,
    pub(crate) bound: usize,
}

impl Symbol {
    /// Its place among the graph's symbols.
    pub fn index(self) -> usize {
        self.index
    }

    /// The largest value that a run may give it.
    pub fn bound(self) -> usize {
        self.bound
    }
}

/// A value's row count.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Dim {
    /// The same in every run.
    Fixed(usize),
    /// Set for each run, possibly to zero.
    Symbol(Symbol),
}

impl Dim {
    /// The most rows that any run has.
    pub fn bound(self) -> usize {
        match self {
            Self::Fixed(rows) => rows,
            Self::Symbol(symbol) => symbol.bound,
        }
    }
}

impl From<usize> for Dim {
    fn from(rows: usize) -> Self {
        Self::Fixed(rows)
    }
}

impl From<Symbol> for Dim {
    fn from(symbol: Symbol) -> Self {
        Self::Symbol(symbol)
    }
}

/// A row-major matrix's element type and shape.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub struct Type {
    /// How the values are stored.
    pub dtype: DType,
    /// The number of rows.
    pub rows: Dim,
    /// The values in a row.
    pub cols: usize,
}

impl Type {
    pub(crate) fn new(dtype: DType, rows: impl Into<Dim>, cols: usize) -> Self {
        Self { dtype, rows: rows.into(), cols }
    }

    /// The bytes of one row.
    pub fn row_bytes(&self) -> usize {
        self.cols / self.dtype.block_len() * self.dtype.block_bytes()
    }

    /// The bytes of the most rows that any run has.
    pub fn bytes(&self) -> usize {
        self.rows.bound() * self.row_bytes()
    }
}

impl fmt::Display for Type {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let at_most = if matches!(self.rows, Dim::Symbol(_)) { "≤" } else { "" };
        write!(f, "{}[{at_most}{} × {}]", self.dtype, self.rows.bound(), self.cols)
    }
}

/// What a graph does with a device's tensor, so that the backend can choose its layout.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Usage {
    /// A weight that is no matmul's matrix.
    Plain,
    /// This many matrices of equal size, one above the other, for matmuls. Rows may be gathered from them too.
    Matrices(usize),
    /// Memory that runs change. It starts as zeros, and the order of the bytes within a row is the backend's own.
    State,
}

/// A weight or a state tensor, as a device needs to know it. Only [`crate::Graph::tensors`] makes one, so it is valid.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct TensorSpec {
    pub(crate) ty: Type,
    pub(crate) usage: Usage,
}

impl TensorSpec {
    /// The element type and the shape, whose row count is fixed.
    pub fn ty(&self) -> Type {
        self.ty
    }

    /// What the graph does with it.
    pub fn usage(&self) -> Usage {
        self.usage
    }
}

//! A computed value.

use std::ops::Index;

/// Rows of equal length, at least one column wide.
#[derive(Clone)]
pub(super) struct Matrix<T> {
    cols: usize,
    values: Vec<T>,
}

pub(super) type Floats = Matrix<f32>;
pub(super) type Ids = Matrix<u32>;

impl<T> Matrix<T> {
    pub(super) fn new(cols: usize, values: Vec<T>) -> Self {
        Self { cols, values }
    }

    pub(super) fn from_fn(rows: usize, cols: usize, value: impl Fn(usize, usize) -> T) -> Self {
        Self::new(cols, (0..rows * cols).map(|index| value(index / cols, index % cols)).collect())
    }

    pub(super) fn rows(&self) -> usize {
        self.values.len() / self.cols
    }

    pub(super) fn cols(&self) -> usize {
        self.cols
    }

    pub(super) fn values(&self) -> &[T] {
        &self.values
    }

    pub(super) fn row(&self, row: usize) -> &[T] {
        part(&self.values, row, self.cols)
    }
}

impl<T> Index<(usize, usize)> for Matrix<T> {
    type Output = T;

    fn index(&self, (row, col): (usize, usize)) -> &T {
        &self.row(row)[col]
    }
}

/// The run of `width` values with this index: a head of a row, say.
pub(super) fn part<T>(values: &[T], index: usize, width: usize) -> &[T] {
    &values[index * width..][..width]
}

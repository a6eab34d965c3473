//! How each type of weight is held on each chip.

use tensor_ir::{DType, TensorSpec, Usage};

use crate::chip::{Chip, Target};
use crate::view::{Element, Place, View};

/// The most rows or columns that the quantized matmul takes.
const MOST_QUANTIZED: usize = 65_535;
/// So that every piece starts at an aligned address, and ends with a whole tile.
const PIECE_ROWS: usize = MOST_QUANTIZED / 256 * 256;
const TILE_ROWS: usize = 16;
const TILE_BYTES: usize = 32;

/// A matrix is its elements, row by row or in tiles, and then a row of F16 scales for each row of integer codes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Layout {
    pub(crate) element: Element,
    pub(crate) rows: usize,
    pub(crate) cols: usize,
    /// The codes that share a scale, or zero for real numbers.
    pub(crate) group: usize,
    /// Whether each piece is in the format `FRACTAL_NZ`: strips that are 32 bytes wide, each with all of its rows. The
    /// 310P would otherwise convert the matrix for every product.
    pub(crate) is_tiled: bool,
}

/// For a type whose blocks are small integers times one F16: the integers' width, and where the F16 is.
pub(super) fn codes_of(dtype: DType) -> Option<(Element, usize)> {
    match dtype {
        DType::Q1_0 | DType::Q2_0 | DType::PQ2_0 | DType::Q4_0 => Some((Element::I4, 0)),
        DType::PTQ1_0 | DType::TQ1_0 | DType::TQ2_0 => Some((Element::I4, dtype.block_bytes() - 2)),
        DType::Q5_0 | DType::Q8_0 | DType::IQ4_NL => Some((Element::I8, 0)),
        _ => None,
    }
}

impl Layout {
    pub(crate) fn new(target: Target, spec: &TensorSpec) -> Self {
        let (dtype, rows, cols) = (spec.ty().dtype, spec.ty().rows.bound(), spec.ty().cols);
        let is_310p_matrix = target.chip == Chip::Ascend310P && matches!(spec.usage(), Usage::Matrices(_));
        let codes = codes_of(dtype).filter(|_| target.keeps_quantized && cols <= MOST_QUANTIZED);
        let element = match (dtype, codes) {
            (_, Some(_)) if is_310p_matrix => Element::I8,
            (_, Some((element, _))) => element,
            (DType::I32, _) => Element::I32,
            (DType::F32, _) if !is_310p_matrix => Element::F32,
            _ => Element::F16,
        };
        let group = codes.map_or(0, |_| dtype.block_len());
        Self { element, rows, cols, group, is_tiled: is_310p_matrix && rows > 1 && cols > 1 }
    }

    pub(crate) fn bytes(&self) -> usize {
        if self.group == 0 { self.start_of(self.padded(self.rows)) } else { self.start_of_scales(self.rows) }
    }

    /// The first row and the row count of each part that one operator can multiply by.
    pub(crate) fn pieces(&self) -> impl Iterator<Item = (usize, usize)> + use<> {
        let (rows, most) = (self.rows, self.piece_rows());
        (0..rows).step_by(most).map(move |first| (first, most.min(rows - first)))
    }

    /// One piece, as `[rows, cols]`.
    pub(crate) fn piece(&self, place: Place, (first, rows): (usize, usize)) -> View {
        let tiles = [self.strips(), rows.div_ceil(TILE_ROWS), TILE_ROWS, self.strip_cols()];
        let view = View::new(place, self.start_of(first), self.element, &[rows, self.cols]);
        View { tiles: self.is_tiled.then_some(tiles), ..view }
    }

    pub(crate) fn scales(&self, place: Place, (first, rows): (usize, usize)) -> View {
        View::new(place, self.start_of_scales(first), Element::F16, &[rows, self.cols / self.group])
    }

    /// The elements as a table of runs that each belong to one row. Codes of four bits are seen as bytes.
    pub(crate) fn runs(&self, place: Place) -> View {
        match self.element {
            Element::I4 => View::new(place, 0, Element::U8, &[self.rows, self.cols / 2]),
            element => View::new(place, 0, element, &[self.padded(self.rows) * self.strips(), self.strip_cols()]),
        }
    }

    /// Which [runs](Self::runs) make up a row.
    pub(crate) fn runs_of(&self, row: usize) -> impl Iterator<Item = usize> + use<> {
        let first = row - row % self.piece_rows();
        let (strips, height) = (self.strips(), self.padded(self.piece_rows().min(self.rows - first)));
        (0..strips).map(move |strip| first * strips + strip * height + row - first)
    }

    /// The runs in a row.
    pub(crate) fn strips(&self) -> usize {
        self.cols.div_ceil(self.strip_cols())
    }

    pub(super) fn start_of(&self, row: usize) -> usize {
        self.element.bytes(row * self.strips() * self.strip_cols())
    }

    pub(super) fn start_of_scales(&self, row: usize) -> usize {
        self.start_of(self.padded(self.rows)).next_multiple_of(512) + Element::F16.bytes(row * self.cols / self.group)
    }

    fn piece_rows(&self) -> usize {
        if self.group == 0 || self.rows <= MOST_QUANTIZED { self.rows } else { PIECE_ROWS }
    }

    fn strip_cols(&self) -> usize {
        if self.is_tiled { TILE_BYTES / self.element.bytes(1) } else { self.cols }
    }

    fn padded(&self, rows: usize) -> usize {
        if self.is_tiled { rows.next_multiple_of(TILE_ROWS) } else { rows }
    }
}

//! Strided views of device memory, which are what operators take.

/// An `aclDataType`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Element {
    F32 = 0,
    F16 = 1,
    I8 = 2,
    I32 = 3,
    U8 = 4,
    I64 = 9,
    Bool = 12,
    /// Two in a byte, the first in its low bits.
    I4 = 29,
}

impl Element {
    pub(crate) fn bytes(self, count: usize) -> usize {
        match self {
            Self::I4 => count.div_ceil(2),
            Self::I8 | Self::U8 | Self::Bool => count,
            Self::F16 => 2 * count,
            Self::F32 | Self::I32 => 4 * count,
            Self::I64 => 8 * count,
        }
    }
}

/// A buffer, whose address is only looked up at a launch.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Place {
    /// What a run computes.
    Arena,
    /// What the host uploads for a run.
    Tables,
    /// One of the program's weights and states.
    Tensor(usize),
}

#[derive(Clone, Debug)]
pub(crate) struct View {
    pub(crate) place: Place,
    /// In bytes, where its part of the buffer starts.
    pub(crate) start: usize,
    /// In elements, how far into that part it starts.
    pub(crate) offset: usize,
    pub(crate) element: Element,
    pub(crate) dims: Vec<usize>,
    pub(crate) strides: Vec<usize>,
    /// The shape of its storage, if that is in the cube unit's own format, `FRACTAL_NZ`.
    pub(crate) tiles: Option<[usize; 4]>,
}

impl View {
    pub(crate) fn new(place: Place, start: usize, element: Element, dims: &[usize]) -> Self {
        Self { place, start, offset: 0, element, dims: dims.into(), strides: dense_strides(dims), tiles: None }
    }

    pub(crate) fn len(&self) -> usize {
        self.dims.iter().product()
    }

    pub(crate) fn is_dense(&self) -> bool {
        self.dims.iter().zip(&self.strides).zip(dense_strides(&self.dims)).all(|((&dim, &a), b)| dim == 1 || a == b)
    }

    /// The elements from its first to its last, gaps included.
    pub(crate) fn span(&self) -> usize {
        match self.tiles {
            Some(tiles) => tiles.iter().product(),
            None => 1 + self.dims.iter().zip(&self.strides).map(|(dim, stride)| (dim - 1) * stride).sum::<usize>(),
        }
    }

    pub(crate) fn reshaped(&self, dims: &[usize]) -> Self {
        assert!(self.is_dense() && self.len() == dims.iter().product(), "{self:?} can't become {dims:?}");
        self.strided(dims, &dense_strides(dims))
    }

    pub(crate) fn strided(&self, dims: &[usize], strides: &[usize]) -> Self {
        Self { dims: dims.into(), strides: strides.into(), ..self.clone() }
    }

    /// Axis `i` of the result is axis `order[i]` of this.
    pub(crate) fn permuted(&self, order: &[usize]) -> Self {
        let pick = |numbers: &[usize]| Vec::from_iter(order.iter().map(|&axis| numbers[axis]));
        self.strided(&pick(&self.dims), &pick(&self.strides))
    }

    pub(crate) fn narrowed(&self, axis: usize, first: usize, len: usize) -> Self {
        let mut view = self.clone();
        view.offset += first * self.strides[axis];
        view.dims[axis] = len;
        view
    }
}

fn dense_strides(dims: &[usize]) -> Vec<usize> {
    (1..=dims.len()).map(|axis| dims[axis..].iter().product()).collect()
}

//! A decoded image.

/// How far something reaches across and down.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Size {
    /// Across.
    pub width: usize,
    /// Down.
    pub height: usize,
}

impl Size {
    /// A size from its two sides.
    pub fn new(width: usize, height: usize) -> Self {
        Self { width, height }
    }

    /// A size with equal sides.
    pub fn square(side: usize) -> Self {
        Self::new(side, side)
    }

    /// The product of the sides.
    pub fn area(self) -> usize {
        self.width * self.height
    }

    /// `change` of each side.
    #[must_use]
    pub fn map(self, change: impl Fn(usize) -> usize) -> Self {
        Self::new(change(self.width), change(self.height))
    }

    /// The column and the row of each place, row by row.
    pub fn places(self) -> impl Iterator<Item = (usize, usize)> {
        (0..self.height).flat_map(move |row| (0..self.width).map(move |column| (column, row)))
    }
}

/// Rows of pixels, each a byte of red, of green and of blue.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Pixels {
    size: Size,
    rgb: Vec<u8>,
}

impl Pixels {
    pub(crate) fn new(size: Size, rgb: Vec<u8>) -> Self {
        assert_eq!(rgb.len(), size.area() * 3);
        Self { size, rgb }
    }

    /// The pixels across and down.
    pub fn size(&self) -> Size {
        self.size
    }

    /// Every pixel.
    pub fn rgb(&self) -> &[u8] {
        &self.rgb
    }

    /// The squares that it can be cut into, row by row.
    pub fn squares(&self, side: usize) -> impl Iterator<Item = Self> {
        self.size.map(|length| length / side).places().map(move |(column, row)| {
            let lines = (row * side..).take(side).map(|y| &self.row(y)[column * side * 3..][..side * 3]);
            Self::new(Size::square(side), lines.collect::<Vec<_>>().concat())
        })
    }

    /// The image in the middle of a square of one colour.
    #[must_use]
    pub fn padded(&self, colour: [u8; 3]) -> Self {
        let Size { width, height } = self.size;
        let side = width.max(height);
        let mut rgb = colour.repeat(side * side);
        for (y, line) in rgb.chunks_exact_mut(side * 3).skip((side - height) / 2).take(height).enumerate() {
            line[(side - width) / 2 * 3..][..width * 3].copy_from_slice(self.row(y));
        }
        Self::new(Size::square(side), rgb)
    }

    /// Each square patch as a convolution's kernel meets it: its reds, its greens and its blues, taken from zero to
    /// one and then standardised.
    pub fn patches(&self, side: usize, mean: [f32; 3], deviation: [f32; 3]) -> Vec<f32> {
        let mut values = Vec::with_capacity(self.rgb.len());
        for patch in self.squares(side) {
            for channel in 0..3 {
                let standardise =
                    |pixel: &[u8; 3]| (f32::from(pixel[channel]) / 255.0 - mean[channel]) / deviation[channel];
                values.extend(patch.rgb.as_chunks().0.iter().map(standardise));
            }
        }
        values
    }

    pub(crate) fn row(&self, y: usize) -> &[u8] {
        &self.rgb[y * self.size.width * 3..][..self.size.width * 3]
    }
}

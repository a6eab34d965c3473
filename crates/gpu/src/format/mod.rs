//! The layout of weights on a device. It is so regular that one unpack function, with a [`Format`]'s
//! [constants](Format::constants), serves every type.
//!
//! # Tiles
//! A matrix is a row of tiles, each of `R` matrix rows ([`TILE_ROWS`], unless the device chooses otherwise). The last
//! tile is padded with zeros, and so is each expert's. A tile holds up to four *planes*, at the offsets in [`Planes`].
//! In each plane a matrix row is a list of *cells*, and cell `c` of the tile's row `r` is the plane's cell `c·R + r`.
//! So when each thread takes a row, neighbouring threads read neighbouring cells, and share their activations.
//!
//! | Plane | A cell | Covers |
//! | --- | --- | --- |
//! | `low` | Four words of the codes' low bits, or of floats | `128 / LOW_BITS` values |
//! | `high` | One word of the codes' top bits | `32 / HIGH_BITS` values |
//! | `scales` | A [`Scale`] | `SCALE_LEN` values |
//! | `subscales` | [`Subscales`] | 32 values |
//!
//! # Codes
//! Four consecutive values are a *quad*. With `B` bits in a plane, quad `q` of a row is in the row's word `q·B / 8`:
//! `(word >> (q·B % 8)) & (((1 << B) - 1) * 0x01010101)` gives its codes as four bytes, the first value's lowest,
//! ready for an integer dot product. A code is `low | high << LOW_BITS`.
//!
//! # Values
//! A value is `d·s·level − d_min·m`. The level is `STEP·code − ZERO`, or the code's entry in a table; an 8-bit code is
//! a signed byte. `d` and `d_min` come from the scale cell, and `s` and `m` from the subscale cell.
//!
//! Floats are simply in order in the `low` plane, and their rows are padded with zeros to a multiple of 32.
//!
//! # Grids
//! The IQ1, IQ2 and IQ3 types have 8-bit codes and subscales of a byte, but written out those would take several times
//! the file's size. So their planes hold indices into a codebook, as [`Grid`] says, and a kernel looks the codes up.

mod blocks;
mod grids;
mod groups;
mod pack;

use brisq_quant::tables::{FP4_DOUBLED, IQ4_VALUES};
use tensor_ir::DType;

pub use self::grids::{Grid, Signs};
pub use self::groups::Groups;
pub use self::pack::Planes;
pub(crate) use self::pack::pack;

/// The rows in a tile, unless the device chooses otherwise.
pub const TILE_ROWS: usize = 16;

/// How a type's weights are held on a device.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub struct Format {
    /// An identifier such as `Q4_K`. Types that are held alike share it.
    pub name: &'static str,
    /// What a code stands for.
    pub levels: Levels,
    /// A code's bits in the `low` plane: 1, 2, 4 or 8, or for floats 16 or 32.
    pub low_bits: usize,
    /// A code's bits in the `high` plane: 0, 1 or 2.
    pub high_bits: usize,
    /// What a cell of the `scales` plane holds.
    pub scale: Scale,
    /// The values that share a scale: 16, 32, 64, 128 or 256.
    pub scale_len: usize,
    /// What a cell of the `subscales` plane holds.
    pub subscales: Subscales,
    /// How the codes and subscales are stored, if not as the other fields say.
    pub grid: Option<Grid>,
}

/// What a code stands for. The numbers are those of the constant `LEVELS`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Levels {
    /// 0: itself, an F32.
    F32,
    /// 1: itself, an F16.
    F16,
    /// 2: itself, a BF16.
    BF16,
    /// 3: `step·code − zero`. A dot product is then `step·Σ code·x − zero·Σ x`.
    Linear {
        /// Two for 1-bit codes, and else one.
        step: u8,
        /// What is taken off.
        zero: u8,
    },
    /// 4: its entry in this table.
    Table([i8; 16]),
}

/// A cell of the `scales` plane. The numbers are those of the constant `SCALE`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Scale {
    /// Nothing, for floats.
    None = 0,
    /// 1: `d` as an F16.
    Half = 1,
    /// 2: `d` and then `d_min`, as F16s.
    HalfWithMin = 2,
    /// 3: `d` as an F32.
    Float = 3,
    /// 4: a byte `e`, for `d = 2^(e − 128)`.
    Exponent = 4,
}

/// A cell of the `subscales` plane, for 32 values. The numbers are those of the constant `SUBSCALES`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Subscales {
    /// 0: nothing; `s` and `m` are one.
    None = 0,
    /// 1: `s` as a signed byte.
    Byte = 1,
    /// 2: `s` and then `m`, as bytes.
    ByteWithMin = 2,
    /// 3: a signed byte `s` for each 16 values.
    Halves = 3,
    /// 4: a byte for each 16 values, with `s` in its low four bits and `m` in the others.
    HalvesWithMins = 4,
}

impl Format {
    /// The format of a type of real numbers.
    pub fn of(dtype: DType) -> Option<Self> {
        use {DType as D, Scale::*, Subscales as Sub};
        let zero = |zero| Levels::Linear { step: 1, zero };
        let (iq4, fp4) = (Levels::Table(IQ4_VALUES), Levels::Table(FP4_DOUBLED));
        let own = dtype.name();
        let (name, levels, low_bits, high_bits, scale, scale_len, subscales) = match dtype {
            D::F32 => (own, Levels::F32, 32, 0, None, 32, Sub::None),
            D::F16 => (own, Levels::F16, 16, 0, None, 32, Sub::None),
            D::BF16 => (own, Levels::BF16, 16, 0, None, 32, Sub::None),
            D::Q1_0 => (own, Levels::Linear { step: 2, zero: 1 }, 1, 0, Half, 128, Sub::None),
            D::Q2_0 => (own, zero(1), 2, 0, Half, 64, Sub::None),
            D::PQ2_0 | D::PTQ1_0 | D::TQ1_0 | D::TQ2_0 => ("PQ2_0", zero(1), 2, 0, Half, 128, Sub::None),
            D::Q4_0 => (own, zero(8), 4, 0, Half, 32, Sub::None),
            D::Q4_1 => (own, zero(0), 4, 0, HalfWithMin, 32, Sub::None),
            D::Q5_0 => (own, zero(16), 4, 1, Half, 32, Sub::None),
            D::Q5_1 => (own, zero(0), 4, 1, HalfWithMin, 32, Sub::None),
            D::Q8_0 => (own, zero(0), 8, 0, Half, 32, Sub::None),
            D::Q2_K => (own, zero(0), 2, 0, HalfWithMin, 256, Sub::HalvesWithMins),
            D::Q3_K => (own, zero(4), 2, 1, Half, 256, Sub::Halves),
            D::Q4_K => (own, zero(0), 4, 0, HalfWithMin, 256, Sub::ByteWithMin),
            D::Q5_K => (own, zero(0), 4, 1, HalfWithMin, 256, Sub::ByteWithMin),
            D::Q6_K => (own, zero(32), 4, 2, Half, 256, Sub::Halves),
            D::IQ4_NL => (own, iq4, 4, 0, Half, 32, Sub::None),
            D::IQ4_XS => (own, iq4, 4, 0, Half, 256, Sub::Byte),
            D::MXFP4 => (own, fp4, 4, 0, Exponent, 32, Sub::None),
            D::NVFP4 => (own, fp4, 4, 0, Half, 16, Sub::None),
            _ => return grids::format(dtype),
        };
        Some(Self { name, levels, low_bits, high_bits, scale, scale_len, subscales, grid: Option::None })
    }

    /// Every format, once.
    pub fn all() -> Vec<Self> {
        let mut formats: Vec<Self> = DType::ALL.iter().copied().filter_map(Self::of).collect();
        formats.sort_by_key(|format| format.name);
        formats.dedup();
        formats
    }

    /// Whether matmuls take [rounded](crate::kernel#rounded-activations) activations.
    pub fn is_quantized(&self) -> bool {
        self.scale != Scale::None
    }

    /// The bits that a weight takes, scales included.
    pub fn bits_per_weight(&self) -> f64 {
        Planes::new(*self, 256, 1).tile_bytes as f64 / 32.0
    }

    /// The fields as a kernel's constants: `LEVELS`, `STEP`, `ZERO`, `LOW_BITS`, `HIGH_BITS`, `SCALE`, `SCALE_LEN`,
    /// `SUBSCALES`, and the table as signed bytes in the words `TABLE0` to `TABLE3`. A grid has `GRID_SIGNS`,
    /// `GRID_ENTRIES`, `GRID_TOP_BITS`, `GRID_EXTRA_BYTES` and its codebook's `GRID_WORDS`, all zero without one.
    pub fn constants(&self) -> [(&'static str, u32); 17] {
        let (levels, step, zero, table) = match self.levels {
            Levels::F32 => (0, 1, 0, [0; 16]),
            Levels::F16 => (1, 1, 0, [0; 16]),
            Levels::BF16 => (2, 1, 0, [0; 16]),
            Levels::Linear { step, zero } => (3, step, zero, [0; 16]),
            Levels::Table(table) => (4, 1, 0, table),
        };
        let word = |index: usize| u32::from_le_bytes(std::array::from_fn(|i| table[4 * index + i].cast_unsigned()));
        let of_grid = |field: fn(Grid) -> usize| self.grid.map_or(0, field) as u32;
        [
            ("LEVELS", levels),
            ("STEP", step.into()),
            ("ZERO", zero.into()),
            ("LOW_BITS", self.low_bits as u32),
            ("HIGH_BITS", self.high_bits as u32),
            ("SCALE", self.scale as u32),
            ("SCALE_LEN", self.scale_len as u32),
            ("SUBSCALES", self.subscales as u32),
            ("TABLE0", word(0)),
            ("TABLE1", word(1)),
            ("TABLE2", word(2)),
            ("TABLE3", word(3)),
            ("GRID_SIGNS", of_grid(|grid| grid.signs as usize)),
            ("GRID_ENTRIES", of_grid(|grid| grid.entries)),
            ("GRID_TOP_BITS", of_grid(|grid| grid.top_bits)),
            ("GRID_EXTRA_BYTES", of_grid(|grid| grid.extra_bytes)),
            ("GRID_WORDS", of_grid(|grid| grid.codebook_bytes() / 4)),
        ]
    }

    /// Whether `dtype` has no layout of its own size, and is converted to a wider one with the same values.
    pub fn widens(dtype: DType) -> bool {
        let own_bits = (8 * dtype.block_bytes()) as f64 / dtype.block_len() as f64;
        Self::of(dtype).is_some_and(|format| format.bits_per_weight() > 1.1 * own_bits)
    }
}

//! The types that a whole file, or one tensor, can be written in.

use std::fmt;
use std::str::FromStr;

use tensor_ir::DType;

use crate::error::{Error, Result};

/// A target of [`quantize`](crate::quantize). It parses from llama-quantize's name, in any case, or from its number.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct FileType {
    /// `general.file_type`, which is not numbered as tensor types are.
    pub(crate) id: u32,
    pub(crate) dtype: DType,
}

impl FileType {
    /// 1.125 bits a weight, for models trained with binary weights.
    pub const Q1_0: Self = Self { id: 40, dtype: DType::Q1_0 };
    /// 2.25 bits a weight, for models trained with ternary weights.
    pub const Q2_0: Self = Self { id: 41, dtype: DType::Q2_0 };
    /// 4.5 bits a weight.
    pub const Q4_0: Self = Self { id: 2, dtype: DType::Q4_0 };
    /// 8.5 bits a weight.
    pub const Q8_0: Self = Self { id: 7, dtype: DType::Q8_0 };
    /// Half-precision floats.
    pub const F16: Self = Self { id: 1, dtype: DType::F16 };
    /// Brain floats.
    pub const BF16: Self = Self { id: 32, dtype: DType::BF16 };
    /// Single-precision floats.
    pub const F32: Self = Self { id: 0, dtype: DType::F32 };

    /// Every target, smallest first.
    pub const ALL: &[Self] = &[Self::Q1_0, Self::Q2_0, Self::Q4_0, Self::Q8_0, Self::F16, Self::BF16, Self::F32];

    /// The name that users know.
    pub fn name(self) -> &'static str {
        self.dtype.name()
    }
}

impl FromStr for FileType {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let text = text.trim();
        let all = Self::ALL.iter().copied();
        let found =
            all.clone().find(|target| target.name().eq_ignore_ascii_case(text) || text.parse() == Ok(target.id));
        found.ok_or_else(|| unsupported(text, all.map(Self::name)))
    }
}

impl fmt::Display for FileType {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.name())
    }
}

/// The tensor type of this name, in any case, if it can be written.
pub fn parse_tensor_type(name: &str) -> Result<DType> {
    DType::from_name(name.trim()).filter(|&dtype| brisq_quant::can_encode(dtype)).ok_or_else(|| {
        let writable = DType::ALL.iter().filter(|&&dtype| brisq_quant::can_encode(dtype));
        unsupported(name, writable.map(|dtype| dtype.name()))
    })
}

pub(crate) fn unsupported<'a>(name: &str, choices: impl IntoIterator<Item = &'a str>) -> Error {
    Error::UnsupportedType { name: name.to_owned(), choices: Vec::from_iter(choices).join(", ") }
}

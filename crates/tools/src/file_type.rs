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
    /// The type of most matrices.
    pub(crate) dtype: DType,
    name: &'static str,
}

macro_rules! file_types {
    ($($(#[$doc:meta])* $name:ident = $id:literal, $dtype:ident;)*) => {
        impl FileType {
            $($(#[$doc])* pub const $name: Self = Self { id: $id, dtype: DType::$dtype, name: stringify!($name) };)*

            /// Every target, smallest first, and then [`COPY`](Self::COPY).
            pub const ALL: &[Self] = &[$(Self::$name),*];
        }
    };
}

file_types! {
    /// 1.125 bits a weight, for models trained with binary weights.
    Q1_0 = 40, Q1_0;
    /// 1.69 bits a weight, for models trained with ternary weights.
    TQ1_0 = 36, TQ1_0;
    /// 1.75 bits a weight, for models trained with ternary weights. llama.cpp doesn't open it.
    PTQ1_0 = 143, PTQ1_0;
    /// 2.06 bits a weight, for models trained with ternary weights.
    TQ2_0 = 37, TQ2_0;
    /// 2.125 bits a weight, for models trained with ternary weights. llama.cpp doesn't open it.
    PQ2_0 = 141, PQ2_0;
    /// 2.25 bits a weight, for models trained with ternary weights.
    Q2_0 = 41, Q2_0;
    /// Nearly all Q2_K, at 2.63 bits a weight.
    Q2_K_S = 21, Q2_K;
    /// Q2_K, with Q3_K in the more sensitive matrices.
    Q2_K = 10, Q2_K;
    /// Q3_K, at 3.44 bits a weight.
    Q3_K_S = 11, Q3_K;
    /// Q3_K, with Q4_K in the more sensitive matrices. Also `Q3_K`.
    Q3_K_M = 12, Q3_K;
    /// Q3_K, with Q5_K in the more sensitive matrices.
    Q3_K_L = 13, Q3_K;
    /// 4.25 bits a weight, on uneven levels.
    IQ4_XS = 30, IQ4_XS;
    /// 4.5 bits a weight, on uneven levels.
    IQ4_NL = 25, IQ4_NL;
    /// 4.5 bits a weight.
    Q4_0 = 2, Q4_0;
    /// Nearly all Q4_K, at 4.5 bits a weight.
    Q4_K_S = 14, Q4_K;
    /// Q4_K, with Q6_K in some sensitive matrices. Also `Q4_K`.
    Q4_K_M = 15, Q4_K;
    /// 5 bits a weight.
    Q4_1 = 3, Q4_1;
    /// 5.5 bits a weight.
    Q5_0 = 8, Q5_0;
    /// Q5_K, at 5.5 bits a weight.
    Q5_K_S = 16, Q5_K;
    /// Q5_K, with Q6_K in some sensitive matrices. Also `Q5_K`.
    Q5_K_M = 17, Q5_K;
    /// 6 bits a weight.
    Q5_1 = 9, Q5_1;
    /// 6.56 bits a weight.
    Q6_K = 18, Q6_K;
    /// 8.5 bits a weight.
    Q8_0 = 7, Q8_0;
    /// Half-precision floats.
    F16 = 1, F16;
    /// Brain floats.
    BF16 = 32, BF16;
    /// Single-precision floats.
    F32 = 0, F32;
    /// Every tensor as it is, such as for changing settings or joining shards.
    COPY = 0, F32;
}

impl FileType {
    /// The name that users know.
    pub fn name(self) -> &'static str {
        self.name
    }

    /// The `general.file_type` to write. A copy keeps its own, or has none.
    pub(crate) fn written_id(self) -> Option<u32> {
        (self != Self::COPY).then_some(self.id)
    }
}

impl FromStr for FileType {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let text = text.trim();
        let all = Self::ALL.iter().copied();
        let is_named =
            |name: &str| [name, name.trim_end_matches("_M")].iter().any(|name| name.eq_ignore_ascii_case(text));
        let found = all.clone().find(|target| is_named(target.name) || text.parse() == Ok(target.id));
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

//! The chips, and what is asked of one.

use tensor_ir::{Error, Result};

/// A family of chips for which CANN documents the same operators.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Chip {
    /// Atlas A2, and Atlas A3, which has the same core.
    Ascend910B,
    /// The Atlas inference series.
    Ascend310P,
}

impl Chip {
    /// The family of a name such as `Ascend910B3`, and its folder in the operator package.
    pub(crate) fn from_name(name: &str) -> Result<(Self, &'static str)> {
        // With no number, Ascend910B is a grade of the first 910.
        if name.strip_prefix("Ascend910B").is_some_and(|grade| !grade.is_empty()) {
            Ok((Self::Ascend910B, "ascend910b"))
        } else if name.starts_with("Ascend910_93") {
            Ok((Self::Ascend910B, "ascend910_93"))
        } else if name.starts_with("Ascend310P") {
            Ok((Self::Ascend310P, "ascend310p"))
        } else {
            Err(Error::unsupported(format!(
                "the NPU is an {name}, and only the Atlas A2's 910B and the 310P are served"
            )))
        }
    }
}

/// A chip with the user's options.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Target {
    pub(crate) chip: Chip,
    /// Whether rope and attention have operators of their own.
    pub(crate) fuses: bool,
    /// Whether weights may be held as integers.
    pub(crate) keeps_quantized: bool,
}

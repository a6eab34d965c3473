//! The kernels that are checked, and fall back, together.

use tensor_ir::{DType, TensorSpec, Usage};

use crate::format::Format;
use crate::kernel::Kernel;

/// The kernels that only one type needs.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Subject {
    /// Products and lookups. Types that are held alike share them.
    Weights(Format),
    /// Attention over keys or values in Q8_0.
    Q8Pools,
}

impl Subject {
    /// Nothing if the check of the whole device covers the tensor's kernels.
    pub(crate) fn of(spec: &TensorSpec) -> Option<Self> {
        match (spec.usage(), spec.ty().dtype) {
            (Usage::State, DType::Q8_0) => Some(Self::Q8Pools),
            (Usage::State, _) | (Usage::Plain, DType::F32) => None,
            (_, dtype) => Format::of(dtype).map(Self::Weights),
        }
    }

    pub(crate) fn has(self, kernel: Kernel) -> bool {
        match self {
            Self::Weights(format) => kernel.format() == Some(format),
            Self::Q8Pools => matches!(kernel.base(), Kernel::Attend { q8_keys, q8_values, .. } if q8_keys || q8_values),
        }
    }

    pub(super) fn name(self, spec: &TensorSpec) -> String {
        match self {
            Self::Weights(_) => format!("{} weights", spec.ty().dtype),
            Self::Q8Pools => "Q8_0 keys and values".into(),
        }
    }

    pub(super) fn cases(self, spec: &TensorSpec) -> Vec<String> {
        match self {
            Self::Weights(_) => weight_cases(spec.ty().dtype),
            Self::Q8Pools => ["6-over-2-of-64", "keys", "values"].map(|case| format!("attention/Q8_0/{case}")).into(),
        }
    }
}

/// The conformance cases that the check on first use holds a type of weight to. They launch each of its kernels.
pub fn weight_cases(dtype: DType) -> Vec<String> {
    // Every small count of tokens, a prompt of several tiles, and long rows.
    let mut cases = Vec::from([17, 67, 48].map(|rows| format!("matmul/{dtype}/{rows}x")));
    cases.push(format!("matmul/{dtype}/stacked"));
    cases.push(format!("gather/{dtype}/matrix"));
    cases.push(format!("fused/normed/{dtype}/"));
    cases.push(format!("experts/matmul/{dtype}"));
    if dtype == DType::Q6_K {
        cases.push("matmul/Q6_K/subnormal".into());
    }
    cases
}

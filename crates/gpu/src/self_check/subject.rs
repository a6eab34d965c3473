//! The kernels that are checked, and fall back, together.

use tensor_ir::{DType, Graph, Node, Op, Usage};

use crate::format::Format;
use crate::kernel::Kernel;
use crate::plan::attention_class;

/// The widest heads that the check of the whole device covers.
const COMMON_HEADS: usize = 128;
const Q8_POOL_CASES: [&str; 4] =
    ["attention/Q8_0/6-over-2-of-64", "attention/Q8_0/keys", "attention/Q8_0/values", "fused/attention/Q8_0/"];

/// Kernels that only some models need.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Subject {
    /// Products and lookups. Types that are held alike share them, and this is the one that their format is named for.
    Weights(DType),
    /// Attention over keys or values in Q8_0.
    Q8Pools,
    /// Attention with heads of up to this many values, which takes the most registers and shared memory.
    WideHeads(usize),
}

impl Subject {
    /// What a node needs beyond the check of the whole device.
    pub(crate) fn of(graph: &Graph, node: &Node) -> Vec<Self> {
        let mut subjects = Vec::new();
        for (_, spec) in graph.tensors().filter(|(value, _)| node.operands.contains(value)) {
            match (spec.usage(), spec.ty().dtype) {
                (Usage::State, DType::Q8_0) => subjects.push(Self::Q8Pools),
                (Usage::State, _) | (Usage::Plain, DType::F32) => {}
                (_, dtype) => subjects.extend(held_as(dtype).map(Self::Weights)),
            }
        }
        if let Op::Attention(op) = node.op {
            let dim = attention_class(graph, node, op);
            subjects.extend((dim > COMMON_HEADS).then_some(Self::WideHeads(dim)));
        }
        subjects
    }

    pub(crate) fn has(self, kernel: Kernel) -> bool {
        match (self, kernel.base()) {
            (Self::Weights(dtype), _) => kernel.format() == Format::of(dtype),
            (Self::Q8Pools, Kernel::Attend { q8_keys, q8_values, .. }) => q8_keys || q8_values,
            (Self::WideHeads(width), Kernel::Attend { dim, .. }) => dim == width,
            _ => false,
        }
    }

    pub(super) fn name(self) -> String {
        match self {
            Self::Weights(DType::PQ2_0) => "PQ2_0 and ternary weights".into(),
            Self::Weights(dtype) => format!("{dtype} weights"),
            Self::Q8Pools => "Q8_0 keys and values".into(),
            Self::WideHeads(dim) => format!("heads of up to {dim} values"),
        }
    }

    pub(super) fn cases(self) -> Vec<String> {
        match self {
            Self::Weights(dtype) => weight_cases(dtype),
            Self::Q8Pools => Q8_POOL_CASES.map(String::from).into(),
            Self::WideHeads(dim) => {
                vec![format!("attention/F16/2-over-1-of-{dim}"), format!("fused/attention/F16/2-heads-of-{dim}")]
            }
        }
    }
}

fn held_as(dtype: DType) -> Option<DType> {
    let format = Format::of(dtype)?;
    DType::ALL.iter().copied().find(|other| other.name() == format.name)
}

/// The conformance cases that the check on first use holds a type of weight to. They launch each of its kernels.
pub fn weight_cases(dtype: DType) -> Vec<String> {
    // Every small count of tokens, a prompt of several tiles, and long rows.
    let mut cases = Vec::from([17, 67, 48].map(|rows| format!("matmul/{dtype}/{rows}x")));
    cases.push(format!("gather/{dtype}/matrix"));
    cases.push(format!("fused/normed/{dtype}/"));
    cases.push(format!("experts/matmul/{dtype}"));
    if dtype == DType::Q6_K {
        cases.push("matmul/Q6_K/subnormal".into());
    }
    cases
}

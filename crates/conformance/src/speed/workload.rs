//! What can be timed.

use std::fmt;

use tensor_ir::DType;

use super::PREFIX;

/// The tokens in a run of a prompt.
const PROMPT: usize = 512;
/// The tokens in a run when several sequences generate together, or when a draft is verified.
const FEW: usize = 16;

/// One kind of work, for some number of tokens at a time. It prints as a name such as `speed/matmul/Q4_K/512`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Workload {
    /// What is computed.
    pub work: Work,
    /// The tokens in one run.
    pub tokens: usize,
}

/// A kind of work that takes a noticeable share of a model's time.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Work {
    /// A norm, and a product with a feed-forward matrix of this type.
    MatMul(DType),
    /// Products with the experts that each token has chosen, which are of this type.
    Experts(DType),
    /// One layer's attention over a long context, in a KV cache of this type.
    Attention(DType),
    /// One layer's gated delta rule.
    DeltaNet,
    /// An RMS norm.
    Norm,
    /// The rotation that comes before a rotated matrix.
    Hadamard,
}

/// How large a workload's tensors are.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Size {
    /// As in a model of eight billion weights, after 8,192 tokens.
    Real,
    /// Small enough for a device that is only simulated. The figures then say nothing about real models.
    Small,
}

impl Workload {
    /// This work for this many tokens at a time.
    pub fn new(work: Work, tokens: usize) -> Self {
        Self { work, tokens }
    }

    /// The workloads that together describe a device.
    pub fn all() -> Vec<Self> {
        use DType::*;
        let mut all = Vec::new();
        for dtype in [Q1_0, Q2_0, Q4_0, Q4_K, Q6_K, Q8_0, IQ2_XXS, F16] {
            all.extend([1, FEW, PROMPT].map(|tokens| Self::new(Work::MatMul(dtype), tokens)));
        }
        for dtype in [Q2_0, Q4_K] {
            all.push(Self::new(Work::Experts(dtype), PROMPT));
        }
        for work in [Work::Attention(F16), Work::Attention(Q8_0), Work::DeltaNet, Work::Norm, Work::Hadamard] {
            all.extend([1, PROMPT].map(|tokens| Self::new(work, tokens)));
        }
        all
    }
}

impl fmt::Display for Workload {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let work = match self.work {
            Work::MatMul(dtype) => format!("matmul/{dtype}"),
            Work::Experts(dtype) => format!("experts/{dtype}"),
            Work::Attention(dtype) => format!("attention/{dtype}"),
            Work::DeltaNet => "delta-net".to_owned(),
            Work::Norm => "norm".to_owned(),
            Work::Hadamard => "hadamard".to_owned(),
        };
        let tokens = if self.tokens == 1 { "token" } else { "tokens" };
        write!(f, "{PREFIX}{work}/{}-{tokens}", self.tokens)
    }
}

//! Layers that carry a state from token to token.

use tensor_ir::op::{self, NormKind};
use tensor_ir::{DType, Op, Value};

use super::{Builder, graph_error};
use crate::settings::{MAX_HEAD, Settings};
use crate::{Recurrent, Result};

/// What transformers normalises the delta rule's queries and keys with, whatever the model's own epsilon.
const UNIT_EPS: f32 = 1e-6;

/// The shape of a layer with the delta rule.
#[derive(Clone, Copy)]
pub(crate) struct DeltaHeads {
    pub(crate) keys: usize,
    pub(crate) values: usize,
    pub(crate) key_dim: usize,
    pub(crate) value_dim: usize,
}

impl DeltaHeads {
    pub(crate) fn read(settings: Settings) -> Result<Self> {
        let small = |name| settings.bounded(name, settings.get(name)?, MAX_HEAD);
        let (keys, values) = (small("ssm.group_count")?, small("ssm.time_step_rank")?);
        if !values.is_multiple_of(keys) {
            return Err(settings.invalid("ssm.group_count", format!("a divisor of the {values} value heads")));
        }
        let value_len = settings.count("ssm.inner_size")?;
        if !value_len.is_multiple_of(values) {
            return Err(settings.invalid("ssm.inner_size", format!("a multiple of the {values} value heads")));
        }
        Ok(Self { keys, values, key_dim: small("ssm.state_size")?, value_dim: value_len / values })
    }
}

impl Builder<'_> {
    /// Convolves each column with the tokens before it.
    pub(crate) fn causal_conv(&mut self, x: Value, kernel: &str) -> Result<Value> {
        let (taps, channels) = (self.settings.count("ssm.conv_kernel")?, self.cols(x));
        if taps < 2 {
            return Err(self.settings.invalid("ssm.conv_kernel", "at least 2"));
        }
        let kernel = self.table(kernel, taps, channels)?;
        let [state, rows] = self.state((taps - 1) * channels)?;
        self.op(Op::CausalConv, &[x, kernel, state, rows])
    }

    /// The gated delta rule, on queries and keys that are first brought to unit length.
    pub(crate) fn delta_rule(
        &mut self,
        [q, k, v]: [Value; 3],
        log_decay: Value,
        beta: Value,
        heads: DeltaHeads,
    ) -> Result<Value> {
        let unit = op::Norm::new(NormKind::L2, heads.key_dim, UNIT_EPS);
        let (q, k) = (self.op(unit, &[q])?, self.op(unit, &[k])?);
        let q = self.scale(q, (heads.key_dim as f32).sqrt().recip())?;
        let [state, rows] = self.state(self.cols(v).saturating_mul(heads.key_dim))?;
        let y = self.op(op::DeltaNet::new(heads.keys, heads.values), &[q, k, v, log_decay, beta, state, rows])?;
        self.mixed(y)
    }

    /// A new state with `len` values for each sequence, and the input that chooses its rows.
    fn state(&mut self, len: usize) -> Result<[Value; 2]> {
        let mut recurrent = match self.recurrent.take() {
            Some(recurrent) => recurrent,
            None => Recurrent { rows: self.ids(self.tokens, 1)?, states: Vec::new() },
        };
        let state = self.graph.state(DType::F32, self.limits.state_rows, len).map_err(graph_error)?;
        self.description.recurrent_bytes += self.graph.ty(state).row_bytes();
        recurrent.states.push(state);
        Ok([state, self.recurrent.insert(recurrent).rows])
    }
}

//! Gated feed-forward layers: a dense one, or a mixture of experts.

use tensor_ir::op::{self, Function};
use tensor_ir::{Op, Value};

use super::Builder;
use super::linear::{Choice, Shape};
use crate::Result;

impl Builder<'_> {
    /// The layer's dense network.
    pub(crate) fn feed_forward(&mut self, x: Value, function: Function) -> Result<Value> {
        let hidden = self.settings.count_in(self.layer.unwrap_or(0), "feed_forward_length")?;
        self.dense(x, function, "", hidden)
    }

    /// The network whose tensors' names end in `suffix`.
    pub(crate) fn dense(&mut self, x: Value, function: Function, suffix: &str, hidden: usize) -> Result<Value> {
        let [fused, gate, up, down] = ["gate_up", "gate", "up", "down"].map(|name| format!("ffn_{name}{suffix}"));
        let [gate, up] = self.linears(x, &fused, [(&gate, hidden), (&up, hidden)])?;
        let h = self.gated(function, gate, up)?;
        self.linear_out(h, &down)
    }

    /// Each expert's score.
    pub(crate) fn router(&mut self, x: Value) -> Result<Value> {
        self.linear(x, "ffn_gate_inp", self.settings.count("expert_count")?)
    }

    /// The weighted sum of the experts with the best scores. `activation` joins each one's gate and up projections.
    pub(crate) fn experts(&mut self, x: Value, scores: Value, activation: impl Into<Op>) -> Result<Value> {
        const OWN_LENGTH: &str = "expert_feed_forward_length";
        let (settings, layer, experts) = (self.settings, self.layer.unwrap_or(0), self.cols(scores));
        let used = settings.bounded("expert_used_count", settings.in_layer(layer, "expert_used_count")?, experts)?;
        let has_own_length = settings.in_layer::<usize>(layer, OWN_LENGTH)?.is_some_and(|length| length > 0);
        let hidden = settings.count_in(layer, if has_own_length { OWN_LENGTH } else { "feed_forward_length" })?;

        let ids = self.op(op::TopK::new(used), &[scores])?;
        let choice = Some(Choice { ids, experts });
        let parts = [("ffn_gate_exps", hidden), ("ffn_up_exps", hidden)];
        let [gate, up] = self.project_parts(x, "ffn_gate_up_exps", parts, choice)?;
        let h = self.op(activation, &[gate, up])?;
        let y = self.project(h, "ffn_down_exps", Shape { inputs: hidden, outputs: self.cols(x), choice })?;
        let among_chosen = settings.get("expert_weights_norm")?.unwrap_or(true);
        self.op(op::MixExperts::new(among_chosen), &[y, scores, ids])
    }

    /// The usual router and SwiGLU experts, or a dense SwiGLU network in a layer that has one in their place.
    pub(crate) fn swiglu(&mut self, x: Value) -> Result<Value> {
        if self.settings.optional_count("expert_count")?.is_none() || self.has("ffn_down.weight") {
            return self.feed_forward(x, Function::Silu);
        }
        let scores = self.router(x)?;
        self.experts(x, scores, op::Gated::new(Function::Silu))
    }
}

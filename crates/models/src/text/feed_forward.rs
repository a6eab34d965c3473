//! Gated feed-forward layers: a dense one, or a mixture of experts.

use tensor_ir::op::{self, Function};
use tensor_ir::{Op, Value};

use super::TextBuilder;
use crate::Result;
use crate::builder::{MatrixShape, Routing};

impl TextBuilder<'_> {
    /// Applies the layer's dense network.
    pub(crate) fn feed_forward(&mut self, x: Value, function: Function) -> Result<Value> {
        let hidden = self.settings.count_in(self.layer.unwrap_or(0), "feed_forward_length")?;
        self.dense(x, function, "", hidden)
    }

    /// Applies the dense network whose tensors' names end in `suffix`.
    pub(crate) fn dense(&mut self, x: Value, function: Function, suffix: &str, hidden: usize) -> Result<Value> {
        let name = |part: &str| format!("ffn_{part}{suffix}");
        let [gate, up] = self.linears(x, &name("gate_up"), [(&name("gate"), hidden), (&name("up"), hidden)])?;
        let h = self.gated(function, gate, up)?;
        self.linear_out(h, &name("down"))
    }

    /// Gives each expert's score.
    pub(crate) fn router(&mut self, x: Value) -> Result<Value> {
        self.linear(x, "ffn_gate_inp", self.settings.count("expert_count")?)
    }

    /// Gives the weighted sum of the experts with the best scores. `activation` joins their gate and up projections.
    pub(crate) fn experts(&mut self, x: Value, scores: Value, activation: impl Into<Op>) -> Result<Value> {
        const USED: &str = "expert_used_count";
        let layer = self.layer.unwrap_or(0);
        let experts = self.cols(scores);
        let used = self.settings.bounded(USED, self.settings.in_layer(layer, USED)?, experts)?;
        let hidden = self.expert_length(layer)?;

        let ids = self.op(op::TopK::new(used), &[scores])?;
        let routing = Some(Routing { ids, experts });
        let parts = [("ffn_gate_exps", hidden), ("ffn_up_exps", hidden)];
        let [gate, up] = self.project_parts(x, "ffn_gate_up_exps", parts, routing)?;
        let h = self.op(activation, &[gate, up])?;
        let y = self.project(h, "ffn_down_exps", MatrixShape { inputs: hidden, outputs: self.cols(x), routing })?;
        let among_chosen = self.settings.get("expert_weights_norm")?.unwrap_or(true);
        self.op(op::MixExperts::new(among_chosen), &[y, scores, ids])
    }

    /// Applies the usual router and SwiGLU experts, or a dense SwiGLU network if the layer has no experts.
    pub(crate) fn swiglu(&mut self, x: Value) -> Result<Value> {
        if self.settings.optional_count("expert_count")?.is_none() || self.has("ffn_down.weight") {
            return self.feed_forward(x, Function::Silu);
        }
        let scores = self.router(x)?;
        self.experts(x, scores, op::Gated::new(Function::Silu))
    }

    /// The hidden width of one expert. Files that have no key of its own for it use that of a dense network.
    fn expert_length(&self, layer: usize) -> Result<usize> {
        const OWN_KEY: &str = "expert_feed_forward_length";
        let has_own_key = self.settings.in_layer::<usize>(layer, OWN_KEY)?.is_some_and(|length| length > 0);
        self.settings.count_in(layer, if has_own_key { OWN_KEY } else { "feed_forward_length" })
    }
}

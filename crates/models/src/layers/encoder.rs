//! What encoders and other embedders have, and generators don't.

use tensor_ir::op::{self, NormKind};
use tensor_ir::{Op, Value};

use super::Builder;
use crate::Result;
use crate::embedding::HEAD_MODULES;

impl Builder<'_> {
    /// Adds each token's row of `position_embd`.
    pub(crate) fn add_positions(&mut self, x: Value) -> Result<Value> {
        let table = self.matrix("position_embd.weight", &[self.description.width, self.description.trained_context])?;
        let rows = self.op(Op::Gather, &[table, self.positions])?;
        self.add(x, rows)
    }

    /// Adds each token's row of `token_types`, if the model has that.
    pub(crate) fn add_token_types(&mut self, x: Value) -> Result<Value> {
        const NAME: &str = "token_types.weight";
        let width = self.description.width;
        let rows = match self.source.get(NAME).map(|table| table.value_count() / width) {
            None => return Ok(x),
            Some(..=1) => self.vector(NAME, width)?,
            Some(types) => {
                let (table, ids) = (self.table(NAME, width, types)?, self.ids(self.tokens, 1)?);
                self.token_types = Some(ids);
                self.op(Op::Gather, &[table, ids])?
            }
        };
        self.add(x, rows)
    }

    /// Centres and normalises each row, scales it by `NAME.weight` and adds `NAME.bias`.
    pub(crate) fn layer_norm(&mut self, x: Value, name: &str) -> Result<Value> {
        let width = self.cols(x);
        let (scale, bias) =
            (self.vector(&format!("{name}.weight"), width)?, self.vector(&format!("{name}.bias"), width)?);
        let x = self.op(op::Norm::new(NormKind::Layer, width, self.eps), &[x, scale])?;
        self.add(x, bias)
    }

    /// Ends the graph at the output rows' states. Pooling and what follows it are left to the host.
    pub(crate) fn states(&mut self, x: Value) -> Result<Value> {
        HEAD_MODULES.into_iter().chain(["output"]).for_each(|name| self.ignore_module(name));
        self.output_rows(x)
    }
}

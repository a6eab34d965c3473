//! The vision transformer that all projectors have, and the ways from its patches to a language model's rows.

use std::iter::repeat_n;

use brisq_formats::Tensor;
use tensor_ir::op::{self, Function, NormKind, Pairing};
use tensor_ir::{DType, Op, PAGE_TOKENS, Value};

use super::encoder::{Encoder, graph_error};
use crate::refusal::unsupported;
use crate::{Result, values};

pub(super) const PATCH_KERNEL: &str = "v.patch_embd.weight";
const POSITIONS: &str = "v.position_embd.weight";
/// CLIP's activation is `x·sigmoid(1.702·x)`.
const QUICK_GELU: f32 = 1.702;

/// What every layer's attention uses. Each layer writes over the pools of the one before.
struct Attention {
    pools: [Value; 2],
    slots: Value,
    pages: Value,
    spans: Value,
    angles: Option<Value>,
}

impl Encoder<'_> {
    pub(super) fn patch_kernel(&mut self, name: &str) -> Result<Tensor> {
        let side = self.shape.patch_side;
        self.tensor(name, &[side, side, 3, self.shape.width])
    }

    /// A convolution whose steps are as long as its kernel is a matmul.
    pub(super) fn embed_patches(&mut self, kernel: Tensor) -> Result<Value> {
        let kernel = self.weight(PATCH_KERNEL, kernel, 3 * self.shape.patch_side.pow(2))?;
        let x = self.op(Op::MatMul, &[self.pixels, kernel])?;
        self.biased(x, "v.patch_embd")
    }

    /// The learned positions of a square tile. A class token is the same in every image, so it is added to its own.
    pub(super) fn position_table(&mut self) -> Result<Value> {
        let (width, patches) = (self.shape.width, self.shape.image_side / self.shape.patch_side);
        let mut table = self.tensor(POSITIONS, &[width, self.class_tokens + patches.pow(2)])?;
        if self.class_tokens > 0 {
            if self.has("v.patch_embd.bias") {
                return Err(unsupported("a projector with both a class token and a bias on its patches"));
            }
            table = values::sum(&table, &self.tensor("v.class_embd", &[width])?)?;
        }
        self.weight(POSITIONS, table, width)
    }

    /// The input of CLIP's and SigLIP's first layer.
    pub(super) fn embed_square(&mut self) -> Result<Value> {
        let kernel = self.patch_kernel(PATCH_KERNEL)?;
        let (x, table, ids) = (self.embed_patches(kernel)?, self.position_table()?, self.each_place()?);
        let positions = self.op(Op::Gather, &[table, ids])?;
        self.op(Op::Add, &[x, positions])
    }

    /// Passes `x` through the first `layers`, and through the norms before and after them that the file has.
    pub(super) fn transform(&mut self, x: Value, layers: usize, angles: Option<Value>) -> Result<Value> {
        let attention = self.attention_inputs(angles)?;
        let mut x = self.optional_norm(x, "v.pre_ln")?;
        for layer in 0..layers {
            let name = |part: &str| format!("v.blk.{layer}.{part}");
            let h = self.norm(x, NormKind::Layer, &name("ln1"))?;
            let h = self.attend(h, &name("attn"), &attention)?;
            x = self.op(Op::Add, &[x, h])?;

            let h = self.norm(x, NormKind::Layer, &name("ln2"))?;
            let h = self.feed_forward(h, name("ffn_up"), name("ffn_down"))?;
            x = self.op(Op::Add, &[x, h])?;
        }
        (layers..self.shape.layers).for_each(|layer| self.ignore(&format!("v.blk.{layer}.")));
        self.optional_norm(x, "v.post_ln")
    }

    /// One row for each square of `merge` patches a side, which holds those patches' rows side by side.
    pub(super) fn merge(&mut self, x: Value) -> Result<Value> {
        let (merge, first) = (self.shape.merge, self.class_tokens);
        let ids = self.ids(self.outputs, merge * merge, move |patches| {
            patches.map(|side| side / merge).places().flat_map(move |(column, row)| {
                let corner = first + (row * patches.width + column) * merge;
                (0..merge * merge).map(move |index| corner + index / merge * patches.width + index % merge)
            })
        })?;
        self.op(Op::Gather, &[x, ids])
    }

    /// Adds up the runs of the encoder's width that each row of `x` consists of.
    pub(super) fn sum_runs(&mut self, x: Value) -> Result<Value> {
        let (cols, width) = (self.graph.ty(x).cols, self.shape.width);
        let mut sum = self.op(op::Slice::new(cols, 0, width), &[x])?;
        for offset in (width..cols).step_by(width) {
            let run = self.op(op::Slice::new(cols, offset, width), &[x])?;
            sum = self.op(Op::Add, &[sum, run])?;
        }
        Ok(sum)
    }

    /// The two layers that LLaVA and Qwen end with.
    pub(super) fn perceptron(&mut self, x: Value) -> Result<Value> {
        let h = self.linear(x, "mm.0")?;
        let h = self.op(op::Activate::new(Function::Gelu), &[h])?;
        self.linear(h, "mm.2")
    }

    /// Whether the script that llama.cpp keeps for LLaVA wrote the file.
    pub(super) fn is_from_llava_script(&self) -> Result<bool> {
        Ok(self.source.metadata.get("clip.has_llava_projector")? == Some(true))
    }

    fn optional_norm(&mut self, x: Value, name: &str) -> Result<Value> {
        if self.has(&format!("{name}.weight")) { self.norm(x, NormKind::Layer, name) } else { Ok(x) }
    }

    fn each_place(&mut self) -> Result<Value> {
        let class_tokens = self.class_tokens;
        self.ids(self.places, 1, move |patches| 0..class_tokens + patches.area())
    }

    fn attention_inputs(&mut self, angles: Option<Value>) -> Result<Attention> {
        let (class_tokens, page_count) = (self.class_tokens, self.places.bound().div_ceil(PAGE_TOKENS));
        let mut pool = || self.graph.state(DType::F16, page_count, self.shape.width * PAGE_TOKENS).map_err(graph_error);
        let pools = [pool()?, pool()?];
        let spans = self.ids(self.places, 3, move |patches| {
            let places = class_tokens + patches.area();
            repeat_n([0, 0, places], places).flatten()
        })?;
        let pages = self.ids(page_count, 1, move |_| 0..page_count)?;
        Ok(Attention { pools, slots: self.each_place()?, pages, spans, angles })
    }

    fn attend(&mut self, x: Value, name: &str, attention: &Attention) -> Result<Value> {
        let (width, heads) = (self.shape.width, self.shape.heads);
        let mut qkv = [x; 3];
        if self.has(&format!("{name}_qkv.weight")) {
            let whole = self.linear(x, &format!("{name}_qkv"))?;
            for (index, part) in qkv.iter_mut().enumerate() {
                *part = self.op(op::Slice::new(3 * width, index * width, width), &[whole])?;
            }
        } else {
            // All the products come first, so that a backend finds them side by side.
            let names = ["q", "k", "v"].map(|part| format!("{name}_{part}"));
            for step in [Self::product, Self::biased] {
                for (part, name) in qkv.iter_mut().zip(&names) {
                    *part = step(self, *part, name)?;
                }
            }
        }
        let Attention { pools: [keys, values], slots, pages, spans, angles } = *attention;
        if let Some(angles) = angles {
            for part in &mut qkv[..2] {
                *part = self.op(op::Rope::new(width / heads, Pairing::Halves), &[*part, angles])?;
            }
        }
        self.op(op::StoreKv::new(heads), &[keys, values, qkv[1], qkv[2], slots])?;
        let scale = ((width / heads) as f32).sqrt().recip();
        let attended = self.op(op::Attention::new(heads, heads, scale, 0.0), &[qkv[0], keys, values, pages, spans])?;
        self.linear(attended, &format!("{name}_out"))
    }

    fn feed_forward(&mut self, x: Value, up: String, down: String) -> Result<Value> {
        // llama.cpp's converters had these two names the wrong way round until 2025.
        let is_swapped = self.is_from_llava_script()?
            && self.source.tensor(&format!("{down}.weight"))?.row_len() == self.shape.width
            || self.source.tensor(&format!("{up}.weight"))?.row_len() != self.shape.width;
        let (up, down) = if is_swapped { (down, up) } else { (up, down) };
        let h = self.linear(x, &up)?;
        let h = self.activate(h)?;
        self.linear(h, &down)
    }

    fn activate(&mut self, x: Value) -> Result<Value> {
        for (key, function) in [("clip.use_gelu", Function::GeluTanh), ("clip.use_silu", Function::Silu)] {
            if self.source.metadata.get(key)? == Some(true) {
                return self.op(op::Activate::new(function), &[x]);
            }
        }
        let h = self.op(op::Scale::new(QUICK_GELU), &[x])?;
        let h = self.op(op::Activate::new(Function::Silu), &[h])?;
        self.op(op::Scale::new(QUICK_GELU.recip()), &[h])
    }
}

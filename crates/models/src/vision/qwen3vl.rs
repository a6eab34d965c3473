//! The encoder of Qwen3.5. An image keeps its config, as one tile of any size. Patches have learned positions,
//! which are interpolated, and a rope on two axes. An MLP takes each square of them to a row.

use brisq_formats::Tensor;
use brisq_image::{Filter, Size};
use brisq_text::ImageSyntax;
use serde_json::json;
use tensor_ir::Value;
use tensor_ir::op::{self, Pairing};

use super::config::USUAL_MAX_ROWS;
use super::transformer::PATCH_KERNEL;
use super::{ImageAttention, Importer, ProjectorType, VisionBuilder, VisionConfig, no_markup};
use crate::builder::Rope;
use crate::refusal::{damaged, unsupported};
use crate::text::rope_frequencies;
use crate::{Result, values};

pub(super) const QWEN3VL: ProjectorType = ProjectorType {
    name: "qwen3vl_merger",
    model_types: &["qwen3_5", "qwen3_5_moe"],
    tensor_names: &[
        ("patch_embed.proj", "v.patch_embd"),
        ("pos_embed", "v.position_embd"),
        ("blocks.#.norm1", "v.blk.#.ln1"),
        ("blocks.#.norm2", "v.blk.#.ln2"),
        ("blocks.#.attn.qkv", "v.blk.#.attn_qkv"),
        ("blocks.#.attn.proj", "v.blk.#.attn_out"),
        ("blocks.#.mlp.linear_fc1", "v.blk.#.ffn_up"),
        ("blocks.#.mlp.linear_fc2", "v.blk.#.ffn_down"),
        ("merger.norm", "v.post_ln"),
        ("merger.linear_fc1", "mm.0"),
        ("merger.linear_fc2", "mm.2"),
    ],
    merge_key: MERGE,
    default_merge: 2,
    filter: Filter::Bicubic,
    syntax: ImageSyntax::new("<|image_pad|>", ["<|vision_start|>", "<|vision_end|>"]),
    attention: ImageAttention::Grid,
    import,
    tiles: |config, image| vec![tile(config, image)],
    markup: no_markup,
    cut: |config, image| vec![image.resized(tile(config, image.size()), config.filter)],
    build,
};

const MERGE: &str = "spatial_merge_size";
/// The kernel for the second of two frames of a video. An image counts as both frames, so the kernels are added.
const SECOND_KERNEL: &str = "v.patch_embd.weight.1";
const ROPE_BASE: f64 = 10_000.0;

fn import(i: &mut Importer) -> Result<()> {
    i.config.defaults(json!({
        "hidden_size": 1152, "intermediate_size": 4304, "depth": 27, "num_heads": 16, "patch_size": 16,
        "num_position_embeddings": 2304, "spatial_merge_size": 2, "hidden_act": "gelu_pytorch_tanh",
    }));
    let patch_side = i.config.count("patch_size")?;
    let merge = i.config.count(MERGE)?;
    i.config.defaults(json!({
        "num_hidden_layers": i.config.count("depth")?, "num_attention_heads": i.config.count("num_heads")?,
        "image_size": i.config.count("num_position_embeddings")?.isqrt() * patch_side, "layer_norm_eps": 1e-6,
    }));
    i.transformer()?;
    i.set(MERGE, merge);
    let most = (patch_side * merge).saturating_pow(2).saturating_mul(USUAL_MAX_ROWS);
    for (key, in_size) in [("min_pixels", "shortest_edge"), ("max_pixels", "longest_edge")] {
        if let Some(pixels) = i.processor.whole(key)?.or(i.size(in_size)?) {
            i.set(&format!("image_{key}"), pixels.min(most));
        }
    }

    let kernels = i.out.tensor(PATCH_KERNEL)?.clone();
    let &[across, down, 2, channels, width] = kernels.dims() else {
        return Err(damaged(format_args!("the tensor {PATCH_KERNEL} is {kernels:?}, but should be for two frames")));
    };
    for (frame, name) in [PATCH_KERNEL, SECOND_KERNEL].into_iter().enumerate() {
        let of_frame = move |both: Vec<f32>| {
            Ok(both.chunks((across * down).max(1)).skip(frame).step_by(2).flatten().copied().collect())
        };
        i.out.insert(name, values::derive(&kernels, &[across, down, channels, width], of_frame)?);
    }
    Ok(())
}

/// The nearest size that is a whole number of rows each way, with as many rows as are allowed.
fn tile(config: &VisionConfig, image: Size) -> Size {
    let side = config.token_side() as f64;
    let ratio_to = |rows: usize| image.area() as f64 / (rows as f64 * side * side);
    let nearest = image.map(|length| (length as f64 / side).round_ties_even() as usize);
    let grid = if nearest.area() > config.tile_rows {
        image.map(|length| (length as f64 / ratio_to(config.tile_rows).sqrt() / side) as usize)
    } else if nearest.area() < config.min_rows {
        let enlargement = (config.min_rows as f64 * side * side / image.area() as f64).sqrt();
        image.map(|length| (length as f64 * enlargement / side).ceil() as usize)
    } else {
        nearest
    };
    // Rounding up can pass the limit, above all for a thin strip.
    let shorter = grid.width.min(grid.height).clamp(1, config.tile_rows.isqrt());
    let longer = grid.width.max(grid.height).clamp(1, config.tile_rows / shorter);
    let grid = if grid.width >= grid.height { Size::new(longer, shorter) } else { Size::new(shorter, longer) };
    grid.map(|rows| rows * config.token_side())
}

fn build(m: &mut VisionBuilder) -> Result<Value> {
    let deep_layers = m.settings.get::<Vec<bool>>("is_deepstack_layers")?.unwrap_or_default();
    if m.state.class_tokens > 0 {
        return Err(unsupported("a class token"));
    }
    if deep_layers.contains(&true) {
        return Err(unsupported("the deepstack of Qwen3-VL"));
    }
    let kernel = values::sum(&m.patch_kernel(PATCH_KERNEL)?, &m.patch_kernel(SECOND_KERNEL)?)?;
    let x = m.embed_patches(kernel)?;
    let positions = learned_positions(m)?;
    let x = m.add(x, positions)?;
    let rope = rope(m)?;
    let x = m.transformer(x, m.config().layers, Some(rope))?;
    let x = m.merge_patches(x)?;
    m.mlp_projector(x)
}

/// Interpolates each patch's position embedding from the four nearest in the learned table.
fn learned_positions(m: &mut VisionBuilder) -> Result<Value> {
    let table = m.position_table()?;
    let side = m.config().image_side / m.config().patch_side;
    let ids = m.id_input(m.state.tokens, 4, move |patches| corners(patches, side).map(|(id, _)| id))?;
    let weights = m.float_input(4, move |patches| corners(patches, side).map(|(_, weight)| weight))?;
    let rows = m.gather(table, ids)?;
    let rows = m.mul(rows, weights)?;
    m.sum_vectors(rows)
}

/// The four learned positions around each patch, with their weights, once the table is stretched corner to corner.
fn corners(patches: Size, side: usize) -> impl Iterator<Item = (usize, f32)> {
    let neighbours = move |index: usize, count: usize| {
        let at = (index * (side - 1)) as f32 / (count - 1).max(1) as f32;
        [(at as usize, 1.0 - at.fract()), ((at as usize + 1).min(side - 1), at.fract())]
    };
    patches.places().flat_map(move |(column, row)| {
        let across = neighbours(column, patches.width);
        neighbours(row, patches.height)
            .into_iter()
            .flat_map(move |(y, down)| across.map(|(x, weight)| (y * side + x, down * weight)))
    })
}

/// Half of a head's pairs rotate with a patch's row, and half with its column.
fn rope(m: &mut VisionBuilder) -> Result<Rope> {
    let head_dim = m.config().width / m.config().heads;
    let frequencies: Vec<f32> =
        rope_frequencies(ROPE_BASE, head_dim / 2).into_iter().map(|frequency| frequency as f32).collect();
    if frequencies.is_empty() {
        return Err(damaged("its heads are too short for a rope"));
    }
    // The table has a row for each axis, in which the other axis's half is zero.
    let zeros = vec![0.0; frequencies.len()];
    let table = Tensor::from_f32(&[frequencies.as_slice(), &zeros, &zeros, &frequencies].concat());
    let table = m.weight("v.rope.frequencies".into(), table, 2 * frequencies.len())?;
    let positions =
        m.id_input(m.state.tokens, 2, |patches| patches.places().flat_map(|(column, row)| [row, column]))?;
    let angles = m.op(op::Angles::new(1.0), &[positions, table])?;
    Ok(Rope { angles, head_dim, pairing: Pairing::Halves })
}

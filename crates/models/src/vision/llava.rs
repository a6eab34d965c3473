//! LLaVA 1.5. CLIP or SigLIP encodes one square, and an MLP takes each patch of a late layer to a row.

use brisq_image::Filter;
use brisq_text::ImageSyntax;
use serde_json::json;
use tensor_ir::Value;

use super::config::Fit;
use super::{ImageAttention, Importer, ProjectorType, VisionBuilder, no_markup, one_square};
use crate::Result;
use crate::refusal::unsupported;
use crate::settings::MAX_LAYERS;

pub(super) const LLAVA: ProjectorType = ProjectorType {
    name: "mlp",
    model_types: &["llava"],
    tensor_names: &[("linear_1", "mm.0"), ("linear_2", "mm.2")],
    merge_key: "projector.scale_factor",
    default_merge: 1,
    filter: Filter::Bicubic,
    syntax: ImageSyntax::new("<image>", ["", "\n"]),
    attention: ImageAttention::Causal,
    import,
    tiles: one_square,
    markup: no_markup,
    // The original models were trained on padded images, and llama.cpp's files are of those.
    cut: |config, image| vec![config.square(image, config.fit.unwrap_or(Fit::Pad))],
    build,
};

const FEATURE_LAYER: &str = "feature_layer";

fn import(i: &mut Importer) -> Result<()> {
    let is_clip = match i.config.text("model_type")? {
        None | Some("clip_vision_model") => true,
        Some("siglip_vision_model") => false,
        _ => return Err(i.config.unsupported("model_type")),
    };
    if is_clip {
        i.config.defaults(json!({ "patch_size": 32, "hidden_act": "quick_gelu", "layer_norm_eps": 1e-5 }));
        i.processor.defaults(json!({
            "image_mean": [0.48145466, 0.4578275, 0.40821073], "image_std": [0.26862954, 0.26130258, 0.27577711],
        }));
    }
    i.siglip_defaults();
    i.transformer()?;
    i.outer.defaults(json!({ "vision_feature_select_strategy": "default", "vision_feature_layer": -2 }));
    // "default" drops the first row, which is right only if that is a class token.
    i.outer.allow_only("vision_feature_select_strategy", if is_clip { "default" } else { "full" })?;
    i.outer.allow_only("projector_hidden_act", "gelu")?;

    let all = i.config.count("num_hidden_layers")?;
    // A negative index counts back from the last layer's output.
    let chosen = i.outer.get("vision_feature_layer").and_then(serde_json::Value::as_i64);
    let layers = chosen.and_then(|index| usize::try_from(if index < 0 { all as i64 + 1 + index } else { index }).ok());
    let layers = layers.filter(|layers| (1..=all).contains(layers));
    let layers = layers.ok_or_else(|| i.outer.unsupported("vision_feature_layer"))?;
    for layer in layers..all.min(MAX_LAYERS) {
        i.drop_tensors(&format!("v.blk.{layer}."));
    }
    i.drop_tensors("v.post_ln.");
    i.set("block_count", layers);
    i.set(FEATURE_LAYER, vec![layers as i32]);

    let is_padded = i.processor.flag("do_pad")? == Some(true);
    let is_stretched = i.size("height")?.is_some() || (!is_clip && i.size("shortest_edge")?.is_none());
    let fit = if is_padded {
        "pad"
    } else if is_stretched {
        "stretch"
    } else {
        "crop"
    };
    i.set("image_fit", fit);
    Ok(())
}

fn build(m: &mut VisionBuilder) -> Result<Value> {
    let keys = m.settings;
    if keys.get::<Vec<i64>>("image_grid_pinpoints")?.is_some_and(|sizes| !sizes.is_empty()) {
        return Err(unsupported("the tiling of LLaVA 1.6 (image_grid_pinpoints)"));
    }
    let layers = match keys.get::<Vec<usize>>(FEATURE_LAYER)?.as_deref() {
        Some(&[layer]) if layer <= m.config().layers => layer,
        Some([_, ..]) => return Err(unsupported(format_args!("this choice of {}", keys.key(FEATURE_LAYER)))),
        // The rows come from CLIP's last layer but one, and the script has left the last out already.
        _ if m.is_from_llava_script()? && !m.has("v.post_ln.weight") => m.config().layers,
        _ => m.config().layers - 1,
    };
    let x = m.embed_square()?;
    let x = m.transformer(x, layers, None)?;
    let x = m.merge_patches(x)?;
    m.mlp_projector(x)
}

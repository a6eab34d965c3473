//! The architectures, one to a file.

mod bert;
mod gemma3;
mod gemma4;
mod gpt_oss;
mod llama;
mod mistral3;
mod nomic_bert;
mod phi3;
mod qwen2;
mod qwen3;
mod qwen35;
mod qwen3moe;

use brisq_formats::Source;
use tensor_ir::Value;

use crate::import::{Config, Importer, Reorder};
use crate::layers::Builder;
use crate::refusal::printable;
use crate::settings::Settings;
use crate::{Error, Result};

const ALL: &[Architecture] = &[
    llama::LLAMA,
    mistral3::MISTRAL3,
    qwen2::QWEN2,
    qwen3::QWEN3,
    qwen3moe::QWEN3_MOE,
    qwen35::QWEN35,
    qwen35::QWEN35_MOE,
    gemma3::GEMMA3,
    gemma4::GEMMA4,
    phi3::PHI3,
    gpt_oss::GPT_OSS,
    bert::BERT,
    nomic_bert::NOMIC_BERT,
    gemma3::GEMMA_EMBEDDING,
];

pub(crate) struct Architecture {
    /// GGUF's `general.architecture`.
    pub(crate) name: &'static str,
    /// The values of `model_type` in `config.json` that convert to it.
    pub(crate) model_types: &'static [&'static str],
    /// Its Hugging Face tensors with their GGUF names, where they aren't the common ones.
    pub(crate) tensor_names: &'static [(&'static str, &'static str)],
    /// How GGUF orders the rows or columns of a layer's tensor, such as `attn_q`, if not as Hugging Face does.
    /// It goes by GGUF's keys, since it also fits Hugging Face adapters to GGUF models.
    pub(crate) reorder: fn(Settings, &str) -> Result<Option<Reorder>>,
    /// Writes the keys for a `config.json`, and changes the tensors that need more than a name and an order.
    pub(crate) import: fn(&mut Importer) -> Result<()>,
    /// Goes from tokens to logits, or to an encoder's last states.
    pub(crate) build: fn(&mut Builder) -> Result<Value>,
}

impl Architecture {
    /// Whether each token attends to the later ones too.
    pub(crate) fn is_encoder(&self) -> bool {
        self.has_layer_norms() || self.name == gemma3::GEMMA_EMBEDDING.name
    }

    pub(crate) fn has_layer_norms(&self) -> bool {
        [bert::BERT.name, nomic_bert::NOMIC_BERT.name].contains(&self.name)
    }

    /// The encoder that has this decoder's `model_type`, if `config` calls for it.
    pub(crate) fn or_encoder(&'static self, config: &Config) -> &'static Self {
        let is_bidirectional = config.get("use_bidirectional_attention").is_some_and(|value| value == true);
        if is_bidirectional && self.name == gemma3::GEMMA3.name { &gemma3::GEMMA_EMBEDDING } else { self }
    }
}

fn same_order(_: Settings, _: &str) -> Result<Option<Reorder>> {
    Ok(None)
}

pub(crate) fn of(source: &Source) -> Result<&'static Architecture> {
    let name: &str = source.metadata.require("general.architecture")?;
    if name == "controlvector" || source.metadata.get("general.type")? == Some("adapter") {
        return Err(Error::new("this is an adapter and no model; use it together with the model that it's for"));
    }
    if crate::is_projector(source) {
        return Err(Error::new(
            "this is a projector and no model; give it with --mmproj, beside the model that it's for",
        ));
    }
    ALL.iter().find(|known| known.name == name).ok_or_else(|| unknown("architecture", name))
}

/// The architecture, and its own copy of the name.
pub(crate) fn for_model_type(name: &str) -> Result<(&'static Architecture, &'static str)> {
    let mut known = ALL.iter().flat_map(|known| known.model_types.iter().map(move |&model_type| (known, model_type)));
    known.find(|&(_, model_type)| model_type == name).ok_or_else(|| unknown("model_type", name))
}

/// Whether `name` is that of a known architecture or model type, and not of `own`.
pub(crate) fn is_another(name: &str, own: &str) -> bool {
    ALL.iter().any(|known| known.name != own && (known.name == name || known.model_types.contains(&name)))
}

fn unknown(what: &str, name: &str) -> Error {
    let known: Vec<_> = ALL.iter().map(|known| known.name).collect();
    Error::new(format!("the {what} \"{}\" is not supported; use a model of {}", printable(name), known.join(", ")))
}

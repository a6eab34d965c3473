//! From a Hugging Face folder to GGUF's keys, tensor names and layouts.
//!
//! Matrices keep their type, and stay in the mapped file unless they need another order. Vectors become F32.

mod config;
mod experts;
mod interleaved;
mod keys;
mod latent;
mod layout;
mod mamba;
pub(crate) mod names;
mod packed;
mod rope;
mod sentence;

use std::collections::BTreeMap;
use std::ops::Range;
use std::path::Path;

use brisq_formats::{Folder, Source, Tensor, Value};

pub(crate) use self::config::Config;
pub(crate) use self::latent::{absorb_projections, keys_and_values};
pub(crate) use self::layout::{Reorder, RowSelection, convolution_kernel, split_rows, transposed, transposed_matrix};
use crate::arch::{self, Architecture};
use crate::refusal::{damaged, unsupported};
use crate::settings::Settings;
use crate::{Description, EmbeddingConfig, Error, Result, values};

/// The tensors, besides vectors and biases, that GGUF always holds as F32.
const ALWAYS_F32: [&str; 2] = ["ffn_gate_inp", "ssm_conv1d"];

/// A conversion under way. The tensors have their GGUF names from the start.
pub(crate) struct Importer {
    /// The text model's settings.
    pub(crate) config: Config,
    /// The whole of `config.json`, of which those may be a part.
    pub(crate) outer_config: Config,
    pub(crate) model_type: String,
    /// The GGUF keys and tensors so far.
    pub(crate) out: Source,
    architecture: &'static Architecture,
}

/// Imports everything but the tokenizer.
pub(crate) fn import_model(folder: &Folder) -> Result<Source> {
    let outer = Config::new(&folder.path().join("config.json"), &folder.config);
    let config = outer.object("text_config")?.unwrap_or_else(|| outer.clone());
    let model_type = config.text("model_type")?.or(outer.text("model_type")?);
    let model_type = model_type.ok_or_else(|| outer.invalid("model_type", "text"))?.to_owned();
    let architecture = arch::for_model_type(&model_type, &config)?;
    let weights = packed::unpack(folder, [&config, &outer])?;

    let mut importer =
        Importer { config, outer_config: outer, model_type, out: Source::new(folder.path()), architecture };
    importer.out.files.extend(&folder.weights.files);
    importer.out.metadata.set("general.architecture", architecture.name);
    importer.out.metadata.set("general.type", "model");
    importer.out.metadata.set("general.name", model_name(folder.path()));
    importer.sampling_defaults()?;
    importer.rename_tensors(&weights)?;
    importer.sentence_modules()?;
    importer.require_output()?;
    (architecture.import)(&mut importer)?;
    importer.reorder_and_widen_tensors()?;
    Ok(importer.out)
}

/// Imports the model and its tokenizer.
pub(crate) fn import(folder: &Folder, pre_tokenizer: Option<&str>) -> Result<Source> {
    let mut source = import_model(folder)?;
    let Description { architecture, vocabulary, .. } = crate::describe(&source)?;
    source.metadata.set(format!("{architecture}.vocab_size"), vocabulary);
    choose_pre_tokenizer(&mut source, pre_tokenizer);
    brisq_text::import_tokenizer(folder.path(), vocabulary, &mut source.metadata).map_err(|error| match error {
        brisq_text::Error::File(error) => error,
        other => Error::new(other.to_string()).with_remedies(other.remedies()),
    })?;
    // llama.cpp takes such a name as a promise of Phi-3's SentencePiece tokens, and fails without them.
    let name = model_name(folder.path()).to_lowercase();
    let is_named_phi3 = ["phi3", "phi-3"].iter().any(|word| name.contains(word));
    if is_named_phi3 && source.metadata.get("tokenizer.ggml.model")? != Some("llama") {
        source.metadata.remove("general.name");
    }
    Ok(source)
}

pub(crate) fn choose_pre_tokenizer(source: &mut Source, name: Option<&str>) {
    if let Some(name) = name {
        source.metadata.set("tokenizer.ggml.pre", name);
    }
}

/// The folder's name, or the repository's for a snapshot in the Hugging Face cache.
pub(crate) fn model_name(folder: &Path) -> String {
    let folder = folder.canonicalize().unwrap_or_else(|_| folder.into());
    let names: Vec<_> = folder.iter().map(|name| name.to_string_lossy()).collect();
    match &names[..] {
        [.., repository, snapshots, _] if snapshots == "snapshots" => {
            repository.rsplit("--").next().unwrap_or("").into()
        }
        [.., name] => name.to_string(),
        [] => String::new(),
    }
}

impl Importer {
    /// Sets the key `ARCHITECTURE.NAME`.
    pub(crate) fn set(&mut self, name: &str, value: impl Into<Value>) {
        self.out.metadata.set(self.settings().key(name), value);
    }

    /// Makes the model one of another architecture with the same tensors. No key may be set yet.
    pub(crate) fn convert_to(&mut self, architecture: &'static Architecture) {
        self.architecture = architecture;
        self.out.metadata.set("general.architecture", architecture.name);
    }

    /// Gives each layer's matrix `from` the name `to`.
    pub(crate) fn rename(&mut self, from: &str, to: &str) {
        for name in self.names_ending(&format!(".{from}.weight")) {
            if let Some(tensor) = self.out.remove(&name) {
                self.out.insert(name.replace(from, to), tensor);
            }
        }
    }

    /// The keys that are set so far.
    pub(crate) fn settings(&self) -> Settings<'_> {
        self.architecture.settings(&self.out)
    }

    /// The names of the tensors that end in `suffix`.
    fn names_ending(&self, suffix: &str) -> Vec<String> {
        self.out.tensors().map(|(name, _)| name).filter(|name| name.ends_with(suffix)).map(str::to_owned).collect()
    }

    /// Replaces each tensor whose name ends in `suffix`.
    pub(crate) fn edit(&mut self, suffix: &str, change: impl Fn(&str, &Tensor) -> Result<Tensor>) -> Result<()> {
        for name in self.names_ending(suffix) {
            let changed = change(&name, self.out.tensor(&name)?)?;
            self.out.insert(name, changed);
        }
        Ok(())
    }

    /// Replaces each `ffn_gate_up_exps.SUFFIX` with the gate and up tensors that `split` makes of it.
    fn split_experts(&mut self, suffix: &str, split: impl Fn(&str, &Tensor) -> Result<[Tensor; 2]>) -> Result<()> {
        for name in self.names_ending(&format!(".ffn_gate_up_exps.{suffix}")) {
            let [gate, up] = split(&name, self.out.tensor(&name)?)?;
            self.out.remove(&name);
            self.out.insert(name.replace("gate_up", "gate"), gate);
            self.out.insert(name.replace("gate_up", "up"), up);
        }
        Ok(())
    }

    /// Splits fused gate and up experts, for the architectures in which llama.cpp doesn't open them.
    pub(crate) fn split_gate_up_experts(&mut self) -> Result<()> {
        self.split_experts("weight", layout::halves)
    }

    /// Replaces each layer's matrix `fused` with `parts`, which are names and numbers of rows.
    pub(crate) fn split_rows<const N: usize>(&mut self, fused: &str, parts: [(&str, usize); N]) -> Result<()> {
        let reorder = (self.architecture.reorder)(self.settings(), fused)?;
        for name in self.names_ending(&format!(".{fused}.weight")) {
            let mut whole = self.out.tensor(&name)?.clone();
            if let Some(reorder) = reorder {
                whole = reorder.apply(&name, &whole)?;
            }
            self.out.remove(&name);
            for (tensor, (part, _)) in split_rows(&name, &whole, parts.map(|(_, rows)| rows))?.into_iter().zip(parts) {
                self.out.insert(name.replace(fused, part), tensor);
            }
        }
        Ok(())
    }

    /// Replaces each layer's matrices `left` and `right` with `joined`, which has the columns of both.
    pub(crate) fn join_columns(&mut self, [left, right]: [&str; 2], joined: &str) -> Result<()> {
        for left_name in self.names_ending(&format!(".{left}.weight")) {
            let right_name = left_name.replace(left, right);
            let name = left_name.replace(left, joined);
            let tensor =
                layout::side_by_side(&name, self.out.tensor(&left_name)?, self.out.tensor(&right_name)?.clone())?;
            self.out.remove(&left_name);
            self.out.remove(&right_name);
            self.out.insert(name, tensor);
        }
        Ok(())
    }

    fn rename_tensors(&mut self, weights: &Source) -> Result<()> {
        let mut experts = BTreeMap::<_, Vec<_>>::new();
        let prediction_layers = self.prediction_layers()?;
        for (name, tensor) in weights.tensors() {
            if names::layer(name).is_some_and(|layer| prediction_layers.contains(&layer)) {
                continue;
            }
            let renamed = names::rename(self.architecture, name)
                .ok_or_else(|| unsupported(format_args!("a {} model with the tensor {name}", self.model_type)))?;
            if renamed.name == names::DROPPED {
                continue;
            }
            let is_packed = [".blocks", ".scales", ".integers"].iter().any(|suffix| renamed.name.ends_with(suffix));
            if let Some(foreign) = tensor.foreign_type().filter(|_| !is_packed) {
                return Err(unsupported(format_args!("the type {foreign} of the tensor {name}")));
            }
            if let Some(expert) = renamed.expert {
                experts.entry(renamed.name).or_default().push((expert, tensor.clone()));
            } else if self.out.insert(renamed.name, tensor.clone()).is_some() {
                return Err(damaged(format_args!("it has the tensor {name} under two names")));
            }
        }
        for (name, experts) in experts {
            let stacked = layout::stack(&name, experts)?;
            self.out.insert(name, stacked);
        }
        Ok(())
    }

    /// The layers after the last, which predict further tokens and so only speed generation up.
    fn prediction_layers(&self) -> Result<Range<usize>> {
        let count = self.config.whole("num_nextn_predict_layers")?.or(self.config.whole("num_mtp_layers")?);
        let first = self.config.whole("num_hidden_layers")?;
        Ok(first.zip(count).map_or(0..0, |(first, count)| first..first + count))
    }

    /// GGUF ties the output to the embedding by leaving it out, so a lost one would go unnoticed later.
    fn require_output(&self) -> Result<()> {
        if EmbeddingConfig::of(&self.out)?.pooling.is_some() {
            return Ok(());
        }
        let tied = [self.outer_config.flag("tie_word_embeddings")?, self.config.flag("tie_word_embeddings")?];
        if self.out.get("output.weight").is_none() && tied.contains(&Some(false)) && !tied.contains(&Some(true)) {
            return Err(damaged("the tensor lm_head.weight is missing, though tie_word_embeddings is false"));
        }
        Ok(())
    }

    /// Gives each tensor its final order and type.
    fn reorder_and_widen_tensors(&mut self) -> Result<()> {
        for name in self.names_ending("") {
            let mut tensor = self.out.tensor(&name)?.clone();
            let stem = names::stem(&name);
            if let Some(reorder) = (self.architecture.reorder)(self.settings(), stem)? {
                tensor = reorder.apply(&name, &tensor)?;
            }
            let is_vector = tensor.dims().len() < 2 || name.ends_with(".bias");
            if is_vector || ALWAYS_F32.iter().any(|prefix| stem.starts_with(prefix)) {
                tensor = values::to_f32(&tensor)?;
            }
            self.out.insert(name, tensor);
        }
        Ok(())
    }

    fn sampling_defaults(&mut self) -> Result<()> {
        let path = self.out.path().join("generation_config.json");
        if !path.exists() {
            return Ok(());
        }
        let config = Config::new(&path, &brisq_formats::read_json(&path)?);
        let number = |key| config.get(key).and_then(serde_json::Value::as_f64);
        if let Some(top_k) = number("top_k") {
            self.out.metadata.set("general.sampling.top_k", top_k as i32);
        }
        if let Some(tokens) = config.numbers("suppress_tokens")? {
            let tokens: Vec<i32> = tokens.into_iter().map(|token| token as i32).collect();
            self.out.metadata.set("tokenizer.ggml.suppress_tokens", tokens);
        }
        let keys =
            [("top_p", "top_p"), ("min_p", "min_p"), ("temperature", "temp"), ("repetition_penalty", "penalty_repeat")];
        for (from, to) in keys {
            if let Some(value) = number(from) {
                self.out.metadata.set(format!("general.sampling.{to}"), value as f32);
            }
        }
        Ok(())
    }
}

//! Language model architectures, each of which builds a graph from GGUF or a Hugging Face folder.
//!
//! [`open`] gives a model in GGUF's conventions, whatever its container. [`describe`] checks it and tells what its
//! caches take, and [`build`] makes its graph. None of them reads a matrix.
//!
//! ```no_run
//! let source = brisq_models::open("model.gguf")?;
//! let description = brisq_models::describe(&source)?;
//! let mut options = brisq_models::GraphOptions::default();
//! options.context = 1024;
//! options.pages = vec![1024 / tensor_ir::PAGE_TOKENS; description.kv_groups.len()];
//! options.page_list = 1024 / tensor_ir::PAGE_TOKENS;
//! let model = brisq_models::build(&source, &options)?;
//! # Ok::<(), brisq_models::Error>(())
//! ```

mod adapter;
mod arch;
mod builder;
mod calibration;
mod description;
mod embedding;
mod hadamard;
mod import;
mod model_graph;
mod ngrams;
mod ollama;
mod omissions;
mod prediction_layer;
mod probe;
mod refusal;
mod settings;
mod text;
mod values;
mod vision;

use std::path::Path;

pub use brisq_formats::{Error, Result};
use brisq_formats::{FilePart, Source};

pub use adapter::{Adapter, LoraDelta, lora_deltas};
pub use calibration::{CalibrationRecord, Fold, Runs};
pub use description::{Description, KvLayout};
pub use embedding::{EmbeddingConfig, EmbeddingHead, Pooling};
pub use hadamard::Hadamard;
pub use model_graph::{GraphOptions, ImageInputs, KvGroup, ModelGraph, Prediction, Recurrent, Weight};
pub use ngrams::Ngrams;
pub use prediction_layer::{
    add_own_prediction_layer, add_prediction_layer, has_prediction_layer, has_prediction_tensors,
    is_in_prediction_layer, is_prediction_file, keep_only_prediction_layer,
};
pub use probe::{Probe, Tap};
pub use vision::{
    EncoderGraph, ImageAttention, ImageLimits, Inputs, Projector, check_projector_keys, is_projector,
    open_own_projector, open_projector,
};

/// Opens a GGUF file as it is, or a Hugging Face folder as the GGUF that it converts to, tokenizer included. A file
/// in one of Ollama's own layouts opens as llama.cpp's converter would have written it.
pub fn open(path: impl AsRef<Path>) -> Result<Source> {
    open_with_pre_tokenizer(path, None)
}

/// Like [`open`], but a pre-tokenizer's name takes the place of the model's own. A folder's then needn't be known.
pub fn open_with_pre_tokenizer(path: impl AsRef<Path>, pre_tokenizer: Option<&str>) -> Result<Source> {
    let path = path.as_ref();
    if path.is_dir() {
        return import::import(&brisq_formats::open_folder(path)?, pre_tokenizer).map_err(|error| error.in_file(path));
    }
    normalise(brisq_formats::open_gguf(path)?, pre_tokenizer)
}

/// Like [`open_with_pre_tokenizer`], for a GGUF model inside an open file.
pub fn open_part(part: &FilePart, pre_tokenizer: Option<&str>) -> Result<Source> {
    normalise(brisq_formats::open_gguf_part(part)?, pre_tokenizer)
}

/// Brings the variants in which GGUF files are published to one form.
fn normalise(mut source: Source, pre_tokenizer: Option<&str>) -> Result<Source> {
    let path = &source.path().to_owned();
    ollama::translate(&mut source).map_err(|error| error.in_file(path))?;
    omissions::fill_in(&mut source.metadata);
    if matches!(source.metadata.get("general.architecture"), Ok(Some("deepseek2")))
        && source.get("token_embd.weight").is_some()
    {
        import::absorb_projections(&mut source).map_err(|error| error.in_file(path))?;
    }
    import::choose_pre_tokenizer(&mut source, pre_tokenizer);
    Ok(source)
}

/// Like [`open`], but a folder's tokenizer isn't read, which is most of the work.
pub fn open_without_tokenizer(path: impl AsRef<Path>) -> Result<Source> {
    let path = path.as_ref();
    if path.is_dir() {
        return import::import_model(&brisq_formats::open_folder(path)?).map_err(|error| error.in_file(path));
    }
    open(path)
}

/// Checks every setting and every tensor's shape, and sums the model up. It refuses all that [`build`] refuses of
/// the model itself.
pub fn describe(source: &Source) -> Result<Description> {
    Ok(build(source, &GraphOptions::default())?.description)
}

/// Makes the graph that takes a batch of tokens, from any number of sequences, to the logits of some of them.
pub fn build(source: &Source, options: &GraphOptions) -> Result<ModelGraph> {
    text::build(source, options).map_err(|error| error.in_file(source.path()))
}

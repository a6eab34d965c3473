//! Finding a model's prediction layer (MTP): in its own file, in a file beside it, or in a folder.

use std::path::Path;

use brisq_formats::{Source, layer_of};

use crate::settings::{MAX_LAYERS, Settings};
use crate::{Error, Hadamard, Result, arch, import};

const COUNT: &str = "nextn_predict_layers";

/// Whether the model has a prediction layer that [`GraphOptions::prediction`](crate::GraphOptions::prediction) can run.
pub fn has_prediction_layer(source: &Source) -> bool {
    let Ok(architecture) = arch::of(source) else { return false };
    let has_norm = |layer| source.get(&format!("blk.{layer}.nextn.enorm.weight")).is_some();
    arch::PREDICTING.contains(&architecture.name) && main_layers(architecture.settings(source)).is_ok_and(has_norm)
}

/// Whether the model has any tensor that only prediction layers have.
pub fn has_prediction_tensors(source: &Source) -> bool {
    source.tensors().any(|(name, _)| name.contains(".nextn."))
}

/// Whether a tensor belongs to a prediction layer, even one that can't run.
pub fn is_in_prediction_layer(source: &Source, name: &str) -> bool {
    layer_of(name).is_some_and(|layer| source.get(&format!("blk.{layer}.nextn.eh_proj.weight")).is_some())
}

/// Whether a file holds a prediction layer without the model's own layers.
pub fn is_prediction_file(source: &Source) -> bool {
    has_prediction_tensors(source) && !source.tensors().any(|(name, _)| layer_of(name) == Some(0))
}

/// Gives a model the prediction layer that the GGUF file or the folder at `path` has, in place of its own.
pub fn add_prediction_layer(model: &mut Source, path: &Path) -> Result<()> {
    let layer = if path.is_dir() { import_with_layer(path)? } else { crate::open(path)? };
    if !has_prediction_layer(&layer) {
        let message = format!(
            "it has no prediction layer that can run; use the model's mtp file, for one of {}",
            arch::PREDICTING.join(", ")
        );
        return Err(Error::new(message).in_file(path));
    }
    take_layer(model, &layer).map_err(|error| error.in_file(path))
}

/// Gives a model that was read from a folder the prediction layer there, if it has one. The import leaves it out.
pub fn add_own_prediction_layer(model: &mut Source) -> Result<()> {
    if !model.path().is_dir() || !arch::PREDICTING.contains(&arch::of(model)?.name) {
        return Ok(());
    }
    let layer = import_with_layer(model.path())?;
    if !has_prediction_layer(&layer) {
        return Ok(());
    }
    take_layer(model, &layer)?;
    extend_layer_lists(model)
}

/// Makes an `mtp-` file of a model that has a prediction layer. llama.cpp wants the embeddings and the output there too.
pub fn keep_only_prediction_layer(model: &mut Source) -> Result<()> {
    let settings = arch::of(model)?.settings(model);
    let layer = main_layers(settings)?;
    let ngram_prefix = settings.key("ple.");
    let keys = model.metadata.iter().map(|(key, _)| key).filter(|key| key.starts_with(&ngram_prefix));
    for key in keys.map(str::to_owned).collect::<Vec<_>>() {
        model.metadata.remove(&key);
    }
    model.remove("per_layer_token_embd.weight");
    remove_layers(model, |own| own < layer);
    Ok(())
}

/// llama.cpp wants an item for the prediction layer in each list that has one for the others. It is a layer with
/// attention.
fn extend_layer_lists(model: &mut Source) -> Result<()> {
    let settings = arch::of(model)?.settings(model);
    let recurrent_key = settings.key("attention.recurrent_layers");
    let blocks_key = settings.key("attention.compress_ratios");
    if let Some(mut recurrent) = model.metadata.get::<Vec<bool>>(&recurrent_key)? {
        recurrent.push(false);
        model.metadata.set(recurrent_key, recurrent);
    }
    if let Some(mut blocks) = model.metadata.get::<Vec<i32>>(&blocks_key)? {
        blocks.extend(blocks.iter().copied().max());
        model.metadata.set(blocks_key, blocks);
    }
    Ok(())
}

fn remove_layers(model: &mut Source, is_unwanted: impl Fn(usize) -> bool) {
    let names = model.tensors().map(|(name, _)| name).filter(|name| layer_of(name).is_some_and(&is_unwanted));
    for name in names.map(str::to_owned).collect::<Vec<_>>() {
        model.remove(&name);
    }
}

/// The number of layers before the prediction layers.
fn main_layers(settings: Settings) -> Result<usize> {
    let stored = settings.bounded("block_count", settings.get("block_count")?, MAX_LAYERS)?;
    Ok(stored.saturating_sub(settings.get(COUNT)?.unwrap_or(0)))
}

/// Imports a folder with its `mtp` module as one more layer.
fn import_with_layer(path: &Path) -> Result<Source> {
    let mut folder = brisq_formats::open_folder(path)?;
    let plain = import::import_model(&folder).map_err(|error| error.in_file(path))?;
    let layer = main_layers(arch::of(&plain)?.settings(&plain))?;
    let weights = folder.weights.clone();
    let text_model =
        import::names::text_tensors(&weights).find_map(|(name, _)| name.strip_suffix("embed_tokens.weight"));
    let prefix = format!("{}layers.{layer}", text_model.unwrap_or(""));
    for (name, tensor) in weights.tensors() {
        match import::names::unwrapped(name).strip_prefix("mtp.") {
            Some(name) if !name.starts_with("layers.") => {
                folder.weights.insert(format!("{prefix}.mtp.{name}"), tensor.clone());
            }
            Some(name) if name.starts_with("layers.0.") => {
                folder.weights.insert(name.replacen("layers.0", &prefix, 1), tensor.clone());
            }
            _ => {}
        }
    }
    import::import_model(&folder).map_err(|error| error.in_file(path))
}

/// The model's own embeddings and output matrix serve the layer, so those of its file are left out.
fn take_layer(model: &mut Source, from: &Source) -> Result<()> {
    let ours = arch::of(model)?.settings(model);
    let theirs = arch::of(from)?.settings(from);
    let layer = main_layers(ours)?;
    let is_alike = ours.architecture == theirs.architecture
        && layer == main_layers(theirs)?
        && ours.count("embedding_length")? == theirs.count("embedding_length")?;
    if !is_alike {
        let model = model.path().display();
        return Err(Error::new(format!(
            "this prediction layer is for another model than {model}; use that model's own"
        )));
    }
    let prefix = format!("blk.{layer}.");
    let is_in_layer = |name: &str| name.starts_with(&prefix);
    for source in [&*model, from] {
        if Hadamard::read(source)?.is_some_and(|rotation| rotation.matrices.iter().any(|name| is_in_layer(name))) {
            return Err(Error::new("a rotated prediction layer runs only from its model's own file; use that alone"));
        }
    }
    let keys = [(ours.key("block_count"), layer + 1), (ours.key(COUNT), 1)];

    remove_layers(model, |own| own >= layer);
    for (name, tensor) in from.tensors().filter(|(name, _)| is_in_layer(name)) {
        model.insert(name, tensor.clone());
    }
    for (key, count) in keys {
        model.metadata.set(key, count);
    }
    model.files.extend(&from.files);
    Ok(())
}

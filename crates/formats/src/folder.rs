//! Hugging Face model folders: `config.json` and safetensors weights.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Component, Path};

use serde_json::Value as Json;

use crate::error::{Error, ErrorKind, Result, printable};
use crate::safetensors::open_safetensors;
use crate::source::Source;
use crate::text::read_json;

const CONFIG: &str = "config.json";
const WEIGHTS: &str = "model.safetensors";
const INDEX: &str = "model.safetensors.index.json";

/// A Hugging Face model as it is on disk.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Folder {
    /// `config.json`, which is an object.
    pub config: Json,
    /// The tensors of all shards under their own names, with dimensions in GGUF's order. Its path is the folder.
    pub weights: Source,
}

impl Folder {
    /// The folder.
    pub fn path(&self) -> &Path {
        self.weights.path()
    }
}

/// Opens a folder with `config.json` and either `model.safetensors` or the shards that an index lists.
///
/// The weights are mapped. Their [`Source::files`] tells whether they have been changed since.
pub fn open_folder(path: impl AsRef<Path>) -> Result<Folder> {
    let path = path.as_ref();
    open(path).map_err(|error| error.in_file(path))
}

fn open(folder: &Path) -> Result<Folder> {
    if !fs::metadata(folder).map_err(Error::unreadable)?.is_dir() {
        return Err(Error::new(format!("this is not a folder; name the folder that holds {CONFIG}")));
    }
    // A dangling link counts as present, so that the message names it.
    let has = |name| folder.join(name).symlink_metadata().is_ok();
    if !has(CONFIG) {
        return Err(missing(folder, CONFIG));
    }
    let config = read_json(folder.join(CONFIG))?;
    if !config.is_object() {
        return Err(Error::damaged("it should hold a JSON object").in_file(folder.join(CONFIG)));
    }

    // One file goes before an index, as in transformers.
    let mut weights = Source::new(folder);
    if has(WEIGHTS) {
        for (name, tensor) in open_safetensors(folder.join(WEIGHTS))?.tensors() {
            weights.insert(name, tensor.clone());
        }
    } else if has(INDEX) {
        add_shards(&mut weights).map_err(|error| error.in_file(folder.join(INDEX)))?;
    } else {
        return Err(missing(folder, WEIGHTS));
    }
    Ok(Folder { config, weights })
}

fn add_shards(weights: &mut Source) -> Result<()> {
    let index = read_json(weights.path().join(INDEX))?;
    for (file, names) in tensors_by_shard(&index)? {
        let shard = open_safetensors(weights.path().join(file)).map_err(|error| match error.kind() {
            ErrorKind::NotFound => {
                let message = format!("the shard {} is missing; download it into this folder", printable(file));
                Error::of_kind(ErrorKind::NotFound, message).in_file(weights.path())
            }
            _ => error,
        })?;
        for name in names {
            let tensor = shard.get(name).ok_or_else(|| {
                let name = printable(name);
                let message = format!("it lacks the tensor {name} that {INDEX} lists; download all files again");
                Error::new(message).in_file(shard.path())
            })?;
            weights.insert(name, tensor.clone());
        }
    }
    Ok(())
}

fn tensors_by_shard(index: &Json) -> Result<BTreeMap<&str, Vec<&str>>> {
    let map = index.get("weight_map").and_then(Json::as_object).filter(|map| !map.is_empty());
    let mut shards = BTreeMap::<_, Vec<_>>::new();
    for (name, file) in map.ok_or_else(|| Error::damaged("it has no weight_map that lists tensors"))? {
        let Some(file) = file.as_str().filter(|file| stays_inside(file)) else {
            let name = printable(name);
            let file = printable(&file.to_string());
            return Err(Error::damaged(format_args!("it puts {name} in {file}, which is no file inside the folder")));
        };
        shards.entry(file).or_default().push(name.as_str());
    }
    Ok(shards)
}

/// Judges the name alone: in the Hugging Face cache every file is a link that leads out of its folder.
fn stays_inside(file: &str) -> bool {
    let is_plain = |part| matches!(part, Component::Normal(_) | Component::CurDir);
    !file.is_empty() && !file.contains(['\\', ':']) && Path::new(file).components().all(is_plain)
}

/// Says that `wanted` is absent, and guesses the next step from what is there.
fn missing(folder: &Path, wanted: &str) -> Error {
    let entries = fs::read_dir(folder).into_iter().flatten().flatten();
    let mut names: Vec<String> = entries.map(|entry| printable(&entry.file_name().to_string_lossy())).collect();
    names.sort();
    let ending = |suffix: &str| names.iter().find(|name| name.ends_with(suffix));

    let next_step = if let Some(gguf) = ending(".gguf") {
        format!("to use a GGUF file in it, name that file: {}", folder.join(gguf).display())
    } else if ending("adapter_config.json").is_some() {
        "it holds a LoRA adapter, which needs its base model".to_owned()
    } else if ending("snapshots").is_some() {
        "name one of the folders under its snapshots".to_owned()
    } else if wanted == CONFIG {
        "name a Hugging Face model's folder or a GGUF file".to_owned()
    } else if let Some(other) = ending(".safetensors") {
        format!("it has {other}: download {INDEX} if that is a shard, or else rename it")
    } else if let Some(pickle) = [".bin", ".pth", ".pt"].into_iter().find_map(ending) {
        format!("PyTorch pickles such as {pickle} are not read, so get or save the model as safetensors")
    } else {
        "download the model's weights into it".to_owned()
    };
    Error::new(format!("the folder has no {wanted}; {next_step}"))
}

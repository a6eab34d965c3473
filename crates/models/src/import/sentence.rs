//! What sentence-transformers keeps beside a model: pooling, dense layers, normalisation, the window and prompts.

use std::path::{Path, PathBuf};

use brisq_formats::{Strings, open_safetensors, read_json};
use serde_json::Value as Json;

use super::{Config, Importer};
use crate::embedding::{DENSE, Pooling, keys};
use crate::refusal::{damaged, unsupported};
use crate::{Error, Result};

/// Each pooling with its `pooling_mode`, and with the switch that older files have for it.
const POOLINGS: [(Pooling, &str, &str); 3] = [
    (Pooling::Mean, "mean", "pooling_mode_mean_tokens"),
    (Pooling::First, "cls", "pooling_mode_cls_token"),
    (Pooling::Last, "lasttoken", "pooling_mode_lasttoken"),
];

fn read(path: &Path) -> Result<Config> {
    Ok(Config::new(path, &read_json(path)?))
}

/// The last part of a Python class's path.
fn class_name(path: &str) -> &str {
    path.rsplit('.').next().unwrap_or(path)
}

impl Importer {
    /// Does nothing for a folder without `modules.json`.
    pub(super) fn sentence_modules(&mut self) -> Result<()> {
        let path = self.out.path().join("modules.json");
        if !path.exists() {
            return Ok(());
        }
        let list = read_json(&path)?;
        let modules = list.as_array().ok_or_else(|| damaged("it should hold a list").in_file(&path))?;
        let mut previous = String::new();
        let mut dense_names = DENSE.into_iter();
        for module in modules.iter().map(|module| Config::new(&path, module)) {
            let class = class_name(module.text("type")?.unwrap_or_default());
            match (previous.as_str(), class) {
                ("", "Transformer") => module.allow_only("path", "")?,
                ("Transformer", "Pooling") => self.pooling(&read(&self.folder_of(&module)?.join("config.json"))?)?,
                ("Pooling" | "Dense", "Dense") => {
                    let name = dense_names.next().ok_or_else(|| unsupported("a third Dense module").in_file(&path))?;
                    self.dense(name, &self.folder_of(&module)?)?;
                }
                ("Pooling" | "Dense", "Normalize") => {}
                _ => return Err(module.unsupported("type")),
            }
            previous = class.to_owned();
        }
        self.set(keys::NORMALIZE, previous == "Normalize");
        self.window()?;
        self.prompts()
    }

    fn folder_of(&self, module: &Config) -> Result<PathBuf> {
        let is_plain = |name: &&str| !name.is_empty() && !name.starts_with('.') && !name.contains(['/', '\\', ':']);
        let name = module.text("path")?.filter(is_plain).ok_or_else(|| module.invalid("path", "a folder's name"))?;
        let folder = self.out.path().join(name);
        if !folder.is_dir() {
            return Err(
                Error::new("this folder is missing, though modules.json names it; download it too").in_file(folder)
            );
        }
        Ok(folder)
    }

    fn optional_file(&self, name: &str) -> Result<Config> {
        let path = self.out.path().join(name);
        if path.exists() { read(&path) } else { Ok(self.config.empty()) }
    }

    fn pooling(&mut self, config: &Config) -> Result<()> {
        const MODE: &str = "pooling_mode";
        config.allow_only("include_prompt", true)?;
        let is_on = |key: &&str| key.starts_with(MODE) && config.get(key) == Some(&Json::Bool(true));
        let switches: Vec<&str> = config.keys().filter(is_on).collect();
        let known = match (config.get(MODE), &switches[..]) {
            (Some(given), _) => POOLINGS.iter().find(|(_, mode, _)| given == mode).ok_or(MODE),
            (None, &[given]) => POOLINGS.iter().find(|&&(_, _, switch)| given == switch).ok_or(given),
            (None, []) => return Err(config.invalid(MODE, "mean, cls or lasttoken")),
            (None, _) => return Err(unsupported(format_args!("pooling with {}", switches.join(" and ")))),
        };
        let &(pooling, ..) = known.map_err(|key| config.unsupported(key))?;
        self.set(keys::POOLING, pooling as u32);
        Ok(())
    }

    fn dense(&mut self, name: &str, folder: &Path) -> Result<()> {
        const ACTIVATION: &str = "activation_function";
        let config = read(&folder.join("config.json"))?;
        config.allow_only("use_residual", false)?;
        match config.text(ACTIVATION)?.map_or("Tanh", class_name) {
            "Tanh" => self.set(&keys::tanh_after(name), true),
            "Identity" => {}
            _ => return Err(config.unsupported(ACTIVATION)),
        }
        self.set(&format!("{name}_feat_in"), config.count("in_features")?);
        self.set(&format!("{name}_feat_out"), config.count("out_features")?);
        let weights = open_safetensors(folder.join("model.safetensors"))?;
        self.out.insert(format!("{name}.weight"), weights.tensor("linear.weight")?.clone());
        if config.flag("bias")? != Some(false) {
            self.out.insert(format!("{name}.bias"), weights.tensor("linear.bias")?.clone());
        }
        Ok(())
    }

    fn window(&mut self) -> Result<()> {
        let config = self.optional_file("sentence_bert_config.json")?;
        // Newer versions keep it with the tokenizer, where a huge number means no limit.
        let of_tokenizer = || self.optional_file("tokenizer_config.json").ok()?.count("model_max_length").ok();
        if let Some(window) = config.whole("max_seq_length")?.or_else(of_tokenizer) {
            self.set(keys::WINDOW, window);
        }
        if config.flag("do_lower_case")? == Some(true) {
            self.set(keys::LOWERCASE, true);
        }
        Ok(())
    }

    fn prompts(&mut self) -> Result<()> {
        let config = self.optional_file("config_sentence_transformers.json")?;
        let Some(prompts) = config.object("prompts")?.filter(|prompts| prompts.keys().count() > 0) else {
            return Ok(());
        };
        let texts = prompts.keys().map(|name| prompts.text(name).map(Option::unwrap_or_default));
        self.set(keys::PROMPTS, texts.collect::<Result<Strings>>()?);
        self.set(keys::PROMPT_NAMES, prompts.keys().collect::<Strings>());
        if let Some(name) = config.text("default_prompt_name")? {
            self.set(keys::DEFAULT_PROMPT, name);
        }
        Ok(())
    }
}

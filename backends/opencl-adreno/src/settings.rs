//! The backend's options, settled for one device.

use tensor_ir::{Error, Result};

use crate::discovery::Found;
use crate::source::{FEWEST_THREADS, MOST_THREADS};

/// With smaller images, a model's matrices would be cut into too many parts.
const USEFUL_IMAGE_BYTES: usize = 128 << 20;

#[derive(Clone, Copy, Debug)]
pub(crate) struct Settings {
    /// Whether the Adreno kernels are used for the formats that have them.
    pub(crate) adreno: bool,
    pub(crate) extensions: bool,
    /// The most threads in a workgroup.
    pub(crate) threads: u32,
}

impl Settings {
    pub(crate) fn new(found: &Found, options: &[(&str, &str)]) -> Result<Self> {
        let suits = found.is_adreno && found.image_bytes >= USEFUL_IMAGE_BYTES;
        let adreno = choose(options, "kernels", &[("auto", suits), ("adreno", true), ("general", false)])?;
        if adreno && found.image_bytes == 0 {
            let name = &found.info.name;
            return Err(Error::unsupported(format!(
                "{name} has no images for the Adreno kernels; use kernels=general"
            )));
        }
        let extensions = choose(options, "extensions", &[("true", true), ("false", false)])?;
        let threads =
            choose(options, "workgroup-size", &[("256", MOST_THREADS), ("128", 128), ("64", FEWEST_THREADS)])?;
        Ok(Self { adreno, extensions, threads: threads.min(1 << found.threads.ilog2().min(31)) })
    }
}

/// The first choice is the default.
fn choose<T: Copy>(options: &[(&str, &str)], name: &str, choices: &[(&str, T)]) -> Result<T> {
    let text = options.iter().rfind(|option| option.0 == name).map_or(choices[0].0, |option| option.1);
    choices.iter().find(|choice| choice.0 == text).map(|choice| choice.1).ok_or_else(|| {
        let names: Vec<&str> = choices.iter().map(|choice| choice.0).collect();
        Error::invalid(format!("the option {name} must be one of {}, not {text:?}", names.join(", ")))
    })
}

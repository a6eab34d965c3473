//! Tile sizes and thread counts that can be changed without building again.

use std::fmt;

use tensor_ir::{Error, Result};

const VARIABLE: &str = "BRISQ_GPU_TUNE";

/// A number in a backend's kernels that [`Tuning`] can set.
#[derive(Clone, Copy, Debug)]
pub struct Tunable {
    /// Its name, such as `gemv-threads`.
    pub name: &'static str,
    /// The values with which the kernels are right.
    pub allowed: &'static [usize],
}

/// What `BRISQ_GPU_TUNE="name=value,name=value"` sets. Each backend has names of its own.
///
/// It prints as that list. A backend adds it to its [identity](crate::Device::identity), so that tuned kernels are
/// checked and cached apart from the others.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Tuning {
    settings: Vec<(&'static str, usize)>,
}

impl Tuning {
    /// Reads the variable. A name that isn't among `tunables`, or a value that isn't allowed, is an error.
    pub fn from_env(tunables: &[Tunable]) -> Result<Self> {
        let text = std::env::var_os(VARIABLE).unwrap_or_default();
        Self::parse(&text.to_string_lossy(), tunables)
    }

    /// Reads text in the variable's form. Where a name comes twice, the later value holds.
    pub fn parse(text: &str, tunables: &[Tunable]) -> Result<Self> {
        let mut settings = Vec::new();
        for setting in text.split(',').map(str::trim).filter(|setting| !setting.is_empty()) {
            let (name, value) = setting.split_once('=').unwrap_or((setting, ""));
            let tunable = find(name.trim(), tunables)?;
            settings.retain(|(earlier, _)| *earlier != tunable.name);
            settings.push((tunable.name, tunable.parse(value.trim())?));
        }
        settings.sort_unstable();
        Ok(Self { settings })
    }

    /// The value that was set for a name, if any was.
    pub fn get(&self, name: &str) -> Option<usize> {
        self.settings.iter().find(|setting| setting.0 == name).map(|setting| setting.1)
    }
}

impl fmt::Display for Tuning {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let settings: Vec<String> = self.settings.iter().map(|(name, value)| format!("{name}={value}")).collect();
        f.write_str(&settings.join(","))
    }
}

impl Tunable {
    fn parse(&self, text: &str) -> Result<usize> {
        text.parse().ok().filter(|value| self.allowed.contains(value)).ok_or_else(|| {
            let allowed: Vec<String> = self.allowed.iter().map(usize::to_string).collect();
            Error::invalid(format!("in {VARIABLE}, {} must be one of {}, not {text:?}", self.name, allowed.join(", ")))
        })
    }
}

fn find<'a>(name: &str, tunables: &'a [Tunable]) -> Result<&'a Tunable> {
    tunables.iter().find(|tunable| tunable.name == name).ok_or_else(|| {
        let names: Vec<&str> = tunables.iter().map(|tunable| tunable.name).collect();
        Error::invalid(format!("{VARIABLE} sets {name:?}, but this device's names are {}", names.join(", ")))
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    const TUNABLES: [Tunable; 2] =
        [Tunable { name: "threads", allowed: &[64, 128] }, Tunable { name: "rows", allowed: &[1, 2] }];

    #[test]
    fn the_last_value_of_each_name_holds() {
        let tuning = Tuning::parse("threads=64, rows = 2,threads=128,", &TUNABLES).unwrap();
        assert_eq!(tuning.get("threads"), Some(128));
        assert_eq!(tuning.to_string(), "rows=2,threads=128");
        assert_eq!(Tuning::parse("", &TUNABLES).unwrap().get("rows"), None);
    }

    #[test]
    fn a_mistake_is_answered_with_what_is_allowed() {
        let message = |text| Tuning::parse(text, &TUNABLES).unwrap_err().to_string();
        assert_eq!(message("thread=64"), "BRISQ_GPU_TUNE sets \"thread\", but this device's names are threads, rows");
        assert_eq!(message("threads=96"), "in BRISQ_GPU_TUNE, threads must be one of 64, 128, not \"96\"");
        for text in ["threads", "threads=", "threads=-64", "threads=64=64", "rows=99999999999999999999999"] {
            assert!(message(text).contains("must be one of"), "{text}");
        }
    }
}

//! The name of a model on the hub, as a user writes it.

use std::fmt;
use std::str::FromStr;

use percent_encoding::percent_decode_str;

use crate::error::{Error, Result};
use crate::listing::is_safe_path;

const HUB_HOSTS: [&str; 3] = ["huggingface.co/", "www.huggingface.co/", "hf.co/"];
/// The hub's own limit on an owner's or a repository's name.
const MAX_NAME_LENGTH: usize = 96;

/// A repository and what to take from it.
///
/// It is parsed from `OWNER/REPO`, `OWNER/REPO:QUANT`, `OWNER/REPO:FILE.gguf`, `OWNER/REPO:safetensors`, or the
/// huggingface.co address of a repository or of one of its files.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ModelRef {
    pub(crate) repo: String,
    pub(crate) revision: String,
    pub(crate) wanted: Wanted,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Wanted {
    Default,
    Quant(String),
    File(String),
    Folder,
}

impl ModelRef {
    /// The repository, as `OWNER/REPO`.
    pub fn repo(&self) -> &str {
        &self.repo
    }

    /// Takes the file at this path in the repository instead of choosing one. A shard brings the other shards.
    pub fn with_file(self, path: &str) -> Result<Self> {
        let path = path.trim().trim_start_matches("./");
        if !is_safe_path(path) {
            return Err(bad_name(path, "that is no path inside a repository"));
        }
        Ok(Self { wanted: Wanted::File(path.to_owned()), ..self })
    }

    /// Takes the safetensors folder, even from a repository that also has GGUF files.
    #[must_use]
    pub fn with_safetensors(self) -> Self {
        Self { wanted: Wanted::Folder, ..self }
    }

    fn from_short_form(text: &str, short: &str) -> Result<Self> {
        let (repo, tag) = short.split_once(':').map_or((short, None), |(repo, tag)| (repo, Some(tag.trim())));
        let repo = repo.trim().trim_end_matches('/');
        let Some((owner, name)) = repo.split_once('/') else { return Err(bad_name(text, "the owner is missing")) };
        if !is_valid_name(owner) || !is_valid_name(name) {
            return Err(bad_name(text, "an owner and a repository are each up to 96 letters, digits, '-', '_' or '.'"));
        }
        let model = Self { repo: repo.to_owned(), revision: "main".to_owned(), wanted: Wanted::Default };
        let Some(tag) = tag else { return Ok(model) };
        match tag.to_ascii_lowercase().as_str() {
            "" => Err(bad_name(text, "nothing follows the colon")),
            "latest" => Ok(model),
            "safetensors" => Ok(model.with_safetensors()),
            lower if lower.ends_with(".gguf") => model.with_file(tag),
            _ => Ok(Self { wanted: Wanted::Quant(tag.to_owned()), ..model }),
        }
    }

    /// Reads `OWNER/REPO[/tree|blob|resolve/REVISION[/FILE]]`, the part of an address after the host.
    fn from_address(text: &str, path: &str) -> Result<Self> {
        let path = path.split(['?', '#']).next().unwrap_or_default().trim_end_matches('/');
        let parts: Vec<_> = path.split('/').map(|part| percent_decode_str(part).decode_utf8_lossy()).collect();
        let parts: Vec<&str> = parts.iter().map(AsRef::as_ref).collect();
        let (owner, name, view, revision, inner) = match parts[..] {
            ["datasets" | "spaces" | "collections", ..] => return Err(bad_name(text, "that is not a model's page")),
            [owner, name, view @ ("tree" | "blob" | "resolve"), revision, ref inner @ ..] => {
                (owner, name, view, revision, inner.join("/"))
            }
            _ => return Self::from_short_form(text, path),
        };
        if !is_safe_path(revision) {
            return Err(bad_name(text, "the revision is not valid"));
        }
        let model = Self { revision: revision.to_owned(), ..Self::from_short_form(text, &format!("{owner}/{name}"))? };
        match view {
            _ if inner.is_empty() => Ok(model),
            // Sub-folders are named after the quantization that they hold.
            "tree" => Ok(Self { wanted: Wanted::Quant(inner), ..model }),
            _ => model.with_file(&inner),
        }
    }
}

impl FromStr for ModelRef {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let text = text.trim_start_matches('\u{feff}').trim();
        let address = text.strip_prefix("https://").or_else(|| text.strip_prefix("http://"));
        match HUB_HOSTS.iter().find_map(|host| address.unwrap_or(text).strip_prefix(host)) {
            Some(path) => Self::from_address(text, path),
            None if address.is_some() => Err(bad_name(text, "the address is not a repository on huggingface.co")),
            None => Self::from_short_form(text, text),
        }
    }
}

impl fmt::Display for ModelRef {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.repo)?;
        match &self.wanted {
            Wanted::Default => {}
            Wanted::Quant(tag) | Wanted::File(tag) => write!(f, ":{tag}")?,
            Wanted::Folder => f.write_str(":safetensors")?,
        }
        if self.revision == "main" { Ok(()) } else { write!(f, " (revision {})", self.revision) }
    }
}

fn bad_name(text: &str, reason: &'static str) -> Error {
    Error::BadName { text: text.chars().take(200).collect(), reason }
}

/// `--` is refused as on the hub: it stands for the slash in the cache's folder names.
fn is_valid_name(name: &str) -> bool {
    (1..=MAX_NAME_LENGTH).contains(&name.len())
        && name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_.".contains(&byte))
        && !name.starts_with(['.', '-'])
        && !name.ends_with('.')
        && !name.contains("--")
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    #[test]
    fn reads_names_and_addresses() {
        let quant = |tag: &str| Wanted::Quant(tag.into());
        let file = |path: &str| Wanted::File(path.into());
        for (text, revision, wanted) in [
            (" a/b.c\r\n", "main", Wanted::Default),
            ("a/b.c:latest", "main", Wanted::Default),
            ("a/b.c:q4_k_m", "main", quant("q4_k_m")),
            ("a/b.c:safetensors", "main", Wanted::Folder),
            ("a/b.c:x/y.gguf", "main", file("x/y.gguf")),
            ("hf.co/a/b.c:Q8_0", "main", quant("Q8_0")),
            ("https://huggingface.co/a/b.c/?library=x#top", "main", Wanted::Default),
            ("https://huggingface.co/a/b.c/tree/v2", "v2", Wanted::Default),
            ("https://huggingface.co/a/b.c/tree/main/Q8_0", "main", quant("Q8_0")),
            ("https://huggingface.co/a/b.c/blob/refs%2Fpr%2F1/x/y%20z.gguf", "refs/pr/1", file("x/y z.gguf")),
            ("https://huggingface.co/a/b.c/resolve/main/y.gguf?download=true", "main", file("y.gguf")),
        ] {
            let expected = ModelRef { repo: "a/b.c".into(), revision: revision.into(), wanted };
            assert_eq!(text.parse::<ModelRef>().unwrap(), expected, "{text}");
        }
    }

    #[test]
    fn refuses_what_names_no_model() {
        for text in [
            "",
            "gpt2",
            "a/b/c",
            "../b",
            "a/..",
            "a--b/c",
            "a/b:",
            "a/b:../c.gguf",
            "https://example.org/a/b",
            "https://huggingface.co/datasets/a/b",
            "https://huggingface.co/a/b/blob/%2E%2E/c.gguf",
        ] {
            assert!(matches!(text.parse::<ModelRef>(), Err(Error::BadName { .. })), "{text}");
        }
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), cases: 2000, ..Default::default() })]
        #[test]
        fn accepted_names_never_climb_out(text in r"(hf\.co/)?a/b(/blob/|/|:|\.\.|%2e|%2f|\\|é|c|\.gguf){0,7}") {
            if let Ok(model) = text.parse::<ModelRef>() {
                let file = if let Wanted::File(file) = &model.wanted { file } else { "x" };
                let path = format!("{}/{}/{file}", model.repo, model.revision);
                prop_assert!(path.split(['/', '\\']).all(|part| !part.is_empty() && part != ".."), "{path}");
            }
        }
    }
}

//! Templates for the names that llama.cpp's converter writes in place of Jinja. The formats are those of Mistral's
//! `mistral-common`.

use std::borrow::Cow;

use super::ChatTemplate;
use crate::{Error, Result, Tokenizer};

const MISTRAL_V1: &str = include_str!("templates/mistral-v1.jinja");
const MISTRAL_V3_V7: &str = include_str!("templates/mistral-v3-v7.jinja");

struct Named {
    name: &'static str,
    source: &'static str,
    version: u32,
    /// Whether text after a control token starts with a space, as it does with SentencePiece and not with Tekken.
    has_spaces: bool,
}

const ALL: [Named; 5] = [
    Named { name: "mistral-v1", source: MISTRAL_V1, version: 1, has_spaces: true },
    Named { name: "mistral-v3", source: MISTRAL_V3_V7, version: 3, has_spaces: true },
    Named { name: "mistral-v3-tekken", source: MISTRAL_V3_V7, version: 3, has_spaces: false },
    Named { name: "mistral-v7", source: MISTRAL_V3_V7, version: 7, has_spaces: true },
    Named { name: "mistral-v7-tekken", source: MISTRAL_V3_V7, version: 7, has_spaces: false },
];

impl ChatTemplate {
    /// Fails for text that has no Jinja tags and is no built-in template's name.
    pub fn check_source(source: &str) -> Result<()> {
        find(source).map(drop)
    }
}

/// The Jinja source for `template`, which is either Jinja itself or a built-in template's name.
pub(super) fn resolve<'t>(template: &'t str, tokenizer: &Tokenizer) -> Result<Cow<'t, str>> {
    let Some(Named { source, version, has_spaces, .. }) = find(template)? else { return Ok(template.into()) };
    let space = if *has_spaces && !tokenizer.adds_space_after_control() { " " } else { "" };
    Ok(format!("{{%- set version = {version} -%}}{{%- set space = '{space}' -%}}{source}").into())
}

/// The built-in template of this name, or `None` for Jinja. Any other text is an error: as a template it would be
/// valid, and would become the whole prompt.
fn find(template: &str) -> Result<Option<&'static Named>> {
    if template.contains("{{") || template.contains("{%") {
        return Ok(None);
    }
    let name = template.trim();
    ALL.iter().find(|known| known.name == name).map(Some).ok_or_else(|| {
        let shown: String = name.chars().take(80).collect();
        let names = ALL.map(|known| known.name).join(", ");
        Error::UnusableTemplate(format!("{shown:?} is neither Jinja nor one of the names {names}"))
    })
}

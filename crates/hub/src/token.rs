//! The access token, and where it came from.

use std::fs;
use std::path::Path;

use ureq::http::HeaderValue;

use crate::error::{Error, Result};
use crate::hub::tidy;

/// It has no `Debug`, so that the secret can't reach a message.
#[derive(Clone)]
pub(crate) struct Token {
    secret: String,
    /// Names the token in messages, so that the user knows which one to replace.
    pub(crate) origin: String,
}

impl Token {
    /// Gives nothing for a blank text.
    pub(crate) fn new(text: &str, origin: String) -> Option<Self> {
        Some(Self { secret: tidy(text)?, origin })
    }

    /// The token that `hf auth login` has saved.
    pub(crate) fn saved_in(file: &Path) -> Option<Self> {
        Self::new(&fs::read_to_string(file).ok()?, format!("the token saved in {}", file.display()))
    }

    pub(crate) fn header(&self) -> Result<HeaderValue> {
        let problem = "(or the token file) holds characters that no token has; copy the token again";
        let value = HeaderValue::from_str(&format!("Bearer {}", self.secret)).ok();
        let mut value = value
            .filter(|_| self.secret.bytes().all(|byte| byte.is_ascii_graphic()))
            .ok_or(Error::BadSetting { name: "HF_TOKEN", problem })?;
        value.set_sensitive(true);
        Ok(value)
    }
}

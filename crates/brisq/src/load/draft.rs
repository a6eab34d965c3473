//! Whether a model can take part in speculation.

use brisq_formats::Source;
use brisq_runtime::UnplacedModel;

use super::embedder::require_generator;
use crate::{Error, Result, Tokenizer};

/// Models of one family pad their vocabularies differently, and some fill the padding with markup.
const MAX_PADDING_TOKENS: usize = 256;

/// Whether wrong guesses can be taken out of this model's KV cache. It warns if they can't.
pub(super) fn supports_rollback(model: &UnplacedModel<'_>) -> bool {
    let is_recurrent = model.description().recurrent_bytes > 0;
    if is_recurrent {
        log::warn!("speculation is off, because {} has recurrent layers", model.source().path().display());
    }
    !is_recurrent
}

/// Passes a draft model on, if its tokens mean what the main model's do.
pub(super) fn checked(source: Source, main: &Tokenizer) -> Result<Source> {
    require_generator(&source, None)?;
    let draft = Tokenizer::new(&source, None)?;
    let differs = |&token: &u32| {
        let ours = main.token_bytes(token);
        let theirs = draft.token_bytes(token);
        ours != theirs && !ours.is_empty() && !theirs.is_empty()
    };
    let common_size = draft.vocab_size().min(main.vocab_size());
    let mismatch = if let Some(token) = (0..common_size as u32).find(differs) {
        format!("its token {token} differs from the main model's")
    } else if draft.vocab_size().abs_diff(main.vocab_size()) > MAX_PADDING_TOKENS {
        format!("it has {} tokens, not {}", draft.vocab_size(), main.vocab_size())
    } else {
        return Ok(source);
    };
    let message = format!("it can't be the draft model: {mismatch}; use one of the same family");
    Err(Error::model(message).in_file(source.path()))
}

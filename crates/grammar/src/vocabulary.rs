//! A model's tokens, in the trie that masks are computed on.

use std::fmt;
use std::panic::AssertUnwindSafe;
use std::sync::Arc;

use llguidance::api::{ParserLimits, TopLevelGrammar};
use llguidance::toktrie::{ApproximateTokEnv, TokEnv, TokRxInfo, TokTrie};
use llguidance::{Matcher, ParserFactory, panic_utils};

use crate::error::{Error, Result, cause};

/// How many ids after the model's own stand for sets of tokens; see `token_classes`.
pub(crate) const MAX_CLASSES: u32 = 256;
const MAX_TOKENS: usize = 1 << 22;
/// The trie can't be deeper. Longer tokens are never allowed as text, which shorter ones can still spell.
const MAX_TOKEN_BYTES: usize = 1000;

/// One token of a model.
#[derive(Clone, Debug)]
pub struct Token {
    pub(crate) bytes: Vec<u8>,
    is_special: bool,
}

impl Token {
    /// A token that adds these bytes to the output. They need not be whole UTF-8 characters.
    pub fn text(bytes: impl Into<Vec<u8>>) -> Self {
        Self { bytes: bytes.into(), is_special: false }
    }

    /// A control token, such as `<|im_start|>`. It never counts as text; only a GBNF token reference can allow it.
    pub fn special(spelling: impl Into<Vec<u8>>) -> Self {
        Self { bytes: spelling.into(), is_special: true }
    }
}

/// A model's tokens, indexed for computing masks. It takes a moment to build, and its clones share the index.
#[derive(Clone)]
pub struct Vocabulary(Arc<Index>);

struct Index {
    tokens: Vec<Token>,
    ends: Vec<u32>,
    factory: ParserFactory,
}

impl Vocabulary {
    /// Takes all tokens in the order of their ids, and the ids of those that end a generation.
    pub fn new(tokens: impl IntoIterator<Item = Token>, ends: &[u32]) -> Result<Self> {
        let tokens: Vec<_> = tokens.into_iter().take(MAX_TOKENS + 1).collect();
        if tokens.len() > MAX_TOKENS {
            return Err(Error::Vocabulary(format!("has more than {MAX_TOKENS} tokens")));
        }
        if let Some(end) = ends.iter().find(|&&end| end as usize >= tokens.len()) {
            return Err(Error::Vocabulary(format!("has {} tokens, but ends with token {end}", tokens.len())));
        }

        // The trie holds text alone. Its marker byte is in no UTF-8 text, so tokens with that byte can go too.
        let is_text = |token: &Token| {
            !token.is_special
                && token.bytes.len() <= MAX_TOKEN_BYTES
                && !token.bytes.contains(&TokTrie::SPECIAL_TOKEN_MARKER)
        };
        let mut words: Vec<_> = tokens.iter().map(|t| if is_text(t) { t.bytes.clone() } else { Vec::new() }).collect();
        ends.iter().for_each(|&end| words[end as usize].clear());
        // After the classes comes an end token for llguidance, which thus never sees the model's.
        let stand_in = |index| [&[TokTrie::SPECIAL_TOKEN_MARKER], format!("<{index}>").as_bytes()].concat();
        words.extend((0..=MAX_CLASSES).map(stand_in));
        let info = TokRxInfo::new(words.len() as u32, words.len() as u32 - 1);

        let factory = panic_utils::catch_unwind(|| {
            let environment: TokEnv = Arc::new(ApproximateTokEnv::new(TokTrie::from(&info, &words)));
            ParserFactory::new_simple(&environment)
        });
        let mut factory = factory.map_err(|error| Error::Vocabulary(format!("can't be indexed: {}", cause(error))))?;
        *factory.quiet().limits_mut() = limits();
        Ok(Self(Arc::new(Index { tokens, ends: ends.to_vec(), factory })))
    }

    pub(crate) fn tokens(&self) -> &[Token] {
        &self.0.tokens
    }

    pub(crate) fn ends(&self) -> &[u32] {
        &self.0.ends
    }

    /// The number of the model's tokens, which is also the id of the first class.
    pub(crate) fn size(&self) -> u32 {
        self.0.tokens.len() as u32
    }

    pub(crate) fn is_text(&self, token: u32) -> bool {
        token < self.size() && !self.0.factory.tok_env().tok_trie().token(token).is_empty()
    }

    pub(crate) fn matcher(&self, grammar: TopLevelGrammar) -> Result<Matcher, String> {
        // llguidance silences the panics that it catches, and starting a matcher is the one step that it leaves out.
        let start = || self.0.factory.create_parser(grammar).map(|parser| Matcher::new(Ok(parser)));
        panic_utils::catch_unwind(AssertUnwindSafe(start)).map_err(cause)
    }
}

impl fmt::Debug for Vocabulary {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Vocabulary").field("tokens", &self.size()).field("ends", &self.ends()).finish()
    }
}

/// llguidance's defaults stop a mask after a few milliseconds. A slow token is better than a failed reply, so these
/// allow about fifty times as much.
fn limits() -> ParserLimits {
    ParserLimits {
        max_items_in_row: 20_000,
        initial_lexer_fuel: 3_000_000,
        step_lexer_fuel: 10_000_000,
        step_max_items: 2_500_000,
        verbose_errors: false,
        ..ParserLimits::default()
    }
}

//! The names of the GGUF keys. Those under `tokenizer.brisq` hold what `tokenizer.json` says and GGUF has no key for.

pub(crate) const MODEL: &str = "tokenizer.ggml.model";
pub(crate) const PRE: &str = "tokenizer.ggml.pre";
pub(crate) const TOKENS: &str = "tokenizer.ggml.tokens";
pub(crate) const TOKEN_TYPES: &str = "tokenizer.ggml.token_type";
pub(crate) const SCORES: &str = "tokenizer.ggml.scores";
pub(crate) const MERGES: &str = "tokenizer.ggml.merges";
pub(crate) const BOS: &str = "tokenizer.ggml.bos_token_id";
pub(crate) const EOS: &str = "tokenizer.ggml.eos_token_id";
pub(crate) const EOT: &str = "tokenizer.ggml.eot_token_id";
pub(crate) const EOM: &str = "tokenizer.ggml.eom_token_id";
pub(crate) const UNKNOWN: &str = "tokenizer.ggml.unknown_token_id";
/// The misspelling is the format's.
pub(crate) const SEPARATOR: &str = "tokenizer.ggml.seperator_token_id";
pub(crate) const CLS: &str = "tokenizer.ggml.cls_token_id";
pub(crate) const PADDING: &str = "tokenizer.ggml.padding_token_id";
pub(crate) const MASK: &str = "tokenizer.ggml.mask_token_id";
pub(crate) const SUPPRESSED: &str = "tokenizer.ggml.suppress_tokens";
pub(crate) const ADD_BOS: &str = "tokenizer.ggml.add_bos_token";
pub(crate) const ADD_EOS: &str = "tokenizer.ggml.add_eos_token";
pub(crate) const ADD_SEPARATOR: &str = "tokenizer.ggml.add_sep_token";
pub(crate) const ADD_SPACE_PREFIX: &str = "tokenizer.ggml.add_space_prefix";
pub(crate) const PREPEND_SCHEME: &str = "tokenizer.ggml.metaspace.prepend_scheme";
pub(crate) const MERGE_SPACES: &str = "tokenizer.ggml.remove_extra_whitespaces";
pub(crate) const CHAR_MAP: &str = "tokenizer.ggml.precompiled_charsmap";
pub(crate) const NFC: &str = "tokenizer.ggml.normalizer.nfc";
pub(crate) const LOWERCASE: &str = "tokenizer.ggml.normalizer.lowercase";
pub(crate) const STRIP_ACCENTS: &str = "tokenizer.ggml.normalizer.strip_accents";

pub(crate) const TEMPLATE: &str = "tokenizer.chat_template";
pub(crate) const TEMPLATE_NAMES: &str = "tokenizer.chat_templates";

pub(crate) const EOG_TOKENS: &str = "tokenizer.brisq.eos_token_ids";
pub(crate) const IGNORE_MERGES: &str = "tokenizer.brisq.ignore_merges";
pub(crate) const LSTRIP: &str = "tokenizer.brisq.lstrip_token_ids";
pub(crate) const RSTRIP: &str = "tokenizer.brisq.rstrip_token_ids";
/// The merges of a `llama` vocabulary, which its scores can only approximate.
pub(crate) const EXACT_MERGES: &str = "tokenizer.brisq.merges";
/// Like `PREPEND_SCHEME`, for byte-level vocabularies, where llama.cpp refuses that key.
pub(crate) const BYTE_LEVEL_PREFIX: &str = "tokenizer.brisq.add_prefix_space";

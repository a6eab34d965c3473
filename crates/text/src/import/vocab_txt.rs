//! BERT's `vocab.txt`, with a token on each line. Older folders have no other tokenizer.

use std::path::Path;

use brisq_formats::{Metadata, Result, read_text};

use super::table::{Entry, Table};
use super::tokenizer_json::word_piece_entry;
use super::{Settings, pipeline, unsupported};
use crate::keys;
use crate::tokenizer::vocabulary::TokenType;

const CONTROL: [&str; 5] = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]"];

pub(super) fn import(path: &Path, settings: &Settings, table: &mut Table, metadata: &mut Metadata) -> Result<()> {
    let mut switches = ["do_basic_tokenize", "tokenize_chinese_chars"].into_iter();
    if let Some(name) = switches.find(|name| settings.flag(name) == Some(false)) {
        return Err(unsupported(format_args!("WordPiece without {name}")));
    }
    if let Some(class) = settings.class().filter(|class| !class.trim_end_matches("Fast").ends_with("BertTokenizer")) {
        return Err(unsupported(format_args!("the tokenizer class {class}")));
    }
    metadata.set(keys::MODEL, "bert");
    let lowercase = settings.flag("do_lower_case") != Some(false);
    pipeline::set_word_piece_case(lowercase, settings.flag("strip_accents"), metadata);
    for (id, spelling) in (0..).zip(read_text(path)?.lines()) {
        let is_control = CONTROL.contains(&spelling);
        let entry =
            if is_control { Entry::new(spelling, TokenType::Control) } else { word_piece_entry(spelling, "##") };
        table.insert(id, entry)?;
    }
    metadata.set(keys::ADD_EOS, true);
    metadata.set(keys::ADD_SEPARATOR, false);
    for (spelling, key) in
        [("[UNK]", keys::UNKNOWN), ("[CLS]", keys::BOS), ("[SEP]", keys::SEPARATOR), ("[SEP]", keys::EOS)]
    {
        let id = table.find(spelling).ok_or_else(|| unsupported(format_args!("a vocabulary without {spelling}")))?;
        metadata.set(key, id as usize);
    }
    Ok(())
}

//! SentencePiece's `tokenizer.model`, a protocol buffer. The field numbers are those of `sentencepiece_model.proto`.

use std::fs::File;
use std::io::Read;
use std::path::Path;

use brisq_formats::{Error, Metadata, Result};

use super::table::{Entry, Table};
use super::{Settings, damaged, unsupported};
use crate::keys;
use crate::tokenizer::vocabulary::TokenType;

/// Gemma's, the largest in use, has 5 MB.
const MAX_BYTES: u64 = 64 << 20;

// The fields of `ModelProto`.
const PIECES: u64 = 1;
const TRAINER_SPEC: u64 = 2;
const NORMALIZER_SPEC: u64 = 3;
// The fields of `SentencePiece`.
const PIECE: u64 = 1;
const SCORE: u64 = 2;
const TYPE: u64 = 3;
// The fields of `TrainerSpec`, and one value of its `model_type`.
const MODEL_TYPE: u64 = 3;
const TREAT_WHITESPACE_AS_SUFFIX: u64 = 24;
const BPE: u64 = 2;
// The fields of `NormalizerSpec`.
const PRECOMPILED_CHARSMAP: u64 = 2;
const ADD_DUMMY_PREFIX: u64 = 3;
const REMOVE_EXTRA_WHITESPACES: u64 = 4;

pub(super) fn import(path: &Path, settings: &Settings, table: &mut Table, metadata: &mut Metadata) -> Result<()> {
    let bytes = read(path)?;
    let mut pieces = 0;
    let mut trainer: &[u8] = &[];
    let mut normalizer: &[u8] = &[];
    for_each_field(&bytes, |number, field| {
        match (number, field) {
            (PIECES, Field::Bytes(piece)) => {
                table.insert(pieces, read_piece(piece)?)?;
                pieces += 1;
            }
            (TRAINER_SPEC, Field::Bytes(spec)) => trainer = spec,
            (NORMALIZER_SPEC, Field::Bytes(spec)) => normalizer = spec,
            _ => {}
        }
        Ok(())
    })?;
    if pieces == 0 || trainer.is_empty() {
        return Err(not_a_model());
    }

    let refusals = [
        (integer(trainer, MODEL_TYPE)? != Some(BPE), "a model_type other than BPE"),
        (is_set(trainer, TREAT_WHITESPACE_AS_SUFFIX, false)?, "treat_whitespace_as_suffix"),
        (
            matches!(find(normalizer, PRECOMPILED_CHARSMAP)?, Some(Field::Bytes([_, ..]))),
            "a normalization rule other than identity",
        ),
        (is_set(normalizer, REMOVE_EXTRA_WHITESPACES, true)?, "remove_extra_whitespaces"),
    ];
    if let Some((_, what)) = refusals.iter().find(|(applies, _)| *applies) {
        return Err(unsupported(format_args!("SentencePiece with {what}")));
    }

    metadata.set(keys::MODEL, "llama");
    metadata.set(keys::PRE, "default");
    let prefixes_space = settings.flag("add_prefix_space").unwrap_or(is_set(normalizer, ADD_DUMMY_PREFIX, true)?);
    metadata.set(keys::ADD_SPACE_PREFIX, prefixes_space);
    if prefixes_space && settings.flag("legacy") == Some(false) {
        metadata.set(keys::PREPEND_SCHEME, "first");
    }
    Ok(())
}

fn read(path: &Path) -> Result<Vec<u8>> {
    if !path.metadata().is_ok_and(|file| file.is_file() && file.len() <= MAX_BYTES) {
        return Err(Error::new(format!("it is not a file of at most {} MiB; download it again", MAX_BYTES >> 20)));
    }
    let mut bytes = Vec::new();
    let read = File::open(path).and_then(|file| file.take(MAX_BYTES).read_to_end(&mut bytes));
    read.map_err(|error| Error::new(format!("cannot read it: {error}")))?;
    Ok(bytes)
}

fn not_a_model() -> Error {
    damaged("it is no whole SentencePiece model (a Git LFS pointer or a cut download, perhaps)")
}

fn read_piece(message: &[u8]) -> Result<Entry> {
    let mut entry = Entry::new("", TokenType::Normal);
    entry.score = 0.0;
    for_each_field(message, |number, field| {
        match (number, field) {
            (PIECE, Field::Bytes(text)) => entry.spelling = str::from_utf8(text).map_err(|_| not_a_model())?.to_owned(),
            (SCORE, Field::Float(score)) => entry.score = score,
            (TYPE, Field::Integer(code)) => entry.kind = TokenType::from_code(code as i64),
            _ => {}
        }
        Ok(())
    })?;
    Ok(entry)
}

enum Field<'b> {
    Integer(u64),
    Float(f32),
    Bytes(&'b [u8]),
}

fn find(message: &[u8], wanted: u64) -> Result<Option<Field<'_>>> {
    let mut found = None;
    for_each_field(message, |number, field| {
        if number == wanted {
            found = Some(field);
        }
        Ok(())
    })?;
    Ok(found)
}

fn integer(message: &[u8], number: u64) -> Result<Option<u64>> {
    Ok(if let Some(Field::Integer(value)) = find(message, number)? { Some(value) } else { None })
}

fn is_set(message: &[u8], number: u64, default: bool) -> Result<bool> {
    Ok(integer(message, number)?.map_or(default, |value| value != 0))
}

fn for_each_field<'b>(mut message: &'b [u8], mut visit: impl FnMut(u64, Field<'b>) -> Result<()>) -> Result<()> {
    while !message.is_empty() {
        let (number, field) = next_field(&mut message).ok_or_else(not_a_model)?;
        visit(number, field)?;
    }
    Ok(())
}

fn next_field<'b>(bytes: &mut &'b [u8]) -> Option<(u64, Field<'b>)> {
    let tag = varint(bytes)?;
    // A tag's low three bits are the wire type, and the others are the field's number.
    let field = match tag & 7 {
        0 => Field::Integer(varint(bytes)?),
        1 => Field::Integer(u64::from_le_bytes(bytes.split_off(..8)?.try_into().ok()?)),
        2 => {
            let length = usize::try_from(varint(bytes)?).ok()?;
            Field::Bytes(bytes.split_off(..length)?)
        }
        5 => Field::Float(f32::from_le_bytes(bytes.split_off(..4)?.try_into().ok()?)),
        _ => return None,
    };
    Some((tag >> 3, field))
}

fn varint(bytes: &mut &[u8]) -> Option<u64> {
    let last = bytes.iter().take(10).position(|byte| byte & 0x80 == 0)?;
    Some(bytes.split_off(..=last)?.iter().rev().fold(0, |value, byte| value << 7 | u64::from(byte & 0x7F)))
}

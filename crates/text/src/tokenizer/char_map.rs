//! SentencePiece's compiled normalization rules: a double-array trie of texts, and the replacement for each.

use crate::{Error, Result};

/// No published rule is a tenth as long. A damaged trie may have cycles.
const MAX_RULE_BYTES: usize = 256;

#[derive(Default)]
pub(super) struct CharMap {
    /// In the layout of the Darts-clone library.
    units: Vec<u32>,
    /// Each ends in a zero byte.
    replacements: String,
}

impl CharMap {
    /// `bytes` hold the trie's length, the trie and the replacements. If they are empty, there are no rules.
    pub(super) fn new(bytes: &[u8]) -> Result<Self> {
        let parse = || {
            let (len, rest) = bytes.split_first_chunk()?;
            let (trie, replacements) = rest.split_at_checked(u32::from_le_bytes(*len) as usize)?;
            let units = trie.as_chunks().0.iter().copied().map(u32::from_le_bytes).collect();
            Some(Self { units, replacements: str::from_utf8(replacements).ok()?.to_owned() })
        };
        let map = if bytes.is_empty() { Some(Self::default()) } else { parse() };
        map.ok_or_else(|| Error::Damaged("its precompiled_charsmap can't be read".into()))
    }

    /// Applies the longest rule at each place.
    pub(super) fn normalize(&self, mut text: &str) -> String {
        let mut normalized = String::with_capacity(text.len());
        while let Some(first) = text.chars().next() {
            let (replacement, rest) = self.replace_start(text).unwrap_or_else(|| text.split_at(first.len_utf8()));
            normalized.push_str(replacement);
            text = rest;
        }
        normalized
    }

    /// The replacement for the start of `text`, and the rest of it.
    fn replace_start<'t>(&self, text: &'t str) -> Option<(&str, &'t str)> {
        const HAS_VALUE: u32 = 1 << 8;
        const IS_FAR: u32 = 1 << 9;
        const IS_VALUE: u32 = 1 << 31;
        let offset = |unit: u32| ((unit >> 10) << if unit & IS_FAR == 0 { 0 } else { 8 }) as usize;
        let mut node = offset(*self.units.first()?);
        let mut longest = None;
        for (len, byte) in (1..=MAX_RULE_BYTES).zip(text.bytes().take_while(|&byte| byte != 0)) {
            node ^= usize::from(byte);
            let Some(&unit) = self.units.get(node).filter(|&unit| unit & (IS_VALUE | 0xFF) == u32::from(byte)) else {
                break;
            };
            node ^= offset(unit);
            if unit & HAS_VALUE != 0 {
                longest = Some((len, self.units.get(node)? & !IS_VALUE));
            }
        }
        let (len, start) = longest?;
        let replacement = self.replacements.get(start as usize..)?.split('\0').next()?;
        if replacement.len() > MAX_RULE_BYTES {
            return None;
        }
        Some((replacement, text.get(len..)?))
    }
}

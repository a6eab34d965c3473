//! Translates llama.cpp's GBNF to llguidance's Lark, keeping the language exactly.
//!
//! GBNF has no lexer. llguidance has a greedy one in front of its Earley parser, and is fast only while that lexer does
//! the work. So every part of the grammar without recursion becomes one lexeme, except where greed could make a
//! difference: `lexemes` finds those places, and there the parts are split, down to single characters if need be.

mod lark;
mod lexemes;
mod parser;
mod scanner;
mod tail_calls;
mod tree;

use crate::error::Result;
use crate::token_classes::TokenSet;

/// The Lark text, and the sets of tokens whose rules it still lacks.
pub(crate) fn to_lark(text: &str) -> Result<(String, Vec<TokenSet>)> {
    let mut tree = parser::parse(text)?;
    tail_calls::turn_into_loops(&mut tree);
    let roles = lexemes::assign_roles(&mut tree)?;
    Ok((lark::write(&tree, &roles), tree.token_sets))
}

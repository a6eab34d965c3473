//! Decides which parts of a grammar are lexemes.
//!
//! llguidance's lexer tries all the lexemes that the parser expects, for as long as any of them can take another byte,
//! and never goes back. That loses a reading exactly when, after the same text, one reading has finished a lexeme and
//! another is still inside one, and both can go on with the same byte. Single characters are always safe, as no
//! character's UTF-8 begins with another's.

mod automaton;

use self::automaton::Automaton;
use super::tree::{Node, NodeId, Tree};
use crate::error::{Error, Result};
use crate::grammar::GBNF;

/// How far rules, groups and operators may nest, counted from the root.
const MAX_DEPTH: usize = 4096;
/// llguidance writes out the sequences in a lexeme, and rules that each use the next twice double them at every step.
const MAX_LEXEME_LENGTH: usize = 4096;
/// Steps of the search for conflicts. A grammar that takes more is matched character by character.
const WORK_BUDGET: usize = 20_000_000;

/// Who matches a node, where the parser comes to it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Role {
    /// It matches the empty text alone.
    Empty,
    /// The lexer matches it whole.
    Lexeme,
    /// The parser matches its children, or the characters of its text.
    Parsed,
}

#[derive(Clone, Copy)]
struct Shape {
    widest_role: Role,
    height: usize,
    /// The most strings and classes in a row, with rules written out and repetitions counted once.
    length: usize,
}

pub(super) fn assign_roles(tree: &mut Tree) -> Result<Vec<Role>> {
    let mut seen = vec![None; tree.nodes.len()];
    survey(tree, tree.root, 0, &mut seen)?;
    let mut roles: Vec<_> = seen.iter().map(|seen| seen.map_or(Role::Parsed, |shape| shape.widest_role)).collect();
    merge_alternatives(tree, &mut roles);
    let mut budget = WORK_BUDGET;
    while roles[tree.root] == Role::Parsed {
        match Automaton::new(tree, &roles, &mut budget).and_then(|automaton| automaton.greedy_lexemes(&mut budget)) {
            Some(greedy) if greedy.is_empty() => break,
            Some(greedy) => greedy.into_iter().for_each(|id| roles[id] = Role::Parsed),
            None => {
                log::debug!("the grammar is too intricate for lexemes; masks will be slower");
                for (role, node) in roles.iter_mut().zip(&tree.nodes) {
                    if *role == Role::Lexeme && !matches!(node, Node::Class(_)) {
                        *role = Role::Parsed;
                    }
                }
                break;
            }
        }
    }
    Ok(roles)
}

/// A node can be a lexeme unless it leads to a token reference or to recursion, or is too long.
fn survey(tree: &Tree, id: NodeId, depth: usize, seen: &mut [Option<Shape>]) -> Result<Shape> {
    if depth + seen[id].map_or(0, |shape| shape.height) > MAX_DEPTH {
        return Err(Error::Invalid { kind: GBNF, problem: format!("its rules nest more than {MAX_DEPTH} deep") });
    }
    if let Some(known) = seen[id] {
        return Ok(known);
    }
    let leaf = |widest_role, length| Shape { widest_role, height: 0, length };
    // Whatever meets this node again before it is settled leads into a cycle.
    seen[id] = Some(leaf(Role::Parsed, 0));
    let mut shape = match &tree.nodes[id] {
        Node::Tokens(_) => leaf(Role::Parsed, 0),
        Node::Text(_) | Node::Class(_) => leaf(Role::Lexeme, 1),
        _ => leaf(Role::Empty, 0),
    };
    let is_sequence = matches!(tree.nodes[id], Node::Sequence(_));
    for &child in tree.children(id) {
        let child = survey(tree, child, depth + 1, seen)?;
        shape.height = shape.height.max(child.height + 1);
        shape.length =
            if is_sequence { shape.length.saturating_add(child.length) } else { shape.length.max(child.length) };
        if shape.widest_role == Role::Empty || child.widest_role == Role::Parsed {
            shape.widest_role = child.widest_role;
        }
    }
    if shape.length > MAX_LEXEME_LENGTH {
        shape.widest_role = Role::Parsed;
    }
    seen[id] = Some(shape);
    Ok(shape)
}

/// Makes one lexeme of those alternatives of a parsed choice that can be lexemes, as a long list burdens the parser.
fn merge_alternatives(tree: &mut Tree, roles: &mut Vec<Role>) {
    for id in 0..tree.nodes.len() {
        let (Node::Choice(alternatives), Role::Parsed) = (&tree.nodes[id], roles[id]) else { continue };
        let (lexemes, mut others): (Vec<_>, Vec<_>) = alternatives.iter().partition(|&&id| roles[id] == Role::Lexeme);
        if lexemes.len() > 1 {
            others.push(tree.add(Node::Choice(lexemes)));
            roles.push(Role::Lexeme);
            tree.nodes[id] = Node::Choice(others);
        }
    }
}

#[cfg(test)]
mod tests {
    use crate::gbnf::to_lark;

    /// Whether the parser, rather than the lexer, runs a loop.
    fn parser_loops(grammar: &str) -> bool {
        to_lark(grammar).unwrap().0.lines().any(|line| line.starts_with('n') && line.contains(['*', '+']))
    }

    #[test]
    fn loops_are_left_to_the_lexer_unless_greed_matters() {
        for (grammar, expected) in [
            (r#"root ::= [a-z]+ "a""#, false),
            (r#"root ::= "(" root ")" | "\"" [^"]* "\"""#, false),
            ("root ::= \"(\" ws root \")\" | \"x\"\nws ::= ([ \\t] ws)?", false),
            (r#"root ::= "(" root ")" | [a-z]+ root "a" | "x""#, true),
            (
                r#"root ::= [a-z]+ rest
                rest ::= "(" rest ")" | "A""#,
                false,
            ),
            // The two characters differ, but not in their first byte.
            (
                r#"root ::= "é"+ rest
                rest ::= "(" rest ")" | "è""#,
                true,
            ),
        ] {
            assert_eq!(parser_loops(grammar), expected, "{grammar}");
        }
    }
}

//! Writes a tree as Lark, one definition per node: `N7` where the lexer matches node 7, and `n7` where the parser does.

use std::collections::HashSet;

use super::lexemes::Role;
use super::tree::{Node, NodeId, Tree};
use crate::token_classes;

const EMPTY: &str = "\"\"";

struct Writer<'a> {
    tree: &'a Tree,
    roles: &'a [Role],
    /// Nodes, each with whether it is in a lexeme.
    named: HashSet<(NodeId, bool)>,
    undefined: Vec<(NodeId, bool)>,
}

pub(super) fn write(tree: &Tree, roles: &[Role]) -> String {
    let mut writer = Writer { tree, roles, named: HashSet::new(), undefined: Vec::new() };
    let mut lark = format!("start: {}\n", writer.mention(tree.root, false));
    while let Some((id, in_lexeme)) = writer.undefined.pop() {
        lark += &format!("{}: {}\n", name(id, in_lexeme), writer.definition(id, in_lexeme));
    }
    lark
}

impl Writer<'_> {
    fn mention(&mut self, id: NodeId, in_lexeme: bool) -> String {
        if self.roles[id] == Role::Empty {
            return EMPTY.to_owned();
        }
        let in_lexeme = in_lexeme || self.roles[id] == Role::Lexeme;
        if self.named.insert((id, in_lexeme)) {
            self.undefined.push((id, in_lexeme));
        }
        name(id, in_lexeme)
    }

    fn definition(&mut self, id: NodeId, in_lexeme: bool) -> String {
        let tree = self.tree;
        let children: Vec<_> = tree.children(id).iter().map(|&child| self.mention(child, in_lexeme)).collect();
        match &tree.nodes[id] {
            Node::Text(text) => {
                let characters: Vec<_> = text.chars().map(escape).collect();
                format!("/{}/", characters.join(if in_lexeme { "" } else { "/ /" }))
            }
            Node::Class(class) => {
                let ranges = class.iter().map(|range| format!("{}-{}", escape(range.start()), escape(range.end())));
                format!("/[{}]/", ranges.collect::<String>())
            }
            Node::Tokens(set) => token_classes::rule_name(*set),
            Node::Rule(_) | Node::Sequence(_) => children.join(" "),
            Node::Choice(_) => children.join(" | "),
            Node::Repeat { min, max, .. } => match (min, max) {
                (0, None) => format!("{}*", children[0]),
                (1, None) => format!("{}+", children[0]),
                (_, None) => format!("{}{{{min},}}", children[0]),
                (_, Some(max)) => format!("{}{{{min},{max}}}", children[0]),
            },
        }
    }
}

fn name(id: NodeId, in_lexeme: bool) -> String {
    format!("{}{id}", if in_lexeme { 'N' } else { 'n' })
}

fn escape(character: char) -> String {
    if character.is_ascii_alphanumeric() { character.into() } else { format!("\\x{{{:x}}}", u32::from(character)) }
}

//! A parsed grammar. Nodes refer to each other by index, so rules can be recursive.

use regex_syntax::hir::ClassUnicode;

use crate::token_classes::TokenSet;

pub(super) type NodeId = usize;

#[derive(Clone, Debug)]
pub(super) enum Node {
    /// Never empty: that is an empty sequence.
    Text(String),
    /// One character, of a class that is never empty.
    Class(ClassUnicode),
    /// One token, of the set with this index.
    Tokens(usize),
    /// The rule with this index.
    Rule(usize),
    Sequence(Vec<NodeId>),
    Choice(Vec<NodeId>),
    Repeat {
        item: NodeId,
        min: u32,
        max: Option<u32>,
    },
}

#[derive(Debug, Default)]
pub(super) struct Tree {
    pub(super) nodes: Vec<Node>,
    /// The body of each rule.
    pub(super) rules: Vec<NodeId>,
    pub(super) token_sets: Vec<TokenSet>,
    pub(super) root: NodeId,
}

impl Tree {
    pub(super) fn add(&mut self, node: Node) -> NodeId {
        match node {
            Node::Sequence(items) | Node::Choice(items) if items.len() == 1 => items[0],
            Node::Repeat { max: Some(0), .. } => self.empty(),
            node => {
                self.nodes.push(node);
                self.nodes.len() - 1
            }
        }
    }

    pub(super) fn empty(&mut self) -> NodeId {
        self.add(Node::Sequence(Vec::new()))
    }

    pub(super) fn children(&self, id: NodeId) -> &[NodeId] {
        match &self.nodes[id] {
            Node::Text(_) | Node::Class(_) | Node::Tokens(_) => &[],
            Node::Rule(rule) => std::slice::from_ref(&self.rules[*rule]),
            Node::Sequence(items) | Node::Choice(items) => items,
            Node::Repeat { item, .. } => std::slice::from_ref(item),
        }
    }
}

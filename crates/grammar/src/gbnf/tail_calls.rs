//! Rewrites `a ::= x a | y` as `a ::= x* y`.
//!
//! GBNF was long written in the first form, as in `ws ::= ([ \t\n] ws)?`. An Earley parser slows down with each turn of
//! such a rule, and the second form can often be a lexeme.

use super::tree::{Node, NodeId, Tree};

/// Deeper calls are left as they are, which is slower but means the same.
const MAX_DEPTH: usize = 16;

/// A node as the choice `looping rule | leaving`, where either side may be absent.
struct Split {
    looping: Option<NodeId>,
    leaving: Option<NodeId>,
}

pub(super) fn turn_into_loops(tree: &mut Tree) {
    for rule in 0..tree.rules.len() {
        if let Split { looping: Some(item), leaving: Some(leaving) } = split(tree, tree.rules[rule], rule, 0) {
            let turns = tree.add(Node::Repeat { item, min: 0, max: None });
            tree.rules[rule] = tree.add(Node::Sequence(vec![turns, leaving]));
        }
    }
}

fn split(tree: &mut Tree, id: NodeId, rule: usize, depth: usize) -> Split {
    let unchanged = Split { looping: None, leaving: Some(id) };
    let children = tree.children(id).to_vec();
    let (before, endings, is_optional) = match (&tree.nodes[id], &children[..]) {
        _ if depth > MAX_DEPTH => return unchanged,
        (Node::Rule(called), _) if *called == rule => return Split { looping: Some(tree.empty()), leaving: None },
        (Node::Sequence(_), [before @ .., last]) => (before, std::slice::from_ref(last), false),
        (Node::Choice(_), alternatives) => (&[][..], alternatives, false),
        (Node::Repeat { min, max: Some(1), .. }, item) => (&[][..], item, *min == 0),
        _ => return unchanged,
    };
    let (mut looping, mut leaving) = (Vec::new(), Vec::new());
    for &ending in endings {
        let parts = split(tree, ending, rule, depth + 1);
        looping.extend(parts.looping);
        leaving.extend(parts.leaving);
    }
    if looping.is_empty() {
        return unchanged;
    }
    if is_optional {
        leaving.push(tree.empty());
    }
    let mut after_before = |alternatives: Vec<NodeId>| {
        let choice = (!alternatives.is_empty()).then(|| tree.add(Node::Choice(alternatives)))?;
        Some(tree.add(Node::Sequence([before, &[choice]].concat())))
    };
    Split { looping: after_before(looping), leaving: after_before(leaving) }
}

//! A finite automaton that allows at least what the grammar does, and knows where lexemes end.
//!
//! It forgets counts, and returns from a rule to all its callers. So it may see a conflict where there is none, which
//! costs speed, but it misses none.

use std::collections::{BTreeSet, HashMap, HashSet};

use super::Role;
use crate::gbnf::tree::{Node, NodeId, Tree};

/// All token references count as this one symbol, beyond the characters.
const ANY_TOKEN: u32 = 0x11_0000;
/// Building a state costs about as much as this many steps of the search.
const STATE_COST: usize = 16;

type StateId = usize;

enum State {
    /// Takes one symbol from these inclusive ranges, as part of a lexeme if it names one.
    Step {
        ranges: Vec<(u32, u32)>,
        first_bytes: FirstBytes,
        lexeme: Option<NodeId>,
        next: StateId,
    },
    Fork(Vec<StateId>),
    LexemeEnd(StateId),
}

/// A bit for each byte that UTF-8 can begin with: ASCII, then 0xC0 and up.
#[derive(Clone, Copy, Default)]
struct FirstBytes(u128, u64);

impl FirstBytes {
    fn of(ranges: &[(u32, u32)]) -> Self {
        let first_byte = |code| Some(char::from_u32(code)?.encode_utf8(&mut [0; 4]).as_bytes()[0]);
        let mut bytes = Self::default();
        for (low, high) in ranges.iter().filter_map(|&(low, high)| first_byte(low).zip(first_byte(high))) {
            (low..=high.min(0x7f)).for_each(|byte| bytes.0 |= 1 << byte);
            (low.max(0xc0)..=high).for_each(|byte| bytes.1 |= 1 << (byte - 0xc0));
        }
        bytes
    }

    fn union(self, other: Self) -> Self {
        Self(self.0 | other.0, self.1 | other.1)
    }

    fn overlaps(self, other: Self) -> bool {
        self.0 & other.0 != 0 || self.1 & other.1 != 0
    }
}

/// Methods return `None` when the budget runs out.
pub(super) struct Automaton<'a> {
    tree: &'a Tree,
    roles: &'a [Role],
    states: Vec<State>,
    /// The way into and out of each node that the parser matches.
    parsed: HashMap<NodeId, (StateId, StateId)>,
    start: StateId,
}

impl<'a> Automaton<'a> {
    pub(super) fn new(tree: &'a Tree, roles: &'a [Role], budget: &mut usize) -> Option<Self> {
        let states = vec![State::Fork(Vec::new())];
        let mut automaton = Self { tree, roles, states, parsed: HashMap::new(), start: 0 };
        let first = automaton.build(tree.root, None, 0, budget)?;
        automaton.start = automaton.add(State::LexemeEnd(first));
        Some(automaton)
    }

    /// The lexemes that can take a byte which another reading needs for the start of its next lexeme.
    pub(super) fn greedy_lexemes(&self, budget: &mut usize) -> Option<BTreeSet<NodeId>> {
        let mut greedy = BTreeSet::new();
        // Each set holds the states that one text leads to.
        let mut pending = vec![BTreeSet::from([self.start])];
        let mut seen = HashSet::new();
        while let Some(set) = pending.pop() {
            let (mut steps, mut inside, mut starts) = (Vec::new(), Vec::new(), FirstBytes::default());
            for (state, has_ended) in self.reach(&set, budget)? {
                let State::Step { ranges, first_bytes, lexeme, next } = &self.states[state] else { continue };
                steps.extend(ranges.iter().map(|&(low, high)| (low, high, *next)));
                match lexeme {
                    Some(lexeme) if !has_ended => inside.push((*lexeme, *first_bytes)),
                    _ => starts = starts.union(*first_bytes),
                }
            }
            greedy.extend(inside.iter().filter(|(_, bytes)| bytes.overlaps(starts)).map(|(lexeme, _)| *lexeme));

            // Any symbol leads to a subset of where some range's start leads, and a subset has no new conflict.
            for symbol in steps.iter().map(|&(low, ..)| low).collect::<BTreeSet<_>>() {
                *budget = budget.checked_sub(steps.len())?;
                let taken = steps.iter().filter(|(low, high, _)| (low..=high).contains(&&symbol));
                let following: BTreeSet<_> = taken.map(|&(.., next)| next).collect();
                if seen.insert(following.clone()) {
                    pending.push(following);
                }
            }
        }
        Some(greedy)
    }

    /// The states that these lead to without a symbol, each with whether a lexeme ended on the way.
    fn reach(&self, from: &BTreeSet<StateId>, budget: &mut usize) -> Option<HashSet<(StateId, bool)>> {
        let mut reached = HashSet::new();
        let mut pending: Vec<_> = from.iter().map(|&state| (state, false)).collect();
        while let Some((state, has_ended)) = pending.pop() {
            *budget = budget.checked_sub(4)?;
            if reached.insert((state, has_ended)) {
                match &self.states[state] {
                    State::Step { .. } => {}
                    State::Fork(next) => pending.extend(next.iter().map(|&next| (next, has_ended))),
                    State::LexemeEnd(next) => pending.push((*next, true)),
                }
            }
        }
        Some(reached)
    }

    /// Adds the states that match a node, inside `lexeme` if any, and go on to `next`. Gives the first.
    fn build(&mut self, id: NodeId, lexeme: Option<NodeId>, next: StateId, budget: &mut usize) -> Option<StateId> {
        *budget = budget.checked_sub(STATE_COST)?;
        match (self.roles[id], lexeme) {
            (Role::Empty, _) => Some(next),
            (_, Some(_)) => self.build_parts(id, lexeme, next, budget),
            (Role::Lexeme, None) => {
                let end = self.add(State::LexemeEnd(next));
                self.build_parts(id, Some(id), end, budget)
            }
            (Role::Parsed, None) => {
                if let Some(&(entry, exit)) = self.parsed.get(&id) {
                    self.connect(exit, next);
                    return Some(entry);
                }
                let (entry, exit) = (self.add(State::Fork(Vec::new())), self.add(State::Fork(vec![next])));
                self.parsed.insert(id, (entry, exit));
                let first = self.build_parts(id, None, exit, budget)?;
                self.connect(entry, first);
                Some(entry)
            }
        }
    }

    fn build_parts(
        &mut self,
        id: NodeId,
        lexeme: Option<NodeId>,
        next: StateId,
        budget: &mut usize,
    ) -> Option<StateId> {
        let tree = self.tree;
        match &tree.nodes[id] {
            Node::Text(text) => {
                text.chars().rev().try_fold(next, |next, c| self.step(vec![(c.into(), c.into())], lexeme, next, budget))
            }
            Node::Class(class) => {
                self.step(class.iter().map(|r| (r.start().into(), r.end().into())).collect(), lexeme, next, budget)
            }
            Node::Tokens(_) => self.step(vec![(ANY_TOKEN, ANY_TOKEN)], lexeme, next, budget),
            Node::Rule(_) | Node::Sequence(_) => {
                tree.children(id).iter().rev().try_fold(next, |next, &item| self.build(item, lexeme, next, budget))
            }
            Node::Choice(items) => {
                let firsts = items.iter().map(|&item| self.build(item, lexeme, next, budget)).collect::<Option<_>>()?;
                Some(self.add(State::Fork(firsts)))
            }
            Node::Repeat { item, min, max } => {
                let after = self.add(State::Fork(vec![next]));
                let first = self.build(*item, lexeme, after, budget)?;
                if *max != Some(1) {
                    self.connect(after, first);
                }
                Some(if *min == 0 { self.add(State::Fork(vec![first, next])) } else { first })
            }
        }
    }

    fn step(
        &mut self,
        ranges: Vec<(u32, u32)>,
        lexeme: Option<NodeId>,
        next: StateId,
        budget: &mut usize,
    ) -> Option<StateId> {
        *budget = budget.checked_sub(STATE_COST + ranges.len())?;
        // Outside a lexeme, each symbol is one of its own.
        let next = if lexeme.is_some() { next } else { self.add(State::LexemeEnd(next)) };
        Some(self.add(State::Step { first_bytes: FirstBytes::of(&ranges), ranges, lexeme, next }))
    }

    fn add(&mut self, state: State) -> StateId {
        self.states.push(state);
        self.states.len() - 1
    }

    fn connect(&mut self, fork: StateId, to: StateId) {
        if let State::Fork(next) = &mut self.states[fork] {
            next.push(to);
        }
    }
}

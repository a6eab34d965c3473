//! GBNF's references to tokens, such as `<think>` and `!<[1000-1005]>`.
//!
//! llguidance has token ranges too, but follows only one reading of a token that fits several ranges, or a range and
//! text. So the vocabulary is cut into classes whose tokens are in the same sets, and llguidance sees only one stand-in
//! id per class.

use std::collections::HashMap;
use std::ops::RangeInclusive;

use crate::error::{Error, Result};
use crate::vocabulary::{MAX_CLASSES, Vocabulary};

/// A reference as the grammar has it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct TokenSet {
    pub(crate) named: Named,
    pub(crate) is_negated: bool,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Named {
    Ids(Vec<RangeInclusive<u32>>),
    Spelling(String),
}

/// The name of the Lark rule that matches a set.
pub(crate) fn rule_name(set: usize) -> String {
    format!("set{set}")
}

#[derive(Debug, Default)]
pub(crate) struct TokenClasses {
    first_stand_in: u32,
    /// By token; `None` for the tokens that no set can match. Empty if the grammar has no sets.
    class_of: Vec<Option<u8>>,
    /// By class: whether a set names its tokens, which takes them out of the text that characters match.
    is_named: Vec<bool>,
    /// By set: its classes.
    sets: Vec<Vec<usize>>,
}

impl TokenClasses {
    pub(crate) fn new(vocabulary: &Vocabulary, sets: &[TokenSet]) -> Result<Self> {
        if sets.is_empty() {
            return Ok(Self::default());
        }
        let mut naming_sets = vec![Vec::new(); vocabulary.tokens().len()];
        for (index, set) in sets.iter().enumerate() {
            for token in resolve(vocabulary, &set.named)?.into_iter().flatten() {
                naming_sets[token as usize].push(index);
            }
        }

        let mut classes = Self { first_stand_in: vocabulary.size(), ..Self::default() };
        classes.sets.resize(sets.len(), Vec::new());
        let mut known = HashMap::new();
        for ((id, token), naming) in (0..).zip(vocabulary.tokens()).zip(&naming_sets) {
            if token.bytes.is_empty() || vocabulary.ends().contains(&id) {
                classes.class_of.push(None);
                continue;
            }
            let class = *known.entry(naming).or_insert_with(|| classes.add_class(sets, naming));
            let too_many = |_| Error::Vocabulary(format!("is cut into more than {MAX_CLASSES} groups by the grammar"));
            classes.class_of.push(Some(u8::try_from(class).map_err(too_many)?));
        }
        if classes.sets.iter().any(Vec::is_empty) {
            let problem = "has nothing for one of the grammar's token references; leave out tokens that end a \
                generation, which follow the grammar by themselves";
            return Err(Error::Vocabulary(problem.to_owned()));
        }
        Ok(classes)
    }

    /// Lets a grammar compile while the model is unknown.
    pub(crate) fn placeholders(vocabulary: &Vocabulary, sets: usize) -> Self {
        Self { first_stand_in: vocabulary.size(), is_named: vec![true], sets: vec![vec![0]; sets], ..Self::default() }
    }

    fn add_class(&mut self, sets: &[TokenSet], naming: &[usize]) -> usize {
        let class = self.is_named.len();
        self.is_named.push(!naming.is_empty());
        for (index, set) in sets.iter().enumerate() {
            if naming.contains(&index) != set.is_negated {
                self.sets[index].push(class);
            }
        }
        class
    }

    pub(crate) fn lark_rules(&self) -> String {
        let class_rule = |class| format!("class{class}: <[{}]>\n", self.first_stand_in as usize + class);
        let set_rule = |(set, classes): (usize, &Vec<usize>)| {
            let names: Vec<_> = classes.iter().map(|class| format!("class{class}")).collect();
            format!("{}: {}\n", rule_name(set), names.join(" | "))
        };
        (0..self.is_named.len()).map(class_rule).chain(self.sets.iter().enumerate().map(set_rule)).collect()
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.class_of.is_empty()
    }

    /// The id under which llguidance knows this token as a member of sets.
    pub(crate) fn stand_in(&self, token: u32) -> Option<u32> {
        self.class(token).map(|class| self.first_stand_in + u32::from(class))
    }

    pub(crate) fn is_named(&self, token: u32) -> bool {
        self.class(token).is_some_and(|class| self.is_named[usize::from(class)])
    }

    fn class(&self, token: u32) -> Option<u8> {
        self.class_of.get(token as usize).copied().flatten()
    }
}

/// The ids that a reference names, as ranges that don't overlap.
fn resolve(vocabulary: &Vocabulary, named: &Named) -> Result<Vec<RangeInclusive<u32>>> {
    let mut ranges = match named {
        Named::Ids(ranges) => ranges.clone(),
        Named::Spelling(spelling) => {
            let spelt = (0..).zip(vocabulary.tokens()).filter(|(_, token)| token.bytes == spelling.as_bytes());
            let ranges: Vec<_> = spelt.map(|(id, _)| id..=id).collect();
            if ranges.is_empty() {
                return Err(Error::Vocabulary(format!(
                    "has no token {spelling}; put it in quotes to match it as text"
                )));
            }
            ranges
        }
    };
    let size = vocabulary.size();
    if let Some(range) = ranges.iter().find(|range| *range.start() >= size) {
        return Err(Error::Vocabulary(format!("has {size} tokens, but the grammar names token {}", range.start())));
    }
    ranges.sort_by_key(|range| *range.start());
    let mut next = 0;
    for range in &mut ranges {
        *range = next.max(*range.start())..=(size - 1).min(*range.end());
        next = next.max(range.end() + 1);
    }
    Ok(ranges)
}

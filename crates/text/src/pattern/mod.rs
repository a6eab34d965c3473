//! A matcher for the small family of regular expressions that pre-tokenizers use.
//!
//! A general engine spends milliseconds compiling Unicode classes, and needs backtracking for `(?!\S)`. This one
//! compiles in microseconds, and its stack grows with the pattern, never with the text. Groups are atomic, which
//! changes nothing for the patterns that it is given.

mod class;
mod parse;

use std::ops::Range;

use class::Class;

/// Alternatives, tried in order.
type Choice = Vec<Vec<Node>>;

#[derive(Debug, PartialEq)]
enum Node {
    /// Between `min` and `max` characters of a class, longest first.
    Run {
        class: Class,
        min: usize,
        max: usize,
    },
    Group {
        choice: Choice,
        min: usize,
        max: usize,
    },
    /// `(?!…)` of one character.
    NotBefore(Class),
    End,
}

/// A compiled pattern. Two spellings of the same classes and repetitions compare equal.
#[derive(Debug, PartialEq)]
pub(crate) struct Pattern(Choice);

impl Pattern {
    /// Gives `None` for syntax outside the supported family.
    pub(crate) fn parse(source: &str) -> Option<Self> {
        parse::parse(source).map(Self)
    }

    /// Calls `emit` on each match and on each stretch between matches, in order.
    pub(crate) fn split<'t>(&self, text: &'t str, emit: &mut dyn FnMut(&'t str)) {
        let mut done = 0;
        while let Some(found) = self.find(text, done) {
            if found.start > done {
                emit(&text[done..found.start]);
            }
            done = found.end;
            emit(&text[found]);
        }
        if done < text.len() {
            emit(&text[done..]);
        }
    }

    fn find(&self, text: &str, mut start: usize) -> Option<Range<usize>> {
        while let Some(first) = text[start..].chars().next() {
            match match_choice(&self.0, text, start) {
                Some(end) if end > start => return Some(start..end),
                _ => start += self.hopeless_run(&text[start..]).max(first.len_utf8()),
            }
        }
        None
    }

    /// A pattern such as `\s+$` that fails at the start of a run fails throughout it. Trying again at each
    /// character would be quadratic.
    fn hopeless_run(&self, text: &str) -> usize {
        match self.0.as_slice() {
            [only] => match only.first() {
                Some(Node::Run { class, max: usize::MAX, .. }) => class.run(text, usize::MAX).0,
                _ => 0,
            },
            _ => 0,
        }
    }
}

fn match_choice(choice: &Choice, text: &str, at: usize) -> Option<usize> {
    choice.iter().find_map(|nodes| match_nodes(nodes, text, at))
}

fn match_nodes(nodes: &[Node], text: &str, at: usize) -> Option<usize> {
    let Some((node, rest)) = nodes.split_first() else { return Some(at) };
    match node {
        Node::Run { class, min, max } => {
            let (length, count) = class.run(&text[at..], *max);
            let mut end = at + length;
            for _ in *min..=count {
                if let Some(found) = match_nodes(rest, text, end) {
                    return Some(found);
                }
                end -= text[..end].chars().next_back()?.len_utf8();
            }
            None
        }
        Node::Group { choice, min, max } => {
            let (mut end, mut count) = (at, 0);
            while count < *max
                && let Some(next) = match_choice(choice, text, end).filter(|&next| next > end)
            {
                (end, count) = (next, count + 1);
            }
            (count >= *min).then(|| match_nodes(rest, text, end))?
        }
        Node::NotBefore(class) => (class.run(&text[at..], 1).1 == 0).then(|| match_nodes(rest, text, at))?,
        Node::End => (at == text.len()).then(|| match_nodes(rest, text, at))?,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn split<'t>(pattern: &str, text: &'t str) -> Vec<&'t str> {
        let mut pieces = Vec::new();
        Pattern::parse(pattern).unwrap().split(text, &mut |piece| pieces.push(piece));
        pieces
    }

    #[test]
    fn a_run_gives_back_characters() {
        assert_eq!(split(r" ?\p{L}+|\s+(?!\S)|\s+", "a\u{3000}  é  "), ["a", "\u{3000} ", " é", "  "]);
    }

    #[test]
    fn text_between_matches_is_kept() {
        assert_eq!(split(r"\p{N}{1,3}", "ab12345c"), ["ab", "123", "45", "c"]);
        assert_eq!(split(r"\s+$", "a  b  "), ["a  b", "  "]);
    }

    #[test]
    fn spellings_of_one_pattern_are_equal() {
        assert_eq!(Pattern::parse(r"(?i:'t|'re)|[\r\n]{1}"), Pattern::parse("(?:'[tT]|'[rR][eE])|[\n\r]"));
        assert_ne!(Pattern::parse(r"\p{N}"), Pattern::parse(r"\p{N}+"));
    }

    #[test]
    fn other_syntax_is_refused() {
        for pattern in [r"(?=a)", r"\p{Han}", "a+?", "[a", "(a", "a)", r"\b", ".", &"(".repeat(100_000)] {
            assert_eq!(Pattern::parse(pattern), None);
        }
    }
}

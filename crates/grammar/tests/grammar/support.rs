//! A small vocabulary, and ways to drive a constraint over it.

use std::sync::LazyLock;

use brisq_grammar::{Constraint, Grammar, Token, Vocabulary};

/// After the 256 single bytes come the special tokens, and then `WORDS`.
const SPECIALS: [&str; 4] = ["</s>", "<|eot|>", "<think>", "</think>"];
pub(crate) const END: u32 = 256;
pub(crate) const OTHER_END: u32 = 257;
pub(crate) const THINK: u32 = 258;
pub(crate) const END_THINK: u32 = 259;
/// Tokens that cross the boundaries of rules and of characters.
const WORDS: &[u8] =
    b"aa ab ba bb aba a\xc3 \xa9a \xa9\xc3 \xc3\xa9 \xc3\xa8b {\" \": \"} \", ]} true int (){ */ 12 \n\n \n\t <b>";

pub(crate) static TEXTS: LazyLock<Vec<Vec<u8>>> = LazyLock::new(|| {
    let bytes = (0..=u8::MAX).map(|byte| vec![byte]);
    bytes.chain(SPECIALS.map(|_| Vec::new())).chain(WORDS.split(|&byte| byte == b' ').map(Vec::from)).collect()
});

pub(crate) static VOCABULARY: LazyLock<Vocabulary> = LazyLock::new(|| {
    let mut tokens: Vec<_> = TEXTS.iter().cloned().map(Token::text).collect();
    tokens.splice(256..260, SPECIALS.map(Token::special));
    Vocabulary::new(tokens, &[END, OTHER_END]).unwrap()
});

pub(crate) fn start(grammar: &Grammar) -> Constraint {
    Constraint::new(&VOCABULARY, grammar).unwrap()
}

pub(crate) fn id(text: &str) -> u32 {
    TEXTS.iter().position(|other| other == text.as_bytes()).unwrap() as u32
}

pub(crate) fn allowed(constraint: &mut Constraint) -> Vec<u32> {
    let mut logits = vec![0.0; TEXTS.len()];
    constraint.mask(&mut logits).unwrap();
    (0..).zip(logits).filter(|(_, logit)| *logit == 0.0).map(|(id, _)| id).collect()
}

/// Whether the masks let these tokens through. Checks that `allows` and `accept` agree with the masks.
pub(crate) fn passes(grammar: &Grammar, tokens: impl IntoIterator<Item = u32>) -> bool {
    let mut constraint = start(grammar);
    tokens.into_iter().all(|token| {
        let is_allowed = allowed(&mut constraint).contains(&token);
        assert_eq!((constraint.allows(token), constraint.accept(token).is_ok()), (is_allowed, is_allowed), "{token}");
        is_allowed
    })
}

/// Whether a model could write this text and stop. Checks that bytes and the longest tokens give the same answer.
pub(crate) fn matches(grammar: &Grammar, text: &str) -> bool {
    let (mut rest, mut longest) = (text.as_bytes(), Vec::new());
    while !rest.is_empty() {
        let (id, token) = (0..).zip(&*TEXTS).filter(|(_, t)| rest.starts_with(t)).max_by_key(|(_, t)| t.len()).unwrap();
        longest.push(id);
        rest = &rest[token.len()..];
    }
    let by_bytes = passes(grammar, text.bytes().map(u32::from).chain([END]));
    assert_eq!(passes(grammar, longest.into_iter().chain([END])), by_bytes, "{text:?}");
    by_bytes
}

pub(crate) struct Random(pub(crate) u64);

impl Random {
    pub(crate) fn below(&mut self, bound: usize) -> usize {
        self.0 = self.0.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1_442_695_040_888_963_407);
        (self.0 >> 33) as usize % bound
    }
}

/// What a model writes that picks allowed tokens at random, favouring those that close things, if it stops in time.
pub(crate) fn babble(grammar: &Grammar, random: &mut Random, max_tokens: usize) -> Option<String> {
    let (mut constraint, mut text) = (start(grammar), Vec::new());
    for _ in 0..max_tokens {
        let mut choices = allowed(&mut constraint);
        let closes = |token: &u32| *token == END || *token < 128 && b"\"]});=\n(:".contains(&(*token as u8));
        if random.below(2) == 0 && choices.iter().any(closes) {
            choices.retain(closes);
        }
        let token = choices[random.below(choices.len())];
        constraint.accept(token).unwrap();
        text.extend(&TEXTS[token as usize]);
        if constraint.is_finished() {
            return Some(String::from_utf8(text).unwrap());
        }
    }
    None
}

//! Masks, ends, special tokens, regular expressions and GBNF's token references.

use brisq_grammar::{Constraint, Error, Grammar, Token, Vocabulary};

use crate::support::{END, END_THINK, OTHER_END, TEXTS, THINK, VOCABULARY, allowed, id, matches, passes, start};

fn gbnf(root: &str) -> Grammar {
    Grammar::gbnf(&format!("root ::= {root}")).unwrap()
}

#[test]
fn a_reply_from_start_to_end() {
    let mut constraint = start(&Grammar::regex("ab?").unwrap());
    assert_eq!(allowed(&mut constraint), [id("a"), id("ab")]);
    for token in [id("b"), END, THINK, 255, TEXTS.len() as u32, u32::MAX] {
        assert!(matches!(constraint.accept(token), Err(Error::Rejected(_))), "{token}");
    }
    constraint.accept(id("a")).unwrap();
    assert!(constraint.is_complete() && !constraint.is_finished());
    assert_eq!(allowed(&mut constraint), [id("b"), END, OTHER_END]);

    for last in [id("b"), OTHER_END] {
        let mut constraint = constraint.clone();
        constraint.accept(last).unwrap();
        assert!(constraint.is_finished() && constraint.is_complete());
        assert_eq!(allowed(&mut constraint), [END, OTHER_END]);
        constraint.accept(END).unwrap();
    }
}

#[test]
fn logits_keep_their_values_and_padding_is_masked() {
    let mut logits: Vec<_> = (0..1000).map(|index| index as f32).collect();
    start(&Grammar::regex("x").unwrap()).mask(&mut logits).unwrap();
    logits.retain(|logit| *logit != f32::NEG_INFINITY);
    assert_eq!(logits, [f32::from(b'x')]);
}

#[test]
fn odd_tokens() {
    let tokens = ["a", "a", "", &"a".repeat(5000), "aa"].map(Token::text);
    let vocabulary = Vocabulary::new(tokens.into_iter().chain([Token::special("a")]), &[4]).unwrap();
    let mut logits = [0.0; 6];
    Constraint::new(&vocabulary, &Grammar::regex("a+").unwrap()).unwrap().mask(&mut logits).unwrap();
    assert_eq!(logits.map(f32::is_finite), [true, true, false, false, false, false]);

    let error = Constraint::new(&vocabulary, &Grammar::regex("b").unwrap()).unwrap().mask(&mut logits).unwrap_err();
    assert!(error.to_string().contains("can't go on: no token fits it"), "{error}");
    assert!(matches!(Vocabulary::new([Token::text("a")], &[1]), Err(Error::Vocabulary(_))));
}

#[test]
fn constraints_can_move_between_threads() {
    let (grammar, vocabulary) = (Grammar::json(), &*VOCABULARY);
    let started = std::thread::scope(|scope| scope.spawn(|| Constraint::new(vocabulary, &grammar)).join());
    assert!(started.unwrap().unwrap().allows(id("{")));
}

#[test]
fn a_regex_matches_the_whole_reply() {
    for (pattern, good, bad) in [
        (r"\d{2}/\d{2}", "12/34", "١٢/34"),
        (r"^[\w.]+@x\/$", "a.b@x/", "a@x/ "),
        (r"(?i)yes|no", "YeS", "yesno"),
        (r"a*ab", "aaab", "aaa"),
        (r"\p{Han}+\\", "語\\", "é\\"),
        (r".*", "<think>", "a\n"),
        ("a\n#b", "a\n#b", "a"),
        ("", "", "a"),
    ] {
        let grammar = Grammar::regex(pattern).unwrap();
        assert!(matches(&grammar, good) && !matches(&grammar, bad), "{pattern}");
    }
    assert!(!passes(&Grammar::regex(".*").unwrap(), [THINK]));
    assert!(!passes(&Grammar::regex(".*").unwrap(), [0xc3, id("a")]));
}

#[test]
fn bad_regexes_are_explained() {
    for (pattern, problem) in [
        ("a(b", "unclosed group at column 2"),
        ("a\\", "incomplete escape"),
        ("(?=a)", "look-around"),
        (r"(a)\1", "backreferences"),
        (r"\bword", "not supported"),
        (r"\p{Nonsense}", "property not found"),
    ] {
        let message = Grammar::regex(pattern).unwrap_err().to_string();
        assert!(message.contains(problem) && !message.contains('\n'), "{pattern}: {message}");
    }
}

#[test]
fn token_references_match_whole_tokens() {
    for grammar in [gbnf("<think> !</think>* </think> [a-b]+"), gbnf("<[258]> !<[259]>* <[259]> [a-b]+")] {
        assert_eq!(allowed(&mut start(&grammar)), [THINK]);
        assert!(passes(&grammar, [THINK, id("<b>"), 0xff, THINK, END_THINK, id("ab"), END]));
        assert!(!passes(&grammar, [THINK, END]));
        assert!(!passes(&grammar, [THINK, END_THINK, id("a"), END_THINK]));
    }
    let after_text = gbnf("\"a\"+ <[48-50,49,55]>");
    assert!(passes(&after_text, [id("aa"), id("7"), END]) && !passes(&after_text, [id("a"), id("3")]));
}

#[test]
fn a_named_token_is_no_longer_text() {
    let grammar = gbnf(".{0,5} <b>");
    assert!(passes(&grammar, [id("<"), id("b"), id(">"), id("<b>"), END]));
    assert!(!passes(&grammar, [id("<b>"), id("a")]));
}

#[test]
fn every_reading_of_a_token_is_followed() {
    let grammar = gbnf("<[97]> \"1\" | <[97-98]> \"2\" | !<think> \"3\" | \"c4\"");
    for (first, seconds) in [("a", "123"), ("b", "23"), ("c", "34"), ("d", "3")] {
        let mut constraint = start(&grammar);
        constraint.accept(id(first)).unwrap();
        assert_eq!(allowed(&mut constraint), seconds.bytes().map(u32::from).collect::<Vec<_>>(), "{first}");
    }

    let mut doubling = start(&gbnf("(!<think> | \"a\")* \".\""));
    assert!(matches!((0..20).try_for_each(|_| doubling.accept(id("a"))), Err(Error::Stuck(_))));
    assert!(!doubling.is_finished() && doubling.mask(&mut [0.0; 300]).is_err());
}

#[test]
fn references_that_the_model_lacks_are_named() {
    for (root, problem) in
        [("<tool>", "has no token <tool>"), ("<[9999]>", "names token 9999"), ("\"a\" </s>", "end a generation")]
    {
        let message = Constraint::new(&VOCABULARY, &gbnf(root)).unwrap_err().to_string();
        assert!(message.contains(problem), "{message}");
    }
}

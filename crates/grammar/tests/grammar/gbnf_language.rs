//! The translated grammar allows exactly the texts that the GBNF describes.

use std::path::Path;
use std::{env, fs};

use brisq_grammar::{Constraint, Grammar};
use proptest::prelude::*;
use proptest::sample::select;
use proptest::test_runner::RngSeed;

use crate::oracle::Oracle;
use crate::support::{END, Random, TEXTS, allowed, babble, matches, start};

/// The last two share their first byte.
const ALPHABET: [char; 4] = ['a', 'b', 'é', 'è'];

/// Compares all texts over the alphabet that continue `text` by up to `more` characters.
fn assert_same_texts(oracle: &Oracle, mut constraint: Option<Constraint>, text: &str, more: usize) {
    assert_eq!(constraint.as_mut().is_some_and(|c| c.allows(END)), oracle.matches(text), "{text:?}");
    if let Some(constraint) = constraint.as_mut().filter(|_| text.len() < 2) {
        let one_by_one: Vec<_> = (0..TEXTS.len() as u32).filter(|&token| constraint.allows(token)).collect();
        assert_eq!(allowed(constraint), one_by_one, "{text:?}");
    }
    for next in ALPHABET.iter().filter(|_| more > 0).map(char::to_string) {
        let after = constraint.clone().and_then(|mut c| next.bytes().all(|b| c.accept(b.into()).is_ok()).then_some(c));
        assert_same_texts(oracle, after, &format!("{text}{next}"), more - 1);
    }
}

/// Texts of the language pass the masks, and what the masks let through is in the language.
fn assert_same_samples(name: &str, text: &str, samples: usize) {
    let (grammar, oracle, mut random) = (Grammar::gbnf(text).unwrap(), Oracle::new(text), Random(1));
    let generated: Vec<_> = (0..samples * 50).filter_map(|_| oracle.generate(&mut random)).take(samples).collect();
    let babbled: Vec<_> = (0..samples * 50).filter_map(|_| babble(&grammar, &mut random, 80)).take(samples).collect();
    assert_eq!((generated.len(), babbled.len()), (samples, samples), "{name}");
    for sample in generated.iter().chain(&babbled) {
        assert!(matches(&grammar, sample) && oracle.matches(sample), "{name}: {sample:?}");
        let gap = random.below(sample.chars().count() + 1);
        let damaged: String = sample.chars().take(gap).chain(sample.chars().skip(gap + 1)).collect();
        assert_eq!(matches(&grammar, &damaged), oracle.matches(&damaged), "{name}: {damaged:?}");
    }
}

fn expression(rules: &'static [&'static str]) -> impl Strategy<Value = String> {
    let atoms =
        &["\"a\"", "\"b\"", "\"é\"", "\"è\"", "\"ab\"", "\"aba\"", "\"aé\"", "\"\"", "[ab]", "[^a]", "[b-è]", "."];
    let operators = &["*", "+", "?", "{2}", "{0,2}", "{1,3}", "{2,}", "{0}"];
    prop_oneof![3 => select(atoms), 1 => select(rules)].prop_map(String::from).prop_recursive(3, 10, 3, move |inner| {
        prop_oneof![
            prop::collection::vec(inner.clone(), 2..4).prop_map(|items| items.join(" ")),
            prop::collection::vec(inner.clone(), 2..4).prop_map(|items| format!("({})", items.join(" | "))),
            (inner, select(operators)).prop_map(|(item, operator)| format!("({item}){operator}")),
        ]
    })
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), cases: 12, ..Default::default() })]
    #[test]
    fn random_grammars(root in expression(&["x", "y"]), x in expression(&["root", "x", "y"]), y in expression(&["y"])) {
        // Each rule has a way out, so no prefix is a dead end.
        let text = format!("root ::= {root} x\nx ::= {x} | \"b\" x \"a\" | \"é\"\ny ::= {y} | \"a\"+");
        assert_same_texts(&Oracle::new(&text), Some(start(&Grammar::gbnf(&text).unwrap())), "", 4);
    }
}

#[test]
fn grammars_that_a_greedy_lexer_would_change() {
    for root in [
        r#""a"+ "a" x"#,
        r#""a"* x"#,
        r#""é"+ y"#,
        r#"("a" | "aba") y"#,
        r#""a" y | "abé" x"#,
        r#""a"{1,2} x "b"? y"#,
        r#"root "a" | root root | "b""#,
        r#"("a" root | "b" ("é" root)?)?"#,
    ] {
        let text = format!("root ::= {root}\nx ::= \"a\" x \"b\" | \"\"\ny ::= \"b\" y \"a\" | \"è\"");
        assert_same_texts(&Oracle::new(&text), Some(start(&Grammar::gbnf(&text).unwrap())), "", 5);
    }
}

#[test]
fn a_small_programming_language() {
    let text = r##"
# Keywords are also names, and names may touch.
root ::= statement+
statement ::= ("if" space value ":" statement | name space? "=" value) ";" |
    "/*" .{0,5} "*/"   # may hold its own end
value ::= name | [0-9]{1,3} | "(" value (
    [-+] value
  )* ")" | "\"" ([^"\\\x00-\x1f] | "\\" ["\\\]n])* "\""
name ::= [a-z\u00e0-\u00ff\U0001F600]+
space ::= [ \t] space?
"##;
    assert_same_samples("statements", text, 15);
}

#[test]
fn a_grammar_too_intricate_to_analyse_is_still_exact() {
    // Telling which of the last 24 characters was an "a" takes 2^24 sets of states.
    let text = format!("root ::= x rest\nx ::= [ab]* \"a\" {}\nrest ::= \"b\" | \"(\" rest \")\"", "[ab] ".repeat(24));
    let grammar = Grammar::gbnf(&text).unwrap();
    for length in 24..28 {
        assert_eq!(matches(&grammar, &format!("ba{}", "b".repeat(length))), length == 25);
    }
}

#[test]
fn a_rule_that_calls_itself_last_runs_for_long() {
    let mut constraint = start(&Grammar::gbnf("root ::= [a-z] root | \".\"").unwrap());
    (0..30_000).for_each(|_| constraint.accept(b'a'.into()).unwrap());
    constraint.accept(b'.'.into()).unwrap();
    assert!(constraint.is_finished());
}

#[test]
#[ignore = "needs llama.cpp's source folder"]
fn the_grammars_of_llama_cpp() {
    let source = env::var_os("BRISQ_TEST_LLAMA_CPP").expect("BRISQ_TEST_LLAMA_CPP must name llama.cpp's source folder");
    let files = fs::read_dir(Path::new(&source).join("grammars")).unwrap().map(|entry| entry.unwrap().path());
    let files: Vec<_> = files.filter(|path| path.extension().is_some_and(|extension| extension == "gbnf")).collect();
    assert!(!files.is_empty());
    for path in files {
        assert_same_samples(&path.display().to_string(), &fs::read_to_string(&path).unwrap(), 5);
    }
}

//! A plain reader, recogniser and generator for well-formed GBNF. It shares nothing with the crate.

use std::collections::{BTreeSet, HashMap};
use std::iter::Peekable;
use std::str::Chars;

use crate::support::Random;

enum Expression {
    Class { ranges: Vec<(char, char)>, is_negated: bool },
    Rule(String),
    Choice(Vec<Vec<Expression>>),
    Repeat(Box<Expression>, usize, usize),
}

pub(crate) struct Oracle(HashMap<String, Expression>);

/// For a rule and a position in the text, the positions at which the rule can end.
type Spans<'a> = HashMap<(&'a str, usize), BTreeSet<usize>>;

impl Oracle {
    pub(crate) fn new(grammar: &str) -> Self {
        let (mut input, mut rules) = (grammar.chars().peekable(), HashMap::new());
        while skip(&mut input, true).is_some() {
            let name = word(&mut input);
            input.find(|&c| c == '=');
            rules.insert(name, choice(&mut input, false));
        }
        Self(rules)
    }

    /// Grows the spans until nothing changes, which copes with any recursion.
    pub(crate) fn matches(&self, text: &str) -> bool {
        let text: Vec<_> = text.chars().collect();
        let mut spans = Spans::from([(("root", 0), BTreeSet::new())]);
        loop {
            let before = spans.clone();
            for &(name, start) in before.keys() {
                let found = ends(&self.0[name], &BTreeSet::from([start]), &text, &mut spans);
                spans.insert((name, start), found);
            }
            if spans == before {
                return spans[&("root", 0)].contains(&text.len());
            }
        }
    }

    /// A random text of the language, unless it grows too long.
    pub(crate) fn generate(&self, random: &mut Random) -> Option<String> {
        let (mut text, mut pending) = (String::new(), vec![&self.0["root"]]);
        for _ in 0..600 {
            match pending.pop() {
                None => return Some(text),
                Some(Expression::Rule(name)) => pending.push(&self.0[name]),
                Some(Expression::Choice(all)) => pending.extend(all[random.below(all.len())].iter().rev()),
                Some(Expression::Repeat(item, min, max)) => {
                    pending.extend(std::iter::repeat_n(&**item, (min + random.below(3)).min(*max)));
                }
                Some(class @ Expression::Class { ranges, .. }) => {
                    let edges = ranges.iter().flat_map(|&(low, high)| [low, high]);
                    let fitting: Vec<_> = edges.chain("int/* ,é語😀".chars()).filter(|&c| has(class, c)).collect();
                    text.push(fitting[random.below(fitting.len())]);
                }
            }
        }
        None
    }
}

fn has(class: &Expression, c: char) -> bool {
    let Expression::Class { ranges, is_negated } = class else { return false };
    ranges.iter().any(|&(low, high)| low <= c && c <= high) != *is_negated
}

fn ends<'a>(of: &'a Expression, starts: &BTreeSet<usize>, text: &[char], spans: &mut Spans<'a>) -> BTreeSet<usize> {
    match of {
        Expression::Class { .. } => {
            starts.iter().filter(|&&at| text.get(at).is_some_and(|&c| has(of, c))).map(|at| at + 1).collect()
        }
        Expression::Rule(name) => starts.iter().flat_map(|&at| spans.entry((name, at)).or_default().clone()).collect(),
        Expression::Choice(all) => all
            .iter()
            .flat_map(|items| items.iter().fold(starts.clone(), |at, item| ends(item, &at, text, spans)))
            .collect(),
        Expression::Repeat(item, min, max) => {
            let mut latest = (0..*min).fold(starts.clone(), |at, _| ends(item, &at, text, spans));
            let mut all = latest.clone();
            for _ in *min..*max {
                latest = &ends(item, &latest, text, spans) - &all;
                if latest.is_empty() {
                    break;
                }
                all.extend(&latest);
            }
            all
        }
    }
}

type Input<'a> = Peekable<Chars<'a>>;

fn skip(input: &mut Input<'_>, across_lines: bool) -> Option<char> {
    while let Some(c) = input.next_if(|&c| c == ' ' || c == '#' || c == '\n' && across_lines) {
        while c == '#' && input.next_if(|&c| c != '\n').is_some() {}
    }
    input.peek().copied()
}

fn word(input: &mut Input<'_>) -> String {
    std::iter::from_fn(|| input.next_if(|&c| c.is_ascii_alphanumeric() || c == '-')).collect()
}

fn character(input: &mut Input<'_>) -> char {
    let first = input.next().unwrap();
    let digits = match if first == '\\' { input.next().unwrap() } else { return first } {
        'x' => 2,
        'u' => 4,
        'U' => 8,
        other => return "n\nr\rt\t".chars().skip_while(|&c| c != other).nth(1).unwrap_or(other),
    };
    char::from_u32(u32::from_str_radix(&input.take(digits).collect::<String>(), 16).unwrap()).unwrap()
}

fn choice(input: &mut Input<'_>, is_nested: bool) -> Expression {
    let mut all: Vec<Vec<Expression>> = vec![Vec::new()];
    skip(input, true);
    while let Some(c) = skip(input, is_nested) {
        let items = all.last_mut().unwrap();
        if c.is_ascii_alphanumeric() {
            items.push(Expression::Rule(word(input)));
            continue;
        }
        input.next();
        let mut repeat = |min, max| Expression::Repeat(Box::new(items.pop().unwrap()), min, max);
        let item = match c {
            ')' | '\n' => break,
            '|' => {
                skip(input, true);
                all.push(Vec::new());
                continue;
            }
            '(' => choice(input, true),
            '.' => Expression::Class { ranges: Vec::new(), is_negated: true },
            '"' => {
                let characters = std::iter::from_fn(|| input.next_if_eq(&'"').is_none().then(|| character(input)));
                Expression::Choice(vec![
                    characters.map(|c| Expression::Class { ranges: vec![(c, c)], is_negated: false }).collect(),
                ])
            }
            '[' => {
                let (is_negated, mut ranges) = (input.next_if_eq(&'^').is_some(), Vec::new());
                while input.next_if_eq(&']').is_none() {
                    let low = character(input);
                    let is_range = input.clone().nth(1) != Some(']') && input.next_if_eq(&'-').is_some();
                    ranges.push((low, if is_range { character(input) } else { low }));
                }
                Expression::Class { ranges, is_negated }
            }
            '*' => repeat(0, usize::MAX),
            '+' => repeat(1, usize::MAX),
            '?' => repeat(0, 1),
            '{' => {
                let counts: String = input.take_while(|&c| c != '}').collect();
                let (min, max) = counts.split_once(',').unwrap_or((&counts, &counts));
                repeat(min.parse().unwrap(), max.parse().unwrap_or(usize::MAX))
            }
            other => panic!("the oracle can't read {other:?}"),
        };
        items.push(item);
    }
    Expression::Choice(all)
}

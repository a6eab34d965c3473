use brisq_text::StopMatcher;
use proptest::prelude::*;

use crate::support::{cut, seeded};

#[test]
fn a_possible_start_is_held_back_until_it_is_ruled_out() {
    let mut matcher = StopMatcher::new(["END", ""]);
    assert_eq!(["an E", "N", "ough E"].map(|text| matcher.push(text)), ["an ", "", "ENough "]);
    assert_eq!((matcher.finish().as_str(), matcher.matched()), ("E", None));
}

#[test]
fn the_stream_ends_at_the_first_whole_stop_string_however_it_is_cut() {
    let lengths = prop::collection::vec(0..4usize, 0..12);
    proptest!(seeded(500), |(text in "[abé]{0,20}", stops in prop::collection::vec("[abé]{1,4}", 0..3), lengths in lengths)| {
        let mut prefixes = (0..=text.len()).filter_map(|end| text.get(..end));
        let expected = prefixes.find_map(|prefix| stops.iter().filter_map(|stop| prefix.strip_suffix(stop)).min());

        let mut matcher = StopMatcher::new(&stops);
        let passed: String = cut(&text, &lengths).into_iter().map(|piece| matcher.push(piece)).collect();
        prop_assert_eq!(passed + &matcher.finish(), expected.unwrap_or(&text));
        prop_assert_eq!(matcher.matched().is_some(), expected.is_some());
    });
}

//! llama-bench's lists and ranges of values, and their combinations.

use std::str::FromStr;

use crate::args::values::count;

/// More values than anyone would wait for.
const MAX_VALUES: usize = 1000;

/// Numbers of at least `LEAST`, from a list of `N`, `FIRST-LAST`, `FIRST-LAST+STEP` and `FIRST-LAST*FACTOR`.
#[derive(Clone, Debug)]
pub(super) struct Counts<const LEAST: usize>(Vec<usize>);

impl<const LEAST: usize> Counts<LEAST> {
    /// The numbers of a flag that may be repeated.
    pub(super) fn all(lists: &[Self]) -> impl Iterator<Item = usize> {
        lists.iter().flat_map(|list| list.0.iter().copied())
    }
}

impl<const LEAST: usize> FromStr for Counts<LEAST> {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let counts = text.split(',').map(range).collect::<Result<Vec<_>, _>>()?.concat();
        if counts.iter().any(|&count| count < LEAST) {
            Err(format!("each must be {LEAST} or more"))
        } else {
            Ok(Self(counts))
        }
    }
}

fn range(text: &str) -> Result<Vec<usize>, String> {
    let Some((first, rest)) = text.split_once('-').filter(|(first, _)| !first.is_empty()) else {
        return Ok(vec![count(text)?]);
    };
    let (last, step) = rest.split_once(['+', '*']).unwrap_or((rest, "1"));
    let first = count(first)?;
    let last = count(last)?;
    let step = count(step)?;
    let next = |value: &usize| if rest.contains('*') { value.checked_mul(step) } else { value.checked_add(step) };
    let values: Vec<usize> =
        std::iter::successors(Some(first), next).take_while(|&value| value <= last).take(MAX_VALUES + 1).collect();
    if !(1..=MAX_VALUES).contains(&values.len()) || next(&first) <= Some(first) {
        return Err(format!("{text} must rise to its end in at most {MAX_VALUES} steps"));
    }
    Ok(values)
}

/// Replaces each setup by one for each value, if there are any.
pub(super) fn vary<S: Clone, V: Copy>(
    setups: &mut Vec<S>,
    values: impl IntoIterator<Item = V>,
    set: impl Fn(&mut S, V),
) {
    let values: Vec<V> = values.into_iter().collect();
    let with = |setup: &S, value| {
        let mut setup = setup.clone();
        set(&mut setup, value);
        setup
    };
    if !values.is_empty() {
        *setups = setups.iter().flat_map(|setup| values.iter().map(|&value| with(setup, value))).collect();
    }
}

#[cfg(test)]
mod tests {
    use super::Counts;

    #[test]
    fn lists_and_ranges_expand() {
        let counts: Counts<0> = "7, 0,2-4,0-10+4,1-9*3,5-5".parse().unwrap();
        assert_eq!(counts.0, [7, 0, 2, 3, 4, 0, 4, 8, 1, 3, 9, 5]);
    }

    #[test]
    fn endless_and_empty_ranges_are_refused() {
        for text in
            ["", "1,,2", "-1", "0", "4-2", "1-8+0", "1-8*1", "1-8*0", "1-99999", "1-", "1-2-3", "x", "9999999999"]
        {
            assert!(text.parse::<Counts<1>>().is_err(), "{text}");
        }
        assert!("0-8*2".parse::<Counts<0>>().is_err());
    }
}

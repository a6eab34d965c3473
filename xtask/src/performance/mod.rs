//! The tables and the chart of docs/performance.md, measured on models that have published shapes and random weights.

mod ceilings;
mod loops;
mod measure;
mod options;
mod programs;
mod sections;
mod work;

use anyhow::{Result, bail};

use self::options::{Options, USAGE};
use self::programs::{Peer, Programs};
use self::sections::Section;
use crate::page::GeneratedPart;

const PAGE: &str = "docs/performance.md";

pub(crate) fn run(arguments: &[&str]) -> Result<()> {
    if matches!(arguments, [] | ["--help" | "-h"]) {
        println!("{USAGE}");
        return Ok(());
    }
    let options = Options::parse(arguments)?;
    let mut parts = Vec::new();
    for &section in &options.sections {
        if section != Section::Depth && !options.peers.iter().any(|(peer, _)| *peer == Peer::LlamaCpp) {
            bail!("the section {} compares with llama.cpp; give its program with --llama-bench", section.name());
        }
        parts.push((section, GeneratedPart::find(PAGE, &format!("performance {}", section.name()))?));
    }
    let programs = Programs::new(&options)?;
    for (section, part) in parts {
        let plan = section.plan(&programs);
        let results = measure::all(&plan, &programs, &options)?;
        part.write(&section.text(&plan, &results, &options))?;
        if section == Section::Headline {
            part.write_chart(&sections::chart(&plan, &results)?)?;
        }
    }
    Ok(())
}

/// The middle value, or the mean of the two in the middle.
fn median(values: impl IntoIterator<Item = f64>) -> Option<f64> {
    let mut values: Vec<f64> = values.into_iter().collect();
    values.sort_by(f64::total_cmp);
    let last = values.len().checked_sub(1)?;
    Some(values[last / 2].midpoint(values[last.div_ceil(2)]))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_page_has_a_place_for_every_section() {
        for section in Section::ALL {
            GeneratedPart::find(PAGE, &format!("performance {}", section.name())).unwrap();
        }
    }

    #[test]
    fn a_median_ignores_outliers() {
        assert_eq!(median([9.0, 1.0, 2.0]), Some(2.0));
        assert_eq!(median([9.0, 1.0, 4.0, 2.0]), Some(3.0));
        assert_eq!(median([]), None);
    }
}

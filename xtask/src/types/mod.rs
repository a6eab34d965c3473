//! The table and the chart of docs/quantization.md, measured on a folder of one model's files.

mod measure;

use std::path::{Path, absolute};

use anyhow::Result;

use self::measure::Row;
use crate::bench;
use crate::chart::{self, Panel, Series};
use crate::page::{self, GeneratedPart};

/// A ruined model's divergence would leave the others no bar to see.
const LARGEST_DIVERGENCE: f64 = 1.5;

const HEADINGS: [&str; 7] =
    ["File", "Size", "Perplexity", "KL divergence", "Same top token", "Prompt, tokens/s", "Generation, tokens/s"];

pub(crate) fn run(folder: &str, text: &str, chunks: &str) -> Result<()> {
    let part = GeneratedPart::find("docs/quantization.md", "types")?;
    let rows = measure::all(&bench::brisq()?, &absolute(Path::new(folder))?, &absolute(Path::new(text))?, chunks)?;
    part.write(&page::table(&HEADINGS, &rows.iter().map(cells).collect::<Vec<_>>()))?;
    part.write_chart(&draw(&rows)?)
}

fn cells(row: &Row) -> Vec<String> {
    let Row { name, megabytes, perplexity, divergence, agreement, prompt, generation } = row;
    vec![
        name.clone(),
        format!("{megabytes:.0} MB"),
        if *perplexity < 1e4 { format!("{perplexity:.2}") } else { format!("{perplexity:.0e}") },
        format!("{divergence:.3}"),
        format!("{agreement:.0}%"),
        format!("{prompt:.0}"),
        format!("{generation:.1}"),
    ]
}

fn draw(rows: &[Row]) -> Result<String> {
    let panel = |title, decimals, colour, value: fn(&Row) -> f64| {
        let values = rows.iter().map(|row| Some(value(row))).collect();
        Panel { title, decimals, limit: f64::MAX, bars: vec![Series { name: title, colour, values }], marks: None }
    };
    let divergence = panel("KL divergence (less is better)", 3, "#c8553d", |row| row.divergence);
    let panels = [
        panel("Size, MB", 0, "#6b7f99", |row| row.megabytes),
        Panel { limit: LARGEST_DIVERGENCE, ..divergence },
        panel("Generation, tokens/s", 1, "#2a7f62", |row| row.generation),
    ];
    let names: Vec<String> = rows.iter().map(|row| row.name.clone()).collect();
    Ok(chart::draw(&names, &panels)?)
}

//! Three bars for each file: its size, its divergence and its speed.

use std::fmt::{Error, Write};

use super::measure::Row;

const NAMES_WIDTH: f64 = 190.0;
const PANEL_WIDTH: f64 = 210.0;
const LONGEST_BAR: f64 = 150.0;
const ROW_HEIGHT: f64 = 24.0;
const TOP: f64 = 40.0;

/// A ruined model's divergence would leave the others no bar to see.
const LARGEST_DIVERGENCE: f64 = 1.5;

struct Panel {
    title: &'static str,
    value: fn(&Row) -> f64,
    decimals: usize,
    limit: f64,
    colour: &'static str,
}

const PANELS: [Panel; 3] = [
    Panel { title: "Size, MB", value: |row| row.megabytes, decimals: 0, limit: f64::MAX, colour: "#6b7f99" },
    Panel {
        title: "KL divergence (less is better)",
        value: |row| row.divergence,
        decimals: 3,
        limit: LARGEST_DIVERGENCE,
        colour: "#c8553d",
    },
    Panel {
        title: "Generation, tokens/s",
        value: |row| row.generation,
        decimals: 1,
        limit: f64::MAX,
        colour: "#2a7f62",
    },
];

pub(super) fn draw(rows: &[Row]) -> Result<String, Error> {
    let (width, height) = (NAMES_WIDTH + 3.0 * PANEL_WIDTH, TOP + ROW_HEIGHT * rows.len() as f64);
    let mut svg = String::new();
    writeln!(
        svg,
        r#"<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {width} {height}" font-family="sans-serif" font-size="12">"#
    )?;
    writeln!(svg, r#"<rect width="{width}" height="{height}" fill="white"/>"#)?;
    let lines = || rows.iter().zip(0..).map(|(row, line)| (row, TOP + ROW_HEIGHT * f64::from(line)));
    for (row, y) in lines() {
        let name = row.name.replace('&', "&amp;").replace('<', "&lt;");
        writeln!(svg, r#"<text x="{}" y="{}" text-anchor="end">{name}</text>"#, NAMES_WIDTH - 10.0, y + 8.0)?;
    }
    for (&Panel { title, value, decimals, limit, colour }, place) in PANELS.iter().zip(0..) {
        let x = NAMES_WIDTH + PANEL_WIDTH * f64::from(place);
        let largest = rows.iter().map(value).fold(f64::MIN_POSITIVE, f64::max).min(limit);
        writeln!(svg, r#"<text x="{x}" y="20" font-weight="bold">{title}</text>"#)?;
        for (row, y) in lines() {
            let (value, length) = (value(row), LONGEST_BAR * (value(row) / largest).min(1.0));
            let cut = if value > limit { "» " } else { "" };
            writeln!(svg, r#"<rect x="{x}" y="{}" width="{length:.1}" height="16" fill="{colour}"/>"#, y - 4.0)?;
            writeln!(svg, r#"<text x="{:.1}" y="{}">{cut}{value:.decimals$}</text>"#, x + length + 4.0, y + 8.0)?;
        }
    }
    writeln!(svg, "</svg>")?;
    Ok(svg)
}

//! Bar charts for the manual: named rows, and panels side by side that each have one or more bars for every row.

use std::fmt::{Error, Write};

const NAMES_WIDTH: f64 = 190.0;
const PANELS_WIDTH: f64 = 630.0;
/// The room after a panel's longest bar, for its figure.
const FIGURE_WIDTH: f64 = 60.0;
const BAR_HEIGHT: f64 = 16.0;
const ROW_GAP: f64 = 8.0;
const TOP: f64 = 40.0;
const LEGEND_HEIGHT: f64 = 24.0;
const LEGEND_ENTRY_WIDTH: f64 = 120.0;

pub(crate) struct Panel {
    pub(crate) title: &'static str,
    pub(crate) decimals: usize,
    /// A bar for a greater value is cut off.
    pub(crate) limit: f64,
    pub(crate) bars: Vec<Series>,
    /// Drawn as a line across each row's bars.
    pub(crate) marks: Option<Series>,
}

pub(crate) struct Series {
    /// For the legend, which a chart has if a row has several bars.
    pub(crate) name: &'static str,
    pub(crate) colour: &'static str,
    /// One for each row.
    pub(crate) values: Vec<Option<f64>>,
}

impl Panel {
    fn series(&self) -> impl Iterator<Item = &Series> {
        self.bars.iter().chain(&self.marks)
    }
}

/// The chart as SVG. Its legend is that of the first panel.
pub(crate) fn draw(names: &[String], panels: &[Panel]) -> Result<String, Error> {
    let bars_in_a_row = panels.iter().map(|panel| panel.bars.len()).max().unwrap_or(1);
    let row_height = BAR_HEIGHT * bars_in_a_row as f64 + ROW_GAP;
    let legend = panels.first().filter(|_| bars_in_a_row > 1);
    let bottom = TOP + row_height * names.len() as f64;
    let width = NAMES_WIDTH + PANELS_WIDTH;
    let height = bottom + if legend.is_some() { LEGEND_HEIGHT } else { 0.0 };

    let mut svg = String::new();
    writeln!(
        svg,
        r#"<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {width} {height}" font-family="sans-serif" font-size="12">"#
    )?;
    writeln!(svg, r#"<rect width="{width}" height="{height}" fill="white"/>"#)?;
    for (row, name) in names.iter().enumerate() {
        let name = name.replace('&', "&amp;").replace('<', "&lt;");
        let y = TOP + row_height * (row as f64 + 0.5) - 4.0;
        writeln!(svg, r#"<text x="{}" y="{y}" text-anchor="end">{name}</text>"#, NAMES_WIDTH - 10.0)?;
    }
    let panel_width = PANELS_WIDTH / panels.len() as f64;
    for (place, panel) in panels.iter().enumerate() {
        draw_panel(&mut svg, panel, NAMES_WIDTH + panel_width * place as f64, panel_width, row_height)?;
    }
    for (place, Series { name, colour, .. }) in legend.into_iter().flat_map(Panel::series).enumerate() {
        let x = NAMES_WIDTH + LEGEND_ENTRY_WIDTH * place as f64;
        writeln!(svg, r#"<rect x="{x}" y="{}" width="12" height="12" fill="{colour}"/>"#, bottom + 2.0)?;
        writeln!(svg, r#"<text x="{}" y="{}">{name}</text>"#, x + 16.0, bottom + 12.0)?;
    }
    writeln!(svg, "</svg>")?;
    Ok(svg)
}

fn draw_panel(svg: &mut String, panel: &Panel, x: f64, width: f64, row_height: f64) -> Result<(), Error> {
    let &Panel { title, decimals, limit, .. } = panel;
    let values = panel.series().flat_map(|series| series.values.iter().flatten().copied());
    let largest = values.fold(f64::MIN_POSITIVE, f64::max).min(limit);
    let length = |value: f64| (width - FIGURE_WIDTH) * (value / largest).min(1.0);
    let top_of = |row: usize| TOP - ROW_GAP / 2.0 + row_height * row as f64;

    writeln!(svg, r#"<text x="{x}" y="20" font-weight="bold">{title}</text>"#)?;
    // The marks come first, so that they cover no figure.
    if let Some(Series { colour, values, .. }) = &panel.marks {
        for (row, value) in values.iter().enumerate() {
            let Some(value) = *value else { continue };
            let left = x + length(value);
            let y = top_of(row) - 2.0;
            writeln!(svg, r#"<rect x="{left:.1}" y="{y}" width="2" height="{}" fill="{colour}"/>"#, row_height - 4.0)?;
        }
    }
    for (place, Series { colour, values, .. }) in panel.bars.iter().enumerate() {
        for (row, value) in values.iter().enumerate() {
            let Some(value) = *value else { continue };
            let y = top_of(row) + BAR_HEIGHT * place as f64;
            let length = length(value);
            let cut = if value > limit { "» " } else { "" };
            writeln!(svg, r#"<rect x="{x}" y="{y}" width="{length:.1}" height="{BAR_HEIGHT}" fill="{colour}"/>"#)?;
            writeln!(svg, r#"<text x="{:.1}" y="{}">{cut}{value:.decimals$}</text>"#, x + length + 4.0, y + 12.0)?;
        }
    }
    Ok(())
}

//! The results, under llama-bench's field names.

use std::collections::HashMap;
use std::path::Path;

use anyhow::Result;
use brisq::{KvType, LoadOptions, Model};
use brisq_formats::{Source, Tensor};
use indicatif::BinaryBytes;
use serde_json::{Map, Value as Json, json};

use super::method::{Measurement, Test};
use crate::args::LoadMode;
use crate::commands::inspect::total;
use crate::console;

type Row = Map<String, Json>;

#[derive(Clone, Copy, clap::ValueEnum)]
pub(super) enum Format {
    Md,
    Json,
    Jsonl,
    Csv,
}

/// The fields that all tests of one loaded model share.
pub(super) struct Subject(Json);

impl Subject {
    pub(super) fn new(path: &Path, model: &Model, options: &LoadOptions) -> Result<Self> {
        let source = brisq_models::open_with_pre_tokenizer(path, options.pre_tokenizer.as_deref())?;
        let type_name = |dtype: KvType| format!("{dtype:?}").to_lowercase();
        Ok(Self(json!({
            "model_filename": path.to_string_lossy(),
            "model_type": model_type(&source),
            "model_size": total(&source, Tensor::byte_len),
            "model_n_params": total(&source, Tensor::value_count),
            "backends": model.device().backend,
            "device_info": model.device().name,
            "n_threads": options.threads,
            "n_ubatch": model.batch(),
            "type_k": type_name(options.key_type),
            "type_v": type_name(options.value_type),
            "n_parallel": options.sequences,
            "load_mode": LoadMode::name(options),
        })))
    }
}

/// The architecture, and the type that holds the most weights.
fn model_type(source: &Source) -> String {
    let mut weights: HashMap<_, u64> = HashMap::new();
    source
        .tensors()
        .for_each(|(_, tensor)| *weights.entry(tensor.dtype().name()).or_default() += tensor.value_count() as u64);
    let dtype = weights.into_iter().max_by_key(|&(name, count)| (count, name)).map_or("", |(name, _)| name);
    format!("{} {dtype}", source.metadata.require::<&str>("general.architecture").unwrap_or_default())
}

pub(super) struct Report {
    format: Format,
    /// The settings that get a column in the table, because they were given.
    settings: Vec<&'static str>,
    rows: Vec<Row>,
}

impl Report {
    pub(super) fn new(format: Format, setups: &[LoadOptions]) -> Self {
        let any = |given: fn(&LoadOptions) -> bool| setups.iter().any(given);
        let settings = [
            ("n_threads", any(|options| options.threads.is_some())),
            ("n_ubatch", any(|options| options.batch.is_some())),
            ("type_k", any(|options| options.key_type != KvType::default())),
            ("type_v", any(|options| options.value_type != KvType::default())),
            ("n_parallel", any(|options| options.sequences > 1)),
            ("load_mode", any(|options| options.mlock || !options.mmap)),
        ];
        let settings = settings.into_iter().filter_map(|(name, given)| given.then_some(name)).collect();
        Self { format, settings, rows: Vec::new() }
    }

    /// Prints the row at once, if the format allows that.
    pub(super) fn add(&mut self, subject: &Subject, test: &Test, measured: &Measurement) -> Result<()> {
        let nanoseconds: Vec<f64> = measured.times.iter().map(|time| time.as_nanos().max(1) as f64).collect();
        let rates: Vec<f64> = nanoseconds.iter().map(|time| 1e9 * measured.tokens as f64 / time).collect();
        let (avg_ns, stddev_ns) = mean_and_deviation(&nanoseconds);
        let (avg_ts, stddev_ts) = mean_and_deviation(&rates);
        let joules_per_token = measured.joules.map(|joules| joules / (measured.tokens * rates.len()) as f64);
        let results = json!({
            "n_prompt": test.prompt,
            "n_gen": test.generated,
            "n_depth": test.depth,
            "avg_ns": avg_ns as u64,
            "stddev_ns": stddev_ns as u64,
            "avg_ts": avg_ts,
            "stddev_ts": stddev_ts,
            "peak_memory": measured.peak_memory,
            "joules_per_token": joules_per_token,
            "samples_ns": Json::from_iter(nanoseconds.iter().map(|&time| time as u64)),
            "samples_ts": rates,
        });
        let row: Row = [&subject.0, &results].into_iter().filter_map(Json::as_object).flat_map(Map::clone).collect();
        let is_first = self.rows.is_empty();
        match self.format {
            Format::Md => console::print(&markdown(&self.cells(&row, test), is_first))?,
            Format::Csv => console::print(&csv(&row, is_first))?,
            Format::Jsonl => console::print_line(Json::from(row.clone()))?,
            Format::Json => {}
        }
        self.rows.push(row);
        Ok(())
    }

    pub(super) fn finish(self) -> Result<()> {
        match self.format {
            Format::Json => console::print_line(format_args!("{:#}", Json::from(self.rows))),
            _ => Ok(()),
        }
    }

    fn cells(&self, row: &Row, test: &Test) -> Vec<Cell> {
        let number = |field: &str| row[field].as_f64().unwrap_or_default();
        let size = |field: &str| BinaryBytes(number(field) as u64).to_string();
        let mut cells = vec![
            ("model", 16, plain(&row["model_type"])),
            ("size", 11, size("model_size")),
            ("params", 8, parameters(number("model_n_params"))),
            ("backend", 7, plain(&row["backends"])),
        ];
        cells.extend(self.settings.iter().map(|&name| (name, name.len(), plain(&row[name]))));
        cells.push(("test", 15, test.to_string()));
        cells.push(("t/s", 18, format!("{:.2} ± {:.2}", number("avg_ts"), number("stddev_ts"))));
        let first = self.rows.first().unwrap_or(row);
        let meters = [
            ("peak_memory", ("peak memory", 11, size("peak_memory"))),
            ("joules_per_token", ("J/token", 8, format!("{:.4}", number("joules_per_token")))),
        ];
        cells.extend(meters.into_iter().filter(|(field, _)| !first[*field].is_null()).map(|(_, cell)| cell));
        cells
    }
}

/// A heading, a width and a text.
type Cell = (&'static str, usize, String);

fn parameters(count: f64) -> String {
    if count < 1e9 { format!("{:.2} M", count / 1e6) } else { format!("{:.2} B", count / 1e9) }
}

fn markdown(cells: &[Cell], with_header: bool) -> String {
    let line = |text: &dyn Fn(&Cell) -> String| {
        cells.iter().map(|cell| format!("| {:>1$} ", text(cell), cell.1)).collect::<String>() + "|\n"
    };
    let header = line(&|cell| cell.0.into()) + &line(&|cell| "-".repeat(cell.1 - 1) + ":");
    format!("{}{}", if with_header { &header } else { "" }, line(&|cell| cell.2.clone()))
}

fn csv(row: &Row, with_header: bool) -> String {
    let (names, values): (Vec<&str>, Vec<String>) = row
        .iter()
        .filter(|(_, value)| !value.is_array())
        .map(|(name, value)| (name.as_str(), format!("\"{}\"", plain(value).replace('"', "\"\""))))
        .unzip();
    format!("{}{}\n", if with_header { names.join(",") + "\n" } else { String::new() }, values.join(","))
}

fn plain(value: &Json) -> String {
    match value {
        Json::Null => String::new(),
        Json::String(text) => text.clone(),
        _ => value.to_string(),
    }
}

fn mean_and_deviation(samples: &[f64]) -> (f64, f64) {
    let count = samples.len() as f64;
    let mean = samples.iter().sum::<f64>() / count;
    let squares: f64 = samples.iter().map(|sample| (sample - mean).powi(2)).sum();
    (mean, (squares / (count - 1.0).max(1.0)).sqrt())
}

#[cfg(test)]
mod tests {
    use super::mean_and_deviation;

    #[test]
    fn the_deviation_is_that_of_a_sample() {
        assert_eq!(mean_and_deviation(&[1.0, 3.0, 5.0]), (3.0, 2.0));
        assert_eq!(mean_and_deviation(&[7.0]), (7.0, 0.0));
    }
}

//! The lines on standard error, with the time, the level and the colours that llama.cpp's flags ask for.

use std::sync::LazyLock;
use std::time::{Duration, Instant};

use log::{Level, LevelFilter};

use crate::console::{self, RESET};

static STARTED: LazyLock<Instant> = LazyLock::new(Instant::now);

pub(crate) fn start(level: LevelFilter) {
    LazyLock::force(&STARTED);
    if log::set_logger(&Logger).is_ok() {
        log::set_max_level(level);
    }
}

/// Writes a line whatever the level of logging is.
pub(crate) fn write_line(level: Level, text: &str) {
    let style = console::style();
    let mut line = String::new();
    if style.log_timestamps {
        line += &timestamp(STARTED.elapsed());
        line += " ";
    }
    if style.log_prefix {
        line += &level.as_str()[..1];
        line += " ";
    }
    line += &console::harmless(text);
    match color(level).filter(|_| style.log_colors) {
        Some(color) => console::write_error_stream(&format!("{color}{line}{RESET}\n")),
        None => console::write_error_stream(&format!("{line}\n")),
    }
}

/// Minutes, seconds, milliseconds and microseconds, as llama.cpp writes them.
fn timestamp(elapsed: Duration) -> String {
    let seconds = elapsed.as_secs();
    let microseconds = elapsed.subsec_micros();
    format!("{}.{:02}.{:03}.{:03}", seconds / 60, seconds % 60, microseconds / 1000, microseconds % 1000)
}

fn color(level: Level) -> Option<&'static str> {
    match level {
        Level::Error => Some("\x1b[31m"),
        Level::Warn => Some("\x1b[35m"),
        Level::Info => None,
        Level::Debug | Level::Trace => Some("\x1b[33m"),
    }
}

struct Logger;

impl log::Log for Logger {
    /// Other crates' logs are left out: an HTTP client's could hold the access token.
    fn enabled(&self, metadata: &log::Metadata<'_>) -> bool {
        ["brisq", "tensor_ir"].iter().any(|ours| metadata.target().starts_with(ours))
    }

    fn log(&self, record: &log::Record<'_>) {
        if self.enabled(record.metadata()) {
            let lead = if record.level() <= Level::Warn { "note: " } else { "" };
            write_line(record.level(), &format!("{lead}{}", record.args()));
        }
    }

    fn flush(&self) {}
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_timestamp_counts_minutes_beyond_the_hour() {
        assert_eq!(timestamp(Duration::from_micros(3_723_004_056)), "62.03.004.056");
    }
}

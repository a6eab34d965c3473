//! Downloads the newest revision of a model and prints its path: `cargo run --example pull OWNER/REPO[:QUANT]`.

use std::ops::ControlFlow;
use std::process::ExitCode;

use brisq_hub::{Hub, Progress};

fn main() -> ExitCode {
    let show = |progress: &Progress<'_>| {
        eprint!("\r{} of {} MB ", progress.done / 1_000_000, progress.total / 1_000_000);
        ControlFlow::Continue(())
    };
    let name = std::env::args().nth(1).unwrap_or_default();
    match name.parse().and_then(|model| Hub::from_env().update(&model, show)) {
        Ok(path) => println!("{}", path.display()),
        Err(error) => {
            eprintln!("{error}");
            return ExitCode::FAILURE;
        }
    }
    ExitCode::SUCCESS
}

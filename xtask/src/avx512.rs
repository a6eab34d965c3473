//! `cargo xtask avx512`: runs the conformance suite, under an emulator, on the x86-64 levels that this processor lacks.

use std::thread;

use anyhow::{Result, ensure};

use crate::bochs;
use crate::shell::{Run, cargo, command};
use crate::workspace::Workspace;

const LEVELS: [&str; 2] = ["avx512", "avx-vnni"];

/// Runs the cases whose names contain `filter`.
pub(crate) fn run(filter: &str) -> Result<()> {
    ensure!(cfg!(all(target_os = "linux", target_arch = "x86_64")), "the emulator needs Debian on x86-64");
    // `cargo rustc` changes only the last link, so the kernels are those of an ordinary release build.
    cargo("rustc --release --package brisq-cpu --example check_level -- -C target-feature=+crt-static").run()?;
    let program = &Workspace::read()?.target_folder.join("release/examples/check_level");

    let listing = command(program).read()?;
    let (native, emulated): (Vec<_>, Vec<_>) =
        LEVELS.into_iter().partition(|level| listing.lines().any(|line| line == *level));
    for level in native {
        println!("{level}: skipped, as this processor has it and `cargo test` covers it");
    }
    if emulated.is_empty() {
        return Ok(());
    }

    let tools = &bochs::fetch()?;
    println!("emulating {}, which takes minutes", emulated.join(" and "));
    let outcomes: Vec<Result<String>> = thread::scope(|scope| {
        let start = |level| scope.spawn(move || bochs::run(tools, program, &[level, filter]));
        let runs: Vec<_> = emulated.into_iter().map(start).collect();
        runs.into_iter().map(|run| run.join().expect("a run doesn't panic")).collect()
    });
    for outcome in &outcomes {
        match outcome {
            Ok(report) => print!("{report}"),
            Err(error) => eprintln!("{error:#}"),
        }
    }
    ensure!(outcomes.iter().all(Result::is_ok), "a level failed under the emulator");
    Ok(())
}

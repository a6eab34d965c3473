//! `cargo xtask avx512`: runs the conformance suite, under an emulator, on the x86-64 levels that this processor lacks.

use std::thread;

use anyhow::{Result, ensure};

use crate::bochs;
use crate::shell::{Run, cargo, command};
use crate::workspace::Workspace;

/// Each level, with the cases in which it differs from the next.
const LEVELS: [(&str, &str); 3] = [("avx512-vbmi", "Q1_0"), ("avx512", ""), ("avx-vnni", "")];

/// Runs the cases whose names contain `filter`.
pub(crate) fn run(filter: &str) -> Result<()> {
    ensure!(cfg!(all(target_os = "linux", target_arch = "x86_64")), "the emulator needs Debian on x86-64");
    // `cargo rustc` changes only the last link, so the kernels are those of an ordinary release build.
    cargo("rustc --release --package brisq-cpu --example check_level -- -C target-feature=+crt-static").run()?;
    let program = &Workspace::read()?.target_folder.join("release/examples/check_level");

    let listing = command(program).read()?;
    let (native, emulated): (Vec<_>, Vec<_>) =
        LEVELS.into_iter().partition(|(level, _)| listing.lines().any(|line| line == *level));
    for (level, _) in native {
        println!("{level}: skipped, as this processor has it and `cargo test` covers it");
    }
    if emulated.is_empty() {
        return Ok(());
    }

    let tools = &bochs::fetch()?;
    let names: Vec<_> = emulated.iter().map(|&(level, _)| level).collect();
    println!("emulating {}, which takes minutes", names.join(", "));
    let outcomes: Vec<Result<String>> = thread::scope(|scope| {
        let start = |(level, own_cases)| {
            let filter = if filter.is_empty() { own_cases } else { filter };
            scope.spawn(move || bochs::run(tools, program, &[level, filter]))
        };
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

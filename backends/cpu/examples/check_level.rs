//! Holds one instruction-set level to the interpreter, in a program that is easy to carry to another machine.
//!
//! `check_level LEVEL [FILTER,...]` runs the cases whose names contain a filter. With no level, it lists this
//! processor's.

use std::process::ExitCode;

use brisq_conformance::{check, check_invariance};
use tensor_ir::Result;

fn main() -> Result<ExitCode> {
    let mut arguments = std::env::args().skip(1);
    let Some(level) = arguments.next() else {
        println!("{}", brisq_cpu::levels().join("\n"));
        return Ok(ExitCode::SUCCESS);
    };
    let filters = arguments.next().unwrap_or_default();
    let plugin = brisq_cpu::plugin();
    // The timing that would choose a prompt kernel may pass it over.
    let open = |repack| {
        plugin.open(0, &[("level", &level), ("threads", "1"), ("repack", repack), ("prompt_kernel", "tables")])
    };
    let packed = open("true")?;
    let mapped = open("false")?;

    let mut has_passed = true;
    for filter in filters.split(',') {
        let accuracy = check(&packed, filter);
        println!("{level}, against the interpreter: {accuracy}");
        let invariance = check_invariance(&packed, &mapped, filter);
        println!("{level}, across batches: {invariance}");
        has_passed &= accuracy.passed_in_full() && invariance.passed_in_full();
    }
    Ok(if has_passed { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}

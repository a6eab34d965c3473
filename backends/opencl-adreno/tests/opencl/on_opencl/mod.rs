//! The tests that need a driver.

mod faults;
mod oclgrind;
mod suite;

use std::process::Command;

use tensor_ir::Device;

/// A command that runs this test again in a process of its own, since a process reads its variables and chooses its
/// drivers once. Nothing in that process.
fn in_child(test: &str) -> Option<Command> {
    const IS_CHILD: &str = "BRISQ_TEST_IS_CHILD";
    if std::env::var_os(IS_CHILD).is_some() {
        return None;
    }
    let mut child = Command::new(std::env::current_exe().unwrap());
    child.args(["--include-ignored", "--nocapture", "--exact", &format!("on_opencl::{test}")]).env(IS_CHILD, "1");
    Some(child)
}

/// Runs such a command, and gives what it wrote to standard error.
fn succeed(child: &mut Command) -> String {
    let output = child.output().unwrap();
    let printed = String::from_utf8_lossy(&output.stdout);
    let logged = String::from_utf8_lossy(&output.stderr).into_owned();
    assert!(output.status.success() && printed.contains("1 passed"), "{}: {printed}\n{logged}", output.status);
    logged
}

/// Runs the conformance cases whose names contain one of the filters.
fn conform(options: &[(&str, &str)], filters: &[&str]) {
    let device = open(options);
    let reports = filters.iter().map(|filter| (filter, brisq_conformance::check(&device, filter)));
    let faults = reports.filter(|(_, report)| !report.passed_in_full());
    let faults: Vec<String> = faults.map(|(filter, report)| format!("{filter:?}: {report}")).collect();
    assert!(faults.is_empty(), "{device} with {options:?}:\n{}", faults.join("\n"));
}

fn open(options: &[(&str, &str)]) -> Device {
    brisq_opencl::plugin().open(0, options).unwrap()
}

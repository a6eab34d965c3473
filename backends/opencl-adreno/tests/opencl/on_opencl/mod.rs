//! The tests that need a driver.

mod oclgrind;
mod suite;

use tensor_ir::Device;

/// Says that a test is left out, unless that is forbidden.
fn skip(reason: impl std::fmt::Display) {
    assert!(std::env::var("BRISQ_TEST_STRICT").as_deref() != Ok("1"), "{reason}");
    eprintln!("skipped: {reason}");
}

/// Runs the conformance cases whose names contain one of the filters.
fn conform(options: &[(&str, &str)], filters: &[&str]) {
    let Some(device) = open(options) else { return };
    let reports = filters.iter().map(|filter| (filter, brisq_conformance::check(&device, filter)));
    let faults = reports.filter(|(_, report)| !report.passed_in_full());
    let faults: Vec<String> = faults.map(|(filter, report)| format!("{filter:?}: {report}")).collect();
    assert!(faults.is_empty(), "{device} with {options:?}:\n{}", faults.join("\n"));
}

fn open(options: &[(&str, &str)]) -> Option<Device> {
    let plugin = brisq_opencl::plugin();
    plugin.devices().map_err(skip).ok()?;
    Some(plugin.open(0, options).unwrap())
}

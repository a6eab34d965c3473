//! The tests that need a driver.

mod oclgrind;
mod suite;

use tensor_ir::Device;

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

//! The first Vulkan device is held to the interpreter. `cargo xtask vulkan` runs these tests on lavapipe.

use std::sync::Mutex;

use tensor_ir::Device;

/// What the validation layer, or wgpu, has complained of.
static COMPLAINTS: Mutex<Vec<String>> = Mutex::new(Vec::new());

struct Listener;

impl log::Log for Listener {
    fn enabled(&self, _: &log::Metadata<'_>) -> bool {
        true
    }

    fn log(&self, record: &log::Record<'_>) {
        let text = record.args().to_string();
        if record.level() == log::Level::Error || (record.level() == log::Level::Warn && text.contains("VALIDATION")) {
            COMPLAINTS.lock().unwrap().push(text);
        }
    }

    fn flush(&self) {}
}

fn open(options: &[(&str, &str)]) -> Option<Device> {
    if log::set_logger(&Listener).is_ok() {
        log::set_max_level(log::LevelFilter::Warn);
    }
    if let Err(reason) = brisq_vulkan::plugin().devices() {
        assert!(std::env::var_os("BRISQ_TEST_STRICT").is_none(), "{reason}");
        eprintln!("skipped: {reason}");
        return None;
    }
    Some(brisq_vulkan::plugin().open(0, options).unwrap())
}

/// Runs the cases whose names contain any of `filters`.
fn passes(options: &[(&str, &str)], filters: &[&str]) {
    let Some(device) = open(options) else { return };
    for filter in filters {
        let report = brisq_conformance::check(&device, filter);
        assert!(report.passed_in_full(), "{filter:?} with {options:?}: {report}");
    }
    let complaints = COMPLAINTS.lock().unwrap().join("\n");
    assert!(complaints.is_empty(), "{complaints}");
}

mod on_vulkan {
    use super::*;

    const PLAIN: [(&str, &str); 2] = [("subgroups", "false"), ("f16", "false")];

    #[test]
    fn every_case_as_offered() {
        passes(&[], &[""]);
    }

    #[test]
    fn every_case_without_subgroups_or_f16() {
        passes(&PLAIN, &[""]);
    }

    /// lavapipe takes seconds to compile each kernel, so this is all that ordinary CI runs.
    #[test]
    fn quick_sample() {
        passes(&[], &["activate/", "gated/", "norm/", "rope/", "angles", "hadamard", "model/dense/Q1_0"]);
    }

    #[test]
    fn with_split_tensors_and_values() {
        passes(&[("tensor-bytes", "1")], &["model/experts/Q1_0", "model/recurrent/F32", "Q8_0/shared-prefix"]);
        passes(&[("buffer-bytes", "12000")], &["graph/", "gather/F32", "matmul/Q1_0/333"]);
    }

    #[test]
    fn the_self_check_passes() {
        passes(&[("self-check", "true")], &[]);
    }
}

//! The plugin in `BRISQ_TEST_SYCL`, with its kernel library beside it. Most of the time goes to compiling kernels.

use std::sync::RwLock;

use tensor_ir::Plugin;

const FP16: (&str, &str) = ("f16", "true");
const GRAPHS: (&str, &str) = ("graphs", "true");

/// The CPU runtime's graphs crash if another thread uses their kernels. The other tests run side by side.
static DEVICE: RwLock<()> = RwLock::new(());

fn plugin() -> Option<Plugin> {
    let file = std::env::var_os("BRISQ_TEST_SYCL");
    if file.is_none() {
        let reason = "BRISQ_TEST_SYCL names no plugin; `cargo xtask sycl` builds one";
        assert!(std::env::var("BRISQ_TEST_STRICT").as_deref() != Ok("1"), "{reason}");
        eprintln!("skipped: {reason}");
    }
    file.map(|file| Plugin::load(file).unwrap())
}

/// Runs the conformance cases whose names contain one of the filters.
fn conform(options: &[(&str, &str)], filters: &[&str]) {
    let Some(plugin) = plugin() else { return };
    let _turn = if options.contains(&GRAPHS) { (Some(DEVICE.write()), None) } else { (None, Some(DEVICE.read())) };
    let device = plugin.open(0, options).unwrap();
    for filter in filters {
        let report = brisq_conformance::check(&device, filter);
        assert!(report.passed_in_full(), "{filter:?} on {device} with {options:?}: {report}");
    }
}

#[test]
fn a_sample_of_cases_conforms() {
    conform(&[], &["model/dense/F16", "model/experts/Q1_0", "model/recurrent/Q2_0", "activate/", "hadamard", "graph/"]);
}

#[test]
fn a_decoder_conforms_in_fp16_mode() {
    conform(&[FP16], &["model/dense/F16"]);
}

#[test]
fn a_decoder_conforms_in_split_tensors() {
    conform(&[("tensor-bytes", "1")], &["model/experts/Q1_0"]);
}

#[test]
fn a_decoder_conforms_as_a_graph() {
    conform(&[GRAPHS], &["model/experts/Q1_0"]);
}

#[test]
#[ignore = "compiles every kernel"]
fn every_case_conforms() {
    conform(&[], &[""]);
}

#[test]
#[ignore = "compiles the kernels of attention again"]
fn every_case_conforms_in_fp16_mode() {
    conform(&[FP16], &[""]);
}

#[test]
fn a_wrong_option_is_refused_with_the_choices() {
    let Some(plugin) = plugin() else { return };
    let error = plugin.open(0, &[("f16", "half")]).unwrap_err();
    assert!(error.to_string().contains("true or false"), "{error}");
}

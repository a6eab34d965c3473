//! The plugin in `BRISQ_TEST_SYCL`, with its kernel library beside it. Most of the time goes to compiling kernels.

use std::sync::RwLock;

use tensor_ir::Plugin;

const FP16: (&str, &str) = ("f16", "true");
const GRAPHS: (&str, &str) = ("graphs", "true");

/// The CPU runtime's graphs crash if another thread uses their kernels. The other tests run side by side.
static DEVICE: RwLock<()> = RwLock::new(());

fn plugin() -> Plugin {
    let file = std::env::var_os("BRISQ_TEST_SYCL");
    Plugin::load(file.expect("BRISQ_TEST_SYCL must name the plugin that `cargo xtask sycl` builds")).unwrap()
}

/// Runs the conformance cases whose names contain one of the filters.
fn conform(options: &[(&str, &str)], filters: &[&str]) {
    let plugin = plugin();
    let _turn = if options.contains(&GRAPHS) { (Some(DEVICE.write()), None) } else { (None, Some(DEVICE.read())) };
    let device = plugin.open(0, options).unwrap();
    for filter in filters {
        let report = brisq_conformance::check(&device, filter);
        assert!(report.passed_in_full(), "{filter:?} on {device} with {options:?}: {report}");
    }
}

#[test]
#[ignore = "needs the SYCL plugin"]
fn a_sample_of_cases_conforms() {
    conform(&[], &["model/dense/F16", "model/experts/Q1_0", "model/recurrent/Q2_0", "activate/", "hadamard", "graph/"]);
}

#[test]
#[ignore = "needs the SYCL plugin"]
fn a_decoder_conforms_in_fp16_mode() {
    conform(&[FP16], &["model/dense/F16"]);
}

#[test]
#[ignore = "needs the SYCL plugin"]
fn a_decoder_conforms_in_split_tensors() {
    conform(&[("tensor-bytes", "1")], &["model/experts/Q1_0"]);
}

#[test]
#[ignore = "needs the SYCL plugin"]
fn a_decoder_conforms_as_a_graph() {
    conform(&[GRAPHS], &["model/experts/Q1_0"]);
}

#[test]
#[ignore = "compiles every kernel"]
fn slow_every_case_conforms() {
    conform(&[], &[""]);
}

#[test]
#[ignore = "compiles the kernels of attention again"]
fn slow_every_case_conforms_in_fp16_mode() {
    conform(&[FP16], &[""]);
}

#[test]
#[ignore = "needs the SYCL plugin"]
fn a_wrong_option_is_refused_with_the_choices() {
    let plugin = plugin();
    let error = plugin.open(0, &[("f16", "half")]).unwrap_err();
    assert!(error.to_string().contains("true or false"), "{error}");
}

//! The conformance suite. Most of the time goes to compiling kernels, so the quick tests leave most variants out.

use super::conform;

const GENERAL: (&str, &str) = ("kernels", "general");
const ADRENO: (&str, &str) = ("kernels", "adreno");

#[test]
#[ignore = "needs an OpenCL driver"]
fn the_general_kernels_run_decoders() {
    conform(&[GENERAL], &["model/dense/F16", "model/experts/Q1_0", "model/recurrent/Q2_0"]);
}

#[test]
#[ignore = "needs an OpenCL driver"]
fn the_general_kernels_do_what_those_decoders_lack() {
    let rows = ["activate/", "gated/", "norm/", "rope/", "transpose", "hadamard", "graph/"];
    conform(&[GENERAL], &[&rows[..], &["attention/Q8_0/6-over-2", "/Q2_K"]].concat());
}

#[test]
#[ignore = "needs an OpenCL driver"]
fn the_adreno_kernels_multiply() {
    conform(&[ADRENO], &["/Q4_0"]);
}

#[test]
#[ignore = "compiles every kernel"]
fn slow_the_whole_suite_passes_with_the_general_kernels() {
    conform(&[GENERAL], &[""]);
}

#[test]
#[ignore = "a CPU runtime takes long to compile for subgroups of 64"]
fn slow_the_adreno_kernels_multiply_their_other_formats() {
    conform(&[ADRENO], &["/Q1_0", "/Q2_0", "/PQ2_0"]);
}

#[test]
#[ignore = "compiles the kernels again"]
fn slow_the_poorest_settings_run_a_decoder() {
    for kernels in [GENERAL, ADRENO] {
        let poorest = [kernels, ("extensions", "false"), ("workgroup-size", "64"), ("tensor-bytes", "1")];
        conform(&poorest, &["model/experts/Q1_0"]);
    }
}

#[test]
#[ignore = "needs an OpenCL driver"]
fn wrong_options_are_refused_with_the_choices() {
    let message = |option| brisq_opencl::plugin().open(0, &[option]).unwrap_err().to_string();
    assert!(message(("kernels", "mali")).contains("auto, adreno, general"));
    assert!(message(("extensions", "some")).contains("true, false"));
    assert!(message(("workgroup-size", "100")).contains("256, 128, 64"));
}

//! The backend on a stand-in for the driver.

use brisq_stand_in::StandIn;
use brisq_stand_in::checks::{self, SAMPLE_CASES};

/// It takes machine code.
const AMPERE: usize = 0;
/// It is newer than the compiler, and so takes only PTX.
const FUTURE: usize = 1;
const TURING: usize = 2;

const NO_TENSOR_CORES: (&str, &str) = ("tensor-cores", "false");

brisq_stand_in::driver_tests!(brisq_cuda::plugin);

fn conforms(index: usize, options: &[(&str, &str)], filters: &[&str]) {
    let stand_in = StandIn::get(env!("CARGO_TARGET_TMPDIR"));
    checks::conforms(&stand_in, brisq_cuda::plugin(), index, options, filters);
}

#[test]
#[ignore = "needs g++ 12"]
fn a_sample_of_cases_conforms() {
    conforms(AMPERE, &[], SAMPLE_CASES);
}

#[test]
#[ignore = "needs g++ 12"]
fn ptq1_0_conforms_once_it_is_converted() {
    conforms(AMPERE, &[], &["matmul/PTQ1_0/17x", "gather/PTQ1_0"]);
}

#[test]
#[ignore = "needs g++ 12"]
fn split_tensors_conform_as_ptx_without_graphs() {
    conforms(FUTURE, &[("graphs", "false"), ("tensor-bytes", "1")], &["model/experts/Q1_0", "model/recurrent/Q2_0"]);
}

#[test]
#[ignore = "needs g++ 12"]
fn a_sample_conforms_without_tensor_cores_or_fusion() {
    conforms(AMPERE, &[NO_TENSOR_CORES, ("fusion", "false")], &["model/experts/Q1_0"]);
}

#[test]
#[ignore = "needs g++ 12"]
fn a_sample_conforms_on_turings_tensor_cores() {
    conforms(TURING, &[], &["model/experts/Q1_0"]);
}

#[test]
#[ignore = "builds every kernel"]
fn slow_every_case_conforms() {
    conforms(AMPERE, &[], &[""]);
}

#[test]
#[ignore = "builds every GEMM and all attention"]
fn slow_every_product_conforms_on_turing_and_without_tensor_cores() {
    conforms(TURING, &[], &["matmul/", "attention/"]);
    conforms(AMPERE, &[NO_TENSOR_CORES], &["matmul/", "attention/"]);
}

#[test]
#[ignore = "has tensors of real size"]
fn slow_the_longest_rows_and_real_heads_conform() {
    conforms(AMPERE, &[], &["real-size/matmul/Q1_0/80x", "real-size/matmul/Q4_K/80x", "real-size/heads/128/"]);
}

#[test]
#[ignore = "runs the check on first use twice"]
fn slow_tensor_cores_that_fail_the_first_check_are_left_out() {
    let stand_in = StandIn::get(env!("CARGO_TARGET_TMPDIR"));
    let passes = |check| {
        let device = brisq_cuda::plugin().open(AMPERE, &[("self-check", check)]).unwrap();
        brisq_conformance::check(&device, "model/dense/Q8_0").passed_in_full()
    };
    stand_in.spoil_tensor_cores();
    assert!(!passes("false"), "tensor cores aren't used by default");
    assert!(passes("true"));
}

#[test]
#[ignore = "builds kernels for each size"]
fn slow_the_smallest_and_largest_tunings_conform() {
    let tunings = [
        "gemv-threads=64,gemv-pieces=1,gemv-rows=1,norm-gemv-blocks=1,attend-blocks=1,attend-queries=32,\
         gemm-tokens=32,gemm-warps=2,gemm-fill=0,few-tokens=16,few-row-warps=2",
        "gemv-threads=512,gemv-pieces=4,gemv-rows=16,norm-gemv-blocks=4,attend-blocks=16,attend-queries=128,\
         gemm-tokens=128,gemm-fill=200,few-tokens=16",
    ];
    let cases = ["matmul/Q2_K/17x", "matmul/Q2_K/67x", "matmul/F16/67x", "fused/rotated/", "fused/attention/F16/"];
    for tuning in tunings {
        let stand_in = StandIn::get(env!("CARGO_TARGET_TMPDIR"));
        stand_in.tune(tuning);
        checks::conforms(&stand_in, brisq_cuda::plugin(), AMPERE, &[], &cases);
    }
}

//! The backend on a stand-in for the driver. Its first GPU takes machine code, and its second only PTX.

use brisq_stand_in::StandIn;
use brisq_stand_in::checks::{self, SAMPLE_CASES};

const TENSOR_CORES: (&str, &str) = ("tensor-cores", "true");

brisq_stand_in::driver_tests!(brisq_cuda::plugin);

fn conforms(index: usize, options: &[(&str, &str)], filters: &[&str]) {
    let stand_in = StandIn::get(env!("CARGO_TARGET_TMPDIR"));
    checks::conforms(&stand_in, brisq_cuda::plugin(), index, options, filters);
}

#[test]
#[ignore = "needs g++ 12"]
fn a_sample_of_cases_conforms() {
    conforms(0, &[], SAMPLE_CASES);
}

#[test]
#[ignore = "needs g++ 12"]
fn ptq1_0_conforms_once_it_is_converted() {
    conforms(0, &[], &["/PTQ1_0"]);
}

#[test]
#[ignore = "needs g++ 12"]
fn split_tensors_conform_as_ptx_without_graphs() {
    conforms(1, &[("graphs", "false"), ("tensor-bytes", "1")], &["model/experts/Q1_0", "model/recurrent/Q2_0"]);
}

#[test]
#[ignore = "needs g++ 12"]
fn a_sample_conforms_on_tensor_cores() {
    conforms(0, &[TENSOR_CORES], &["matmul/Q2_0/67x", "matmul/Q2_K/17x", "experts/matmul/Q2_0"]);
}

#[test]
#[ignore = "builds every kernel"]
fn slow_every_case_conforms() {
    conforms(0, &[], &[""]);
}

#[test]
#[ignore = "builds every GEMM"]
fn slow_every_matmul_conforms_on_tensor_cores() {
    conforms(0, &[TENSOR_CORES], &["matmul/"]);
}

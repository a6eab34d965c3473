//! The kernels on Oclgrind, a simulator that reports races, divergent barriers, and accesses that are out of bounds or
//! misaligned. It has only what OpenCL 1.2 promises, and is slow, so the cases are small.

use super::{conform, in_child, open, succeed};

const LIBRARY: &str = "/usr/lib/oclgrind/liboclgrind-rt-icd.so";

/// Runs `cases` in a process that has Oclgrind as its only driver.
fn simulate(test: &str, cases: impl FnOnce()) {
    let Some(mut child) = in_child(&format!("oclgrind::{test}")) else {
        assert!(open(&[]).to_string().contains("Oclgrind"));
        return cases();
    };
    assert!(std::fs::exists(LIBRARY).unwrap(), "there is no {LIBRARY}; install Debian's oclgrind");
    let folder = tempfile::tempdir().unwrap();
    std::fs::write(folder.path().join("oclgrind.icd"), LIBRARY).unwrap();
    child.env("OCL_ICD_VENDORS", folder.path()).env("BRISQ_KERNEL_CACHE", "").env("OCLGRIND_LOG", "/dev/stderr");
    let findings = succeed(child.envs(["DATA_RACES", "CHECK_API"].map(|check| (format!("OCLGRIND_{check}"), "1"))));
    // What Oclgrind finds doesn't change the exit status.
    assert!(findings.is_empty(), "{findings}");
}

#[test]
#[ignore = "needs Oclgrind"]
fn small_products_are_clean() {
    simulate("small_products_are_clean", || {
        conform(&[], &["matmul/Q1_0/1x", "matmul/F16/1x", "graph/selected-rows", "experts/mix"]);
        conform(&[], &["bad-ids/conv", "bad-ids/delta", "bad-ids/expert-matmul/Q"]);
        conform(&[("kernels", "adreno")], &["matmul/Q4_0/1x"]);
    });
}

#[test]
#[ignore = "takes half a minute"]
fn slow_attention_rope_and_hadamard_are_clean() {
    simulate("slow_attention_rope_and_hadamard_are_clean", || {
        conform(&[], &["attention/F16/2-over-2-of-7", "rope/Adjacent", "hadamard"]);
    });
}

#[test]
#[ignore = "takes a minute"]
fn slow_k_blocks_and_grids_are_clean() {
    simulate("slow_k_blocks_and_grids_are_clean", || {
        conform(&[("kernels", "adreno")], &["matmul/Q4_K/1x", "matmul/Q6_K/1x", "gather/Q6_K/table"]);
        conform(&[], &["matmul/IQ1_M/1x", "gather/IQ2_XS/table", "gather/IQ3_S/table"]);
    });
}

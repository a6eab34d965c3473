//! The kernels on Oclgrind, a simulator that reports races, divergent barriers, and accesses that are out of bounds or
//! misaligned. It has only what OpenCL 1.2 promises, and is slow, so the cases are small.

use std::process::Command;

use super::{conform, open};

const LIBRARY: &str = "/usr/lib/oclgrind/liboclgrind-rt-icd.so";
/// Set in the process that has Oclgrind as its only driver.
const LOG: &str = "OCLGRIND_LOG";

/// Runs the test of this name again in a process of its own, since a process chooses its drivers once.
fn simulate(test: &str, cases: impl FnOnce()) {
    if std::env::var_os(LOG).is_some() {
        assert!(open(&[]).to_string().contains("Oclgrind"));
        return cases();
    }
    assert!(std::fs::exists(LIBRARY).unwrap(), "there is no {LIBRARY}; install Debian's oclgrind");
    let folder = tempfile::tempdir().unwrap();
    std::fs::write(folder.path().join("oclgrind.icd"), LIBRARY).unwrap();
    let mut child = Command::new(std::env::current_exe().unwrap());
    child.args(["--include-ignored", "--nocapture", "--exact", &format!("on_opencl::oclgrind::{test}")]);
    child.env("OCL_ICD_VENDORS", folder.path()).env("BRISQ_KERNEL_CACHE", "").env(LOG, "/dev/stderr");
    let output =
        child.envs(["DATA_RACES", "CHECK_API"].map(|check| (format!("OCLGRIND_{check}"), "1"))).output().unwrap();
    let (printed, findings) = (String::from_utf8_lossy(&output.stdout), String::from_utf8_lossy(&output.stderr));
    // What Oclgrind finds doesn't change the exit status.
    assert!(findings.is_empty(), "{findings}");
    assert!(output.status.success() && printed.contains("1 passed"), "{}: {printed}", output.status);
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

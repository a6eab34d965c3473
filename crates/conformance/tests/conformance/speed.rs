//! The workloads that time a device.

use brisq_conformance::Interpreter;
use brisq_conformance::speed::{Size, Work, Workload, measure};
use tensor_ir::{DType, Plugin};

#[test]
fn every_kind_of_work_runs_and_no_name_contains_another() {
    let device = Plugin::linked::<Interpreter>().open(0, &[]).unwrap();
    let all = Workload::all();
    for workload in &all {
        let name = workload.to_string();
        assert_eq!(all.iter().filter(|other| other.to_string().contains(&name)).count(), 1, "{name}");
        if workload.tokens == 512 && !matches!(workload.work, Work::MatMul(_)) {
            assert!(measure(&device, *workload, Size::Small).unwrap().seconds > 0.0, "{name}");
        }
    }
}

#[test]
fn a_step_counts_the_weights_and_the_cache_that_it_reads() {
    let device = Plugin::linked::<Interpreter>().open(0, &[]).unwrap();
    // A matrix of 512 by 256, at 18 bytes for 32 weights.
    let matmul = measure(&device, Workload::new(Work::MatMul(DType::Q4_0), 3), Size::Small).unwrap();
    assert_eq!((matmul.bytes, matmul.multiply_adds), (73_728.0, 393_216.0));
    // 64 keys and values of 128 halves, which four heads read.
    let attention = measure(&device, Workload::new(Work::Attention(DType::F16), 1), Size::Small).unwrap();
    assert_eq!((attention.bytes, attention.multiply_adds), (32_768.0, 65_536.0));
}

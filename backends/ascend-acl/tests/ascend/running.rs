//! What a token costs, and what happens when CANN fails.

use std::thread;

use tensor_ir::ErrorKind;

use crate::decoder::{Decoder, Twins};
use crate::stand_in::{CHIP_310P, CHIP_910B, calls, device_bytes, fail, on_both_chips, on_chip, open};

const NOT_SUPPORTED: i32 = 207_000;
const NO_MEMORY: i32 = 207_001;
const AI_CORE_FAULT: i32 = 507_015;
const REPLAY: &str = "aclmdlRIExecuteAsync";

/// How often `work` calls each function.
fn counted<const N: usize>(names: [&str; N], work: impl FnOnce()) -> [usize; N] {
    let mut before = names.map(calls).into_iter();
    work();
    names.map(|name| calls(name) - before.next().unwrap())
}

#[test]
#[ignore = "needs g++"]
fn a_token_is_one_upload_one_replay_and_one_download() {
    on_both_chips(|_| {
        let mut twins = Twins::new(&open(&[]), 2).unwrap();
        twins.extend(&[240, 1, 1]).unwrap();
        let names = ["aclrtMemcpyAsync", REPLAY, "aclrtSynchronizeStream", "operators", "aclrtMemcpy", "aclrtMalloc"];
        assert_eq!(counted(names, || twins.extend(&[1; 10]).unwrap()), [20, 10, 10, 0, 0, 0]);
        // The 257th token needs more pages than the first capture has.
        assert_eq!(counted(["aclmdlRICaptureEnd", REPLAY], || twins.extend(&[1; 10]).unwrap()), [1, 9]);
    });
}

#[test]
#[ignore = "needs g++"]
fn a_layer_takes_as_many_operators_as_the_manual_says() {
    on_both_chips(|chip| {
        let [one, two] = [1, 2].map(|layers| {
            let mut decoder = Decoder::new(&open(&[]), layers, 2).unwrap();
            counted(["operators"], || drop(decoder.extend(1).unwrap()))[0]
        });
        assert_eq!(two - one, if chip == CHIP_910B { 20 } else { 32 });
    });
}

#[test]
#[ignore = "needs g++"]
fn operators_are_launched_where_capture_fails() {
    on_chip(CHIP_910B, || {
        for function in ["aclmdlRICaptureBegin", "aclnnSiluGetWorkspaceSize", "aclnnSilu", "aclmdlRICaptureEnd"] {
            let mut twins = Twins::new(&open(&[]), 2).unwrap();
            twins.extend(&[1]).unwrap();
            fail(function, 0, NOT_SUPPORTED);
            assert_eq!(counted(["aclmdlRICaptureBegin", REPLAY], || twins.extend(&[1; 3]).unwrap()), [1, 0]);
        }
        let mut twins = Twins::new(&open(&[("graphs", "false")]), 2).unwrap();
        assert_eq!(counted(["aclmdlRICaptureBegin"], || twins.extend(&[1; 3]).unwrap()), [0]);
    });
}

#[test]
#[ignore = "needs g++"]
fn each_allocation_may_fail() {
    on_both_chips(|_| {
        let work = || {
            Decoder::new(&open(&[]), 1, 2).and_then(|mut decoder| {
                [1, 1, 9, 1].map(|n| decoder.extend(n)).into_iter().collect::<Result<Vec<_>, _>>()
            })
        };
        drop(open(&[]));
        let [allocations] = counted(["aclrtMalloc"], || drop(work().unwrap()));
        for successes in 0..allocations {
            fail("aclrtMalloc", successes, NO_MEMORY);
            assert_eq!(work().unwrap_err().kind(), ErrorKind::OutOfMemory);
            assert_eq!(device_bytes(), 0);
        }
    });
}

#[test]
#[ignore = "needs g++"]
fn a_failed_run_says_why_and_can_be_run_again() {
    on_chip(CHIP_310P, || {
        let mut twins = Twins::new(&open(&[]), 2).unwrap();
        for function in ["aclnnSoftmaxGetWorkspaceSize", "aclnnSoftmax", "aclrtMemcpyAsync", "aclrtSynchronizeStream"] {
            fail(function, 0, AI_CORE_FAULT);
            let error = twins.extend(&[70]).unwrap_err();
            assert_eq!(error.kind(), ErrorKind::Failed);
            assert!(error.to_string().contains(&format!("error 507015: EZ1001: {function} needs")), "{error}");
        }
        twins.extend(&[70, 1]).unwrap();
    });
}

#[test]
#[ignore = "needs g++"]
fn programs_and_devices_take_turns_on_any_thread() {
    on_both_chips(|_| {
        let second = brisq_ascend::plugin().open(1, &[("self-check", "false")]).unwrap();
        let first = open(&[]);
        let mut all = vec![Twins::new(&first, 2).unwrap(), Twins::new(&second, 2).unwrap()];
        for count in [1, 1, 1, 70, 1, 1] {
            thread::scope(|scope| _ = scope.spawn(|| all.iter_mut().for_each(|twins| twins.extend(&[count]).unwrap())));
            // Its eight heads need more memory, so the buffers that captures use are replaced.
            if all.len() == 2 && calls(REPLAY) > 0 {
                all.push(Twins::new(&first, 8).unwrap());
            }
        }
    });
}

#[test]
#[ignore = "has seventeen million scores"]
fn slow_a_long_prompt_attends_in_parts() {
    on_chip(CHIP_310P, || {
        let device = open(&[]);
        let mut twins = Twins::new(&device, 32).unwrap();
        assert_eq!(counted(["aclnnSoftmax"], || twins.extend(&[730]).unwrap()), [2]);
    });
}

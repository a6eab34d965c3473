//! A driver that fails gives errors, and never a crash or a wrong result. Each fault gets a process of its own.

use std::path::Path;
use std::process::{Command, Output};

use tempfile::TempDir;
use tensor_ir::{Bytes, DType, Graph, Op, Result};

/// Long enough for each buffer to be an allocation of its own.
const COLS: usize = 1_100_000;

/// Opens the device, and adds a weight to an input, twice.
fn session() -> Result<()> {
    let has_matrices = std::env::var("FAULT").is_ok_and(|fault| fault == "matrices");
    let options = if has_matrices { &[("matrices", "true"), ("self-check", "true")][..] } else { &[] };
    let device = brisq_vulkan::plugin().open(0, options)?;
    if has_matrices {
        assert!(brisq_conformance::check(&device, "attention/F16/4-over-2-of-128").passed_in_full());
    }
    let mut graph = Graph::new();
    let operands = [graph.input(DType::F32, 1, COLS)?, graph.weight(DType::F32, 1, COLS)?];
    let sum = graph.add(Op::Add, &operands)?;
    graph.output(sum)?;
    let weight = device.upload(&graph.tensors().next().unwrap().1, Bytes::from_f32(&vec![0.5; COLS]))?;
    let mut program = device.compile(&graph, &[weight])?;
    for value in [1.0, 2.0] {
        program.input::<f32>(operands[0])?.fill(value);
        program.run()?;
        let sums = program.output::<f32>(sum)?;
        assert_eq!([sums[0], sums[COLS - 1]], [value + 0.5; 2]);
    }
    eprintln!("finished");
    Ok(())
}

/// A folder with `faulty_driver.c` as a driver.
struct Driver {
    folder: TempDir,
    real: String,
    test: &'static str,
}

impl Driver {
    /// In the processes that `test` starts, it runs the session instead.
    fn new(test: &'static str) -> Option<Self> {
        if std::env::var_os("FAULT").is_some() {
            eprintln!("outcome: {:?}", session().map_err(|error| (error.kind(), error.to_string())));
            return None;
        }
        let real = std::env::var("BRISQ_TEST_LAVAPIPE").expect("BRISQ_TEST_LAVAPIPE must name lavapipe's library");
        let folder = tempfile::tempdir().unwrap();
        let source = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/vulkan/on_vulkan/faulty_driver.c");
        let mut cc = Command::new("cc");
        cc.current_dir(&folder).args(["-shared", "-fPIC", "-o", "faulty.so"]).arg(source).arg("-ldl");
        assert!(cc.status().unwrap().success());
        let manifest =
            r#"{"file_format_version": "1.0.0", "ICD": {"library_path": "./faulty.so", "api_version": "1.3.0"}}"#;
        std::fs::write(folder.path().join("faulty.json"), manifest).unwrap();
        Some(Self { folder, real, test })
    }

    /// Whether the process ended well, and its messages.
    fn run(&self, fault: &str) -> (bool, String) {
        let mut child = Command::new(std::env::current_exe().unwrap());
        child
            .args(["--ignored", "--nocapture", "--exact", &format!("on_vulkan::faults::{}", self.test)])
            .current_dir(&self.folder);
        child.env("VK_DRIVER_FILES", self.folder.path().join("faulty.json")).env("REAL_DRIVER", &self.real);
        child.env("BRISQ_KERNEL_CACHE", self.folder.path()).env("WGPU_VALIDATION", "0").env("RUST_BACKTRACE", "0");
        let Output { status, stderr, .. } = child.env("FAULT", fault).output().unwrap();
        (status.success(), String::from_utf8_lossy(&stderr).into())
    }

    /// Moves a fault through the session, one call at a time.
    fn always_gives(&self, fault: &str, expected: &str) {
        for after in 0.. {
            let (has_ended_well, messages) = self.run(&format!("{fault} {after}"));
            if !messages.contains("the fault struck") {
                return assert!(after > 3 && messages.contains("outcome: Ok"), "{fault} {after}: {messages}");
            }
            // A fault while the device closes spoils no result.
            let is_told = messages.contains(expected) || messages.starts_with("finished");
            // Only a loss in the moment after the driver's wait reaches wgpu's, whose panic is caught.
            let may_panic = messages.lines().next().is_some_and(|first| first.contains("Semaphore"));
            let is_calm = may_panic || !messages.contains("panicked");
            assert!(has_ended_well && is_told && is_calm, "{fault} {after}: {messages}");
        }
    }
}

#[test]
#[ignore = "needs lavapipe"]
fn any_allocation_may_fail() {
    Driver::new("any_allocation_may_fail").inspect(|driver| driver.always_gives("memory", "Err((OutOfMemory"));
}

#[test]
#[ignore = "needs lavapipe"]
fn the_device_may_be_lost_at_any_call() {
    Driver::new("the_device_may_be_lost_at_any_call").inspect(|driver| driver.always_gives("loss", "GPU was lost"));
}

#[test]
#[ignore = "needs lavapipe"]
fn work_that_is_silently_dropped_is_noticed() {
    Driver::new("work_that_is_silently_dropped_is_noticed")
        .inspect(|driver| driver.always_gives("drop", "work undone"));
}

#[test]
#[ignore = "compiles many kernels"]
fn slow_faulty_matrices_give_way_to_the_plain_kernels() {
    let Some(driver) = Driver::new("slow_faulty_matrices_give_way_to_the_plain_kernels") else { return };
    let (has_ended_well, messages) = driver.run("matrices");
    assert!(has_ended_well && messages.contains("the fault struck") && messages.contains("outcome: Ok"), "{messages}");
}

#[test]
#[ignore = "needs lavapipe"]
fn a_driver_that_crashes_is_not_loaded_again() {
    let Some(driver) = Driver::new("a_driver_that_crashes_is_not_loaded_again") else { return };
    assert!(!driver.run("crash").0);
    let (has_ended_well, messages) = driver.run("crash");
    assert!(has_ended_well && messages.contains("drivers crashed"), "{messages}");
}

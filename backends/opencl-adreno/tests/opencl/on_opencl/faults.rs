//! The backend behind `phone_driver.c`, which has a phone's limits and goes wrong on request.
#![allow(unsafe_code)]

use std::ffi::{CString, c_char};
use std::process::Command;

use libloading::Library;
use tensor_ir::{Bytes, DType, Device, DeviceKind, ErrorKind, Graph, Op, Program, Result, Value};

use super::{conform, in_child, open, succeed};

const UNCHECKED: (&str, &str) = ("self-check", "false");

struct Phone(Library);

impl Phone {
    /// Runs this test again with the phone's driver, and gives that driver in the new process.
    fn in_child(test: &str, change: impl FnOnce(&mut Command, &std::path::Path)) -> Option<Self> {
        let Some(mut child) = in_child(&format!("faults::{test}")) else {
            // SAFETY: it is the library that the parent built.
            return Some(Self(unsafe { Library::new(std::env::var_os("OPENCL_DYLIB_PATH")?) }.unwrap()));
        };
        let folder = tempfile::tempdir().unwrap();
        let library = folder.path().join("phone.so");
        let source = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/opencl/on_opencl/phone_driver.c");
        let mut compiler = Command::new("cc");
        compiler.args(["-shared", "-fPIC", source, "-Wl,--no-as-needed", "-l:libOpenCL.so.1", "-o"]).arg(&library);
        assert!(compiler.status().unwrap().success());
        change(child.env("OPENCL_DYLIB_PATH", library), folder.path());
        succeed(&mut child);
        None
    }

    fn set_fault(&self, fault: &str) {
        let text = CString::new(fault).unwrap();
        // SAFETY: that is the function's type, and it copies the text.
        unsafe { self.0.get::<extern "C" fn(*const c_char)>("set_fault").unwrap()(text.as_ptr()) };
    }

    fn launches(&self) -> i32 {
        // SAFETY: that is the function's type.
        unsafe { self.0.get::<extern "C" fn() -> i32>("launch_count").unwrap()() }
    }
}

fn product(dtype: DType, rows: usize, cols: usize) -> Result<(Graph, Value)> {
    let mut graph = Graph::new();
    let operands = [graph.input(DType::F32, 1, cols)?, graph.weight(dtype, rows, cols)?];
    let product = graph.add(Op::MatMul, &operands)?;
    graph.output(product)?;
    Ok((graph, product))
}

fn supports(device: &Device, dtype: DType) -> Result<()> {
    let (graph, product) = product(dtype, 16, 256)?;
    device.supports(&graph, product)
}

fn compile(device: &Device, graph: &Graph) -> Result<Program> {
    let (_, spec) = graph.tensors().next().unwrap();
    device.compile(graph, &[device.upload(&spec, Bytes::from(vec![0; spec.ty().bytes()]))?])
}

#[test]
#[ignore = "needs an OpenCL driver and a C compiler"]
fn a_lost_device_gives_errors() -> Result<()> {
    let Some(phone) = Phone::in_child("a_lost_device_gives_errors", |_, _| ()) else { return Ok(()) };
    let mut graph = Graph::new();
    let operands = [graph.input(DType::F32, 1, 32)?, graph.weight(DType::F32, 1, 32)?];
    let sum = graph.add(Op::Add, &operands)?;
    graph.output(sum)?;
    for fault in ["refuse", "abort", "hang-up"] {
        let mut program = compile(&open(&[UNCHECKED]), &graph)?;
        program.input::<f32>(operands[0])?.fill(2.0);
        program.run()?;
        assert_eq!(program.output::<f32>(sum)?, [2.0; 32]);
        phone.set_fault(fault);
        let error = program.run().unwrap_err();
        assert!(error.kind() == ErrorKind::Failed && error.to_string().contains("CL_OUT_OF_RESOURCES"), "{error}");
        // Kernels that were cut short may have left a state half written.
        phone.set_fault("");
        assert!(fault == "refuse" || program.run().unwrap_err().to_string().contains("the device is lost"));
    }
    Ok(())
}

#[test]
#[ignore = "needs an OpenCL driver and a C compiler"]
fn a_type_that_is_wrong_is_refused_alone_and_that_is_remembered() -> Result<()> {
    let test = "a_type_that_is_wrong_is_refused_alone_and_that_is_remembered";
    let no_verdicts = |child: &mut Command, folder: &std::path::Path| {
        child.env("BRISQ_KERNEL_CACHE", folder);
    };
    let Some(phone) = Phone::in_child(test, no_verdicts) else { return Ok(()) };
    let options = [("kernels", "general")];
    // Q8_0 is also the first type that the check of the whole device tries.
    phone.set_fault("skip gemm_Q8_0");
    let device = open(&options);
    let message = supports(&device, DType::Q8_0).unwrap_err().to_string();
    assert!(message.contains("Q8_0 weights failed the self-check") && message.contains("wrong"), "{message}");
    assert!(compile(&device, &product(DType::Q8_0, 16, 256)?.0).is_err());
    // A check that lacked memory counts for nothing.
    phone.set_fault("full");
    assert_eq!(supports(&device, DType::Q4_0).unwrap_err().kind(), ErrorKind::OutOfMemory);
    phone.set_fault("");
    supports(&device, DType::Q4_0)?;

    let launches = phone.launches();
    let device = open(&options);
    supports(&device, DType::Q4_0)?;
    let message = supports(&device, DType::Q8_0).unwrap_err().to_string();
    assert!(message.contains("to try again within a day, delete"), "{message}");
    assert_eq!(phone.launches(), launches);
    Ok(())
}

#[test]
#[ignore = "compiles many kernels"]
fn slow_each_kernel_of_a_type_is_checked_and_plain_ones_step_in() -> Result<()> {
    let test = "slow_each_kernel_of_a_type_is_checked_and_plain_ones_step_in";
    let Some(phone) = Phone::in_child(test, |_, _| ()) else { return Ok(()) };
    let checked = || open(&[("self-check", "true")]);
    for kernel in ["gemv_Q6_K_1", "gemv_Q6_K_4", "gemm_Q6_K", "lookup_Q6_K"] {
        phone.set_fault(&format!("skip {kernel}"));
        assert!(supports(&checked(), DType::Q6_K).is_err(), "{kernel} went unchecked");
    }
    phone.set_fault("skip adreno_gemm_Q6_K");
    let report = brisq_conformance::check(&checked(), "matmul/Q6_K/67x");
    assert!(report.passed_in_full(), "{report}");
    assert!(!brisq_conformance::check(&open(&[UNCHECKED]), "matmul/Q6_K/67x").passed());

    phone.set_fault("skip attend_256");
    let device = checked();
    let report = brisq_conformance::check(&device, "attention/F16/2-over-1-of-256");
    assert!(report.to_string().contains("heads of up to 256 values failed the self-check"), "{report}");
    assert!(brisq_conformance::check(&device, "attention/F16/2-over-1-of-512").passed_in_full());

    phone.set_fault("skip norm");
    let error = brisq_opencl::plugin().open(0, &[("self-check", "true")]).unwrap_err();
    assert!(error.to_string().contains("failed its self-check, so it isn't used"), "{error}");
    Ok(())
}

#[test]
#[ignore = "compiles many kernels"]
fn slow_a_phones_limits_are_kept() -> Result<()> {
    let Some(_phone) = Phone::in_child("slow_a_phones_limits_are_kept", |_, _| ()) else { return Ok(()) };
    let info = brisq_opencl::plugin().devices()?.remove(0);
    assert_eq!((info.name.as_str(), info.kind), ("QUALCOMM Adreno", DeviceKind::IntegratedGpu));
    conform(&[UNCHECKED], &["model/dense/Q4_0", "/Q4_K/67x", "attention/F16/2-over-1-of-256", "angles", "norm/"]);
    // A large model's output matrix is more than one image can cover.
    let (graph, result) = product(DType::Q4_K, 60_000, 4096)?;
    let mut program = compile(&open(&[UNCHECKED]), &graph)?;
    program.run()?;
    assert!(program.output::<f32>(result)?.iter().all(|&value| value == 0.0));
    Ok(())
}

//! What the backend says of its CPU device, and opening it.

use tensor_ir::{DType, DeviceKind, ErrorKind, Graph, Op, PAGE_TOKENS, op};

use super::open;

#[test]
#[ignore = "needs OpenVINO"]
fn the_processor_is_a_software_device_so_it_is_never_the_default() {
    let device = open(&[]);
    assert!(device.info().name.ends_with("OpenVINO's CPU"), "{device}");
    assert_eq!(device.info().kind, DeviceKind::Software);
}

#[test]
#[ignore = "needs OpenVINO"]
fn the_check_of_an_accelerator_passes_with_an_npus_settings() {
    open(&[("self-check", "true"), super::STATIC, ("precision", "f16"), ("weight-bits", "4")]);
}

#[test]
#[ignore = "needs OpenVINO"]
fn a_property_that_openvino_refuses_is_named() {
    let error = brisq_openvino::plugin().open(0, &[("openvino.PERFORMANCE_HINT", "haste")]).unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Invalid);
    assert!(error.to_string().contains("PERFORMANCE_HINT=haste"), "{error}");
}

#[test]
#[ignore = "needs OpenVINO"]
fn in_f16_a_result_that_is_no_number_fails_the_run() {
    let device = open(&[("precision", "f16")]);
    let mut graph = Graph::new();
    let [a, b] = [(); 2].map(|()| graph.input(DType::F32, 1, 8).unwrap());
    let sum = graph.add(Op::Add, &[a, b]).unwrap();
    graph.output(sum).unwrap();
    let mut program = device.compile(&graph, &[]).unwrap();
    program.run().unwrap();
    program.input(a).unwrap()[3] = f32::NAN;
    assert!(program.run().unwrap_err().to_string().contains("precision=f32"));
}

#[test]
#[ignore = "needs OpenVINO"]
fn in_f32_a_key_that_is_no_number_fails_the_run() {
    let device = open(&[]);
    let mut graph = Graph::new();
    let tokens = graph.symbol(4).unwrap();
    let [x, slots, spans] = [(DType::F32, 32), (DType::I32, 1), (DType::I32, 3)]
        .map(|(dtype, cols)| graph.input(dtype, tokens, cols).unwrap());
    let pages = graph.input(DType::I32, 1, 1).unwrap();
    let [keys, values] = [(); 2].map(|()| graph.state(DType::F16, 1, PAGE_TOKENS * 32).unwrap());
    graph.add(op::StoreKv::new(2), &[keys, values, x, x, slots]).unwrap();
    let result = graph.add(op::Attention::new(2, 2, 1.0, 0.0), &[x, keys, values, pages, spans]).unwrap();
    graph.output(result).unwrap();
    let pools: Vec<_> = graph.tensors().map(|(_, spec)| device.allocate(&spec).unwrap()).collect();
    let mut program = device.compile(&graph, &pools).unwrap();
    program.set(tokens, 1).unwrap();
    program.input::<u32>(spans).unwrap().copy_from_slice(&[0, 0, 1]);
    program.run().unwrap();
    program.input(x).unwrap()[3] = f32::NAN;
    assert!(program.run().unwrap_err().to_string().contains("keys or values are no numbers"));
}

#[test]
#[ignore = "needs OpenVINO"]
fn the_footprint_counts_widened_codes_and_each_static_model() {
    let mut graph = Graph::new();
    let operands = [graph.input(DType::F32, 1, 128).unwrap(), graph.weight(DType::Q1_0, 10, 128).unwrap()];
    graph.add(Op::MatMul, &operands).unwrap();
    let (_, spec) = graph.tensors().next().unwrap();
    for (shapes, bytes) in [("dynamic", 10 * (64 + 2)), ("static", 3 * 10 * (64 + 2))] {
        let device = open(&[("shapes", shapes), ("weight-bits", "4")]);
        assert_eq!(device.footprint(&spec).unwrap(), bytes);
    }
}

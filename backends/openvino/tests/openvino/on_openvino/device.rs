//! What the backend says of its CPU device, and opening it.

use tensor_ir::{DType, DeviceKind, ErrorKind, Graph, Op};

use super::open;

#[test]
fn the_processor_is_a_software_device_so_it_is_never_the_default() {
    let Some(device) = open(&[]) else { return };
    assert!(device.info().name.ends_with("OpenVINO's CPU"), "{device}");
    assert_eq!(device.info().kind, DeviceKind::Software);
}

#[test]
fn the_check_of_an_accelerator_passes_with_an_npus_settings() {
    open(&[("self-check", "true"), super::STATIC, ("precision", "f16"), ("weight-bits", "4")]);
}

#[test]
fn a_property_that_openvino_refuses_is_named() {
    let Some(_device) = open(&[]) else { return };
    let error = brisq_openvino::plugin().open(0, &[("openvino.PERFORMANCE_HINT", "haste")]).unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Invalid);
    assert!(error.to_string().contains("PERFORMANCE_HINT=haste"), "{error}");
}

#[test]
fn in_f16_a_result_that_is_no_number_fails_the_run() {
    let Some(device) = open(&[("precision", "f16")]) else { return };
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
fn the_footprint_counts_widened_codes_and_each_static_model() {
    let mut graph = Graph::new();
    let operands = [graph.input(DType::F32, 1, 128).unwrap(), graph.weight(DType::Q1_0, 10, 128).unwrap()];
    graph.add(Op::MatMul, &operands).unwrap();
    let (_, spec) = graph.tensors().next().unwrap();
    for (shapes, bytes) in [("dynamic", 10 * (64 + 2)), ("static", 3 * 10 * (64 + 2))] {
        let Some(device) = open(&[("shapes", shapes), ("weight-bits", "4")]) else { return };
        assert_eq!(device.footprint(&spec).unwrap(), bytes);
    }
}

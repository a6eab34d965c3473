//! The tests that need OpenVINO.

mod cache;
mod device;
mod pages;
mod suite;

use tensor_ir::Device;

const STATIC: (&str, &str) = ("shapes", "static");

fn open(options: &[(&str, &str)]) -> Device {
    brisq_openvino::plugin().open(0, &[&[("threads", "1"), ("cache-bytes", "0")], options].concat()).unwrap()
}

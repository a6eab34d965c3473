//! The tests that need OpenVINO.

mod cache;
mod device;
mod pages;
mod suite;

use tensor_ir::Device;

const STATIC: (&str, &str) = ("shapes", "static");

/// Says that a test is left out, unless that is forbidden.
fn open(options: &[(&str, &str)]) -> Option<Device> {
    let plugin = brisq_openvino::plugin();
    if let Err(reason) = plugin.devices() {
        assert!(std::env::var("BRISQ_TEST_STRICT").as_deref() != Ok("1"), "{reason}");
        eprintln!("skipped: {reason}");
        return None;
    }
    Some(plugin.open(0, &[&[("threads", "1"), ("cache-bytes", "0")], options].concat()).unwrap())
}

//! `brisq devices --check`: a report on whether a device computes rightly, and how fast.

use anyhow::{Context, Result, ensure};
use brisq::Device;
use tensor_ir::DType;

use super::{as_line, speed};
use crate::console::print_line;

const TIMED: [DType; 4] = [DType::Q1_0, DType::Q2_0, DType::Q4_0, DType::Q8_0];

/// With a filter, only the conformance cases whose names contain it run.
pub(super) fn run(device: &Device, options: &[(String, String)], filter: Option<&str>) -> Result<()> {
    let (os, arch) = (std::env::consts::OS, std::env::consts::ARCH);
    print_line(format_args!("brisq {} on {os} {arch}\n{}", env!("CARGO_PKG_VERSION"), as_line(device)))?;
    // A device that fails its own quick check is the one whose report matters most.
    let given = options.iter().map(|(name, value)| (&**name, &**value));
    let options: Vec<_> = given.chain([("self-check", "false")]).collect();
    let open = device.plugin().open(device.index, &options).with_context(|| format!("{device} can't be opened"))?;

    let report = brisq_conformance::check(&open, filter.unwrap_or(""));
    ensure!(report.cases().next().is_some(), "no case has such a name; they look like matmul/Q4_0 or rope");
    print_line(format_args!("conformance: {report}"))?;
    for dtype in TIMED.into_iter().filter(|_| filter.is_none()) {
        match speed::measure(&open, dtype) {
            Ok(speed) => print_line(format_args!(
                "{dtype}: {:.1} GB/s for one token, {:.0} G multiply-adds/s for a batch",
                speed.bytes_per_second / 1e9,
                speed.multiply_adds_per_second / 1e9
            )),
            Err(error) => print_line(format_args!("{dtype}: not timed: {error}")),
        }?;
    }
    ensure!(report.passed(), "{device} gives wrong results; use another device, and report the lines above");
    Ok(())
}

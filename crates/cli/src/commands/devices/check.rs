//! `brisq devices --check`: a report on whether a device computes rightly, and how fast.

use anyhow::{Context, Result, ensure};
use brisq::Device;
use brisq_conformance::REAL_SIZE;
use brisq_conformance::speed::{self, Size, Workload};
use tensor_ir::ErrorKind;

use super::as_line;
use crate::console::print_line;

const NO_SUCH_NAME: &str =
    "nothing has such a name; they look like matmul/Q4_0, rope, real-size/attention or speed/matmul";

/// With a filter, only the cases or workloads whose names contain it run.
pub(super) fn run(device: &Device, options: &[(String, String)], filter: Option<&str>, size: Size) -> Result<()> {
    print_line(format_args!(
        "brisq {} on {} {}\n{}",
        env!("CARGO_PKG_VERSION"),
        std::env::consts::OS,
        std::env::consts::ARCH,
        as_line(device)
    ))?;
    // A device that fails its own quick check is the one whose report matters most.
    let given = options.iter().map(|(name, value)| (&**name, &**value));
    let options: Vec<_> = given.chain([("self-check", "false")]).collect();
    let open = device.plugin().open(device.index, &options).with_context(|| format!("{device} can't be opened"))?;

    let is_right = match filter {
        Some(filter) if filter.starts_with(speed::PREFIX) => return time(&open, filter, size),
        Some(filter) => compare(&open, "conformance", filter)?,
        None => {
            let mut is_right = compare(&open, "conformance", "")?;
            if size == Size::Real {
                is_right &= compare(&open, "conformance at real sizes", REAL_SIZE)?;
            }
            time(&open, speed::PREFIX, size)?;
            is_right
        }
    };
    ensure!(is_right, "{device} gives wrong results; use another device, and report the lines above");
    Ok(())
}

/// Runs conformance cases, and says whether they passed.
fn compare(device: &tensor_ir::Device, title: &str, filter: &str) -> Result<bool> {
    let report = brisq_conformance::check(device, filter);
    ensure!(report.cases().next().is_some(), NO_SUCH_NAME);
    print_line(format_args!("{title}: {report}"))?;
    Ok(report.passed())
}

fn time(device: &tensor_ir::Device, filter: &str, size: Size) -> Result<()> {
    let mut workloads = Workload::all();
    workloads.retain(|workload| workload.to_string().contains(filter));
    ensure!(!workloads.is_empty(), NO_SUCH_NAME);
    for workload in workloads {
        match speed::measure(device, workload, size) {
            Ok(timing) => print_line(format_args!("{workload}: {timing}"))?,
            Err(error) if matches!(error.kind(), ErrorKind::Unsupported | ErrorKind::OutOfMemory) => {
                print_line(format_args!("{workload}: not timed: {error}"))?;
            }
            Err(error) => return Err(error).with_context(|| format!("{device} failed in {workload}")),
        }
    }
    Ok(())
}

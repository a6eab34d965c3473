//! `brisq devices`

mod check;

use std::path::PathBuf;

use anyhow::Result;
use brisq::{Backends, Device, DeviceKind};
use brisq_conformance::speed::Size;
use indicatif::BinaryBytes;
use serde_json::{Value as Json, json};

use crate::args::setting;
use crate::console;

#[derive(clap::Args)]
pub(crate) struct Devices {
    /// Print a JSON list, with memory in bytes
    #[arg(long)]
    json: bool,
    /// Hold each real device to the conformance suite, and time its kernels
    #[arg(long, conflicts_with = "json")]
    check: bool,
    /// Check only these devices
    #[arg(long, alias = "dev", value_name = "DEVICE", value_delimiter = ',', requires = "check")]
    device: Vec<String>,
    /// Run only the cases whose names contain this; with speed/ first, only those timings
    #[arg(long, value_name = "TEXT", requires = "check")]
    only: Option<String>,
    /// Leave out the cases of real size, and time small shapes: for a device that is only simulated
    #[arg(long, requires = "check")]
    small: bool,
    /// A setting for the backend; may be repeated
    #[arg(long, value_name = "NAME=VALUE", value_parser = setting, requires = "check")]
    backend_option: Vec<(String, String)>,
    /// Look for backend plugins in this folder first
    #[arg(long, value_name = "FOLDER")]
    backend_dir: Option<PathBuf>,
}

impl Devices {
    pub(crate) fn execute(self) -> Result<()> {
        let backends = Backends::discover(self.backend_dir.as_deref());
        let (devices, skipped) = backends.devices();
        if self.check {
            let mut chosen = self.device.iter().map(|name| backends.find(name)).collect::<brisq::Result<Vec<_>>>()?;
            chosen.extend(
                devices.iter().filter(|device| self.device.is_empty() && device.kind != DeviceKind::Software).cloned(),
            );
            let size = if self.small { Size::Small } else { Size::Real };
            let check = |device| check::run(device, &self.backend_option, self.only.as_deref(), size);
            // One device's failure hides no other's report.
            let outcomes: Vec<_> = chosen.iter().map(check).collect();
            outcomes.into_iter().collect::<Result<()>>()?;
        } else if self.json {
            console::print_line(format_args!("{:#}", Json::from_iter(devices.iter().map(as_json))))?;
        } else {
            devices.iter().map(as_line).try_for_each(console::print_line)?;
        }
        if self.device.is_empty() {
            for skipped in skipped.iter() {
                log::warn!("skipped {skipped}");
            }
        }
        if devices.is_empty() {
            log::warn!(
                "there is no device; put a backend's plugin beside the program, or name its folder with --backend-dir"
            );
        }
        Ok(())
    }
}

fn as_json(device: &Device) -> Json {
    json!({
        "device": device.to_string(),
        "backend": device.backend,
        "name": device.name,
        "kind": format!("{:?}", device.kind),
        "memory": device.memory,
        "free_memory": device.free_memory,
    })
}

fn as_line(device: &Device) -> String {
    let memory = match device.memory {
        0 => String::new(),
        total => format!(" ({} of {} free)", BinaryBytes(device.free_memory), BinaryBytes(total)),
    };
    format!("{device}: {}{memory}", device.name)
}

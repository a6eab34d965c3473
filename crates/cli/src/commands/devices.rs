//! `brisq devices`

use std::path::PathBuf;

use anyhow::Result;
use brisq::{Backends, Device};
use indicatif::BinaryBytes;
use serde_json::{Value as Json, json};

use crate::console;

#[derive(clap::Args)]
pub(crate) struct Devices {
    /// Print a JSON list, with memory in bytes
    #[arg(long)]
    json: bool,
    /// Look for backend plugins in this folder first
    #[arg(long, value_name = "FOLDER")]
    backend_dir: Option<PathBuf>,
}

impl Devices {
    pub(crate) fn execute(self) -> Result<()> {
        let (devices, skipped) = Backends::discover(self.backend_dir.as_deref()).devices();
        if self.json {
            console::print_line(format_args!("{:#}", Json::from_iter(devices.iter().map(as_json))))?;
        } else {
            devices.iter().map(as_line).try_for_each(console::print_line)?;
        }
        skipped.iter().for_each(|skipped| log::warn!("skipped {skipped}"));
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

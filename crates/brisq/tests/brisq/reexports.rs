//! The released items that `brisq` takes from the runtime, which `cargo xtask semver` can't follow. This file stops
//! compiling if one of them changes.
#![allow(dead_code, reason = "compiling is the check")]

use std::path::{Path, PathBuf};

use brisq::{Backends, Device, DeviceKind, Error, ErrorKind, Input, Plugin, Reading, Skipped};

fn errors(error: Error) -> Box<dyn std::error::Error + Send + Sync> {
    use ErrorKind::*;
    let _: [ErrorKind; 8] =
        [error.kind(), Invalid, ContextExceeded, Model, Download, OutOfMemory, Device, ModelChanged];
    let _: Option<(usize, usize)> = error.overflow();
    let _: bool = error.overflow_is_lower_bound();
    let _: fn(brisq::ImageError) -> Error = Error::from;
    let _: fn(tensor_ir::Error) -> Error = Error::from;
    error.into()
}

fn devices(folder: Option<&Path>) -> brisq::Result<Plugin> {
    let backends = Backends::discover(folder);
    let (devices, skipped): (Vec<Device>, Vec<Skipped>) = backends.devices();
    let Device { backend, index, name, kind, memory, free_memory, .. } = devices[0].clone();
    let _: (&str, usize, String, DeviceKind, u64, u64) = (backend, index, name, kind, memory, free_memory);
    let Skipped { path, reason, .. } = skipped[0].clone();
    let _: (Option<PathBuf>, String) = (path, reason);
    Ok(backends.find("cpu")?.plugin())
}

fn evaluation<'t>(tokens: &'t [u32], reading: Reading<'_>) -> Input<'t> {
    let _: (&str, usize, &[f32]) = (reading.name, reading.width, reading.values);
    let _: Option<(usize, &[u32])> = reading.experts;
    Input::new(0, tokens).with_logits(0..1).with_last_logits().with_total_len(1)
}

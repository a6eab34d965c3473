//! The devices that models can be loaded on.

use std::ffi::{CString, c_char};
use std::ptr;

use brisq::{Backends, DeviceKind};

use crate::pointers::{c_string, create, free, optional_path};
use crate::status::brisq_status;
use brisq_device_kind::*;

/// The sort of a device.
#[repr(C)]
pub enum brisq_device_kind {
    /// The host's processor.
    BRISQ_DEVICE_CPU = 0,
    /// A GPU with memory of its own.
    BRISQ_DEVICE_GPU = 1,
    /// A GPU that shares the host's memory.
    BRISQ_DEVICE_INTEGRATED_GPU = 2,
    /// A neural accelerator.
    BRISQ_DEVICE_NPU = 3,
    /// An accelerator's interface, served by the host's processor. It is used only when it is named.
    BRISQ_DEVICE_SOFTWARE = 4,
}

/// A device. It belongs to its list.
#[repr(C)]
pub struct brisq_device {
    /// What selects it in `brisq_load_options`, such as "cuda0".
    pub id: *const c_char,
    /// The product's name.
    pub name: *const c_char,
    /// Its sort.
    pub kind: brisq_device_kind,
    /// Its memory in bytes, or zero if unknown.
    pub memory: u64,
    /// The part of that memory that was free when it was listed.
    pub free_memory: u64,
}

/// A list of devices. It never changes, so calls may overlap.
pub struct brisq_devices {
    /// Each with the strings that it points to.
    found: Vec<(brisq_device, [CString; 2])>,
    skipped: Vec<CString>,
}

fn describe(device: &brisq::Device) -> (brisq_device, [CString; 2]) {
    let kind = match device.kind {
        DeviceKind::Cpu => BRISQ_DEVICE_CPU,
        DeviceKind::Gpu => BRISQ_DEVICE_GPU,
        DeviceKind::IntegratedGpu => BRISQ_DEVICE_INTEGRATED_GPU,
        DeviceKind::Npu => BRISQ_DEVICE_NPU,
        _ => BRISQ_DEVICE_SOFTWARE,
    };
    let strings = [c_string(&device.to_string()), c_string(&device.name)];
    let [id, name] = strings.each_ref().map(|string| string.as_ptr());
    (brisq_device { id, name, kind, memory: device.memory, free_memory: device.free_memory }, strings)
}

/// Lists the devices of every backend. `backend_dir` is as in `brisq_load_options`, and may be null.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn brisq_devices_list(
    backend_dir: *const c_char,
    devices: *mut *mut brisq_devices,
) -> brisq_status {
    // SAFETY: the header's contract.
    unsafe {
        create(devices, "devices", || {
            let (found, skipped) = Backends::discover(optional_path(backend_dir, "backend_dir")?.as_deref()).devices();
            let skipped = skipped.iter().map(|skipped| c_string(&skipped.to_string())).collect();
            Ok(brisq_devices { found: found.iter().map(describe).collect(), skipped })
        })
    }
}

/// The device at `index`, or null past the last.
#[unsafe(no_mangle)]
pub extern "C" fn brisq_devices_get(devices: Option<&brisq_devices>, index: usize) -> *const brisq_device {
    devices.and_then(|devices| devices.found.get(index)).map_or(ptr::null(), |(device, _)| device)
}

/// The unusable backend at `index`, as its file and the reason, or null past the last.
#[unsafe(no_mangle)]
pub extern "C" fn brisq_devices_skipped(devices: Option<&brisq_devices>, index: usize) -> *const c_char {
    devices.and_then(|devices| devices.skipped.get(index)).map_or(ptr::null(), |reason| reason.as_ptr())
}

/// Frees a list, with its devices and strings.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn brisq_devices_free(devices: *mut brisq_devices) {
    // SAFETY: the header's contract.
    unsafe { free(devices) }
}

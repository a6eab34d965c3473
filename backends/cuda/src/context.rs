//! A GPU's primary context, which all of a process shares.
#![allow(unsafe_code)]

use std::sync::Mutex;
use std::time::{Duration, Instant};

use brisq_simt::Handle;
use cudarc::driver::sys::CUdevice;
use tensor_ir::Result;

use crate::api::call;

/// Asking for free memory takes a context, and starting one takes tenths of a second. Loading a model lists the devices
/// several times, so the answer for a GPU that this process isn't using is believed for this long.
const BELIEVED_FOR: Duration = Duration::from_secs(3);

pub(crate) struct Context {
    device: CUdevice,
    handle: Handle,
}

impl Context {
    /// `device` is one that the driver gave.
    pub(crate) fn retain(device: CUdevice) -> Result<Self> {
        let mut context = std::ptr::null_mut();
        // SAFETY: the driver is loaded, since it gave a device.
        unsafe { call!(cuDevicePrimaryCtxRetain(&mut context, device)) }?;
        Ok(Self { device, handle: Handle(context.cast()) })
    }

    pub(crate) fn enter<T>(&self, work: impl FnOnce() -> Result<T>) -> Result<T> {
        // SAFETY: the context is retained.
        unsafe { call!(cuCtxPushCurrent_v2(self.handle.0.cast())) }?;
        let outcome = work();
        // SAFETY: it pops what was just pushed. That fails only on a lost device, which the next call reports.
        let _ = unsafe { call!(cuCtxPopCurrent_v2(&mut std::ptr::null_mut())) };
        outcome
    }
}

impl Drop for Context {
    fn drop(&mut self) {
        // SAFETY: it was retained once.
        let _ = unsafe { call!(cuDevicePrimaryCtxRelease_v2(self.device)) };
    }
}

pub(crate) fn free_memory(device: CUdevice) -> Result<usize> {
    static IDLE: Mutex<Vec<(CUdevice, Instant, usize)>> = Mutex::new(Vec::new());
    let mut idle = IDLE.lock().unwrap_or_else(|poisoned| poisoned.into_inner());
    let (mut flags, mut is_active, mut free, mut total) = (0, 0, 0, 0);
    // SAFETY: the driver is loaded, since it gave a device.
    unsafe { call!(cuDevicePrimaryCtxGetState(device, &mut flags, &mut is_active)) }?;
    idle.retain(|(_, asked, _)| asked.elapsed() < BELIEVED_FOR);
    if let Some(&(_, _, free)) = idle.iter().find(|known| known.0 == device && is_active == 0) {
        return Ok(free);
    }
    // SAFETY: a context is current.
    Context::retain(device)?.enter(|| unsafe { call!(cuMemGetInfo_v2(&mut free, &mut total)) })?;
    idle.extend((is_active == 0).then(|| (device, Instant::now(), free)));
    Ok(free)
}

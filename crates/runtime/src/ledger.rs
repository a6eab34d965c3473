//! The memory that the models of this process have booked on each device.
//!
//! A device's own figure of free memory is not enough to plan by. It misses a model that is still loading and a KV
//! cache that hasn't filled yet, and some drivers never lower it.

use std::collections::BTreeMap;
use std::sync::{Mutex, MutexGuard, PoisonError};

use crate::Device;
use crate::backends::DeviceId;

/// A device has an account for as long as something is booked on it.
static ACCOUNTS: Mutex<BTreeMap<DeviceId, Account>> = Mutex::new(BTreeMap::new());

#[derive(Default)]
struct Account {
    /// The most free memory that the device has reported since the account was opened.
    capacity: u64,
    booked: u64,
}

/// Memory that a model counts on. Dropping the booking returns it.
pub(crate) struct Booking {
    device: DeviceId,
    bytes: u64,
}

impl Booking {
    pub(crate) fn new(device: &Device, bytes: u64) -> Self {
        if bytes > 0 {
            let mut accounts = accounts();
            let account = accounts.entry(device.id()).or_default();
            account.capacity = account.capacity.max(device.free_memory);
            account.booked = account.booked.saturating_add(bytes);
        }
        Self { device: device.id(), bytes }
    }
}

impl Drop for Booking {
    fn drop(&mut self) {
        let mut accounts = accounts();
        let Some(account) = accounts.get_mut(&self.device) else { return };
        account.booked = account.booked.saturating_sub(self.bytes);
        if account.booked == 0 {
            accounts.remove(&self.device);
        }
    }
}

/// The memory that this process could take on a device if it had no models there, and how much of that is booked.
pub(crate) fn capacity_and_booked(device: &Device) -> (u64, u64) {
    match accounts().get(&device.id()) {
        Some(account) => (account.capacity.max(device.free_memory), account.booked),
        None => (device.free_memory, 0),
    }
}

fn accounts() -> MutexGuard<'static, BTreeMap<DeviceId, Account>> {
    ACCOUNTS.lock().unwrap_or_else(PoisonError::into_inner)
}

//! The tests that need a driver.

mod extremes;
#[cfg(target_os = "linux")]
mod faults;
mod suite;

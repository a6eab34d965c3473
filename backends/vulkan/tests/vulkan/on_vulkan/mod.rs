//! The tests that need a driver.

#[cfg(target_os = "linux")]
mod faults;
mod suite;

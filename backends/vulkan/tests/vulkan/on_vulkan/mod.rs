//! The tests that need a driver.

#[cfg(target_os = "linux")]
mod faults;
mod suite;

/// Says that a test is left out, unless that is forbidden.
fn skip(reason: impl std::fmt::Display) {
    assert!(std::env::var("BRISQ_TEST_STRICT").as_deref() != Ok("1"), "{reason}");
    eprintln!("skipped: {reason}");
}

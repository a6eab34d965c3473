//! Setting variables for CANN, in a process whose other threads may be reading the environment.
//!
//! `set_var` can free the list that a reader is going through, and neither C nor a plugin shares the app's lock on it.
//! So the old list is left as it is, and a new one takes its place.

use std::ffi::{OsString, c_char};
use std::{env, ptr};

/// Adds or replaces variables. Each call leaks a copy of the environment.
pub(super) fn set(variables: Vec<(OsString, OsString)>) {
    if variables.is_empty() {
        return;
    }
    let kept = Vec::from_iter(env::vars_os().filter(|old| variables.iter().all(|new| new.0 != old.0)));
    let entry = |(name, value): &(OsString, OsString)| {
        [name.as_encoded_bytes(), b"=", value.as_encoded_bytes(), b"\0"].concat().leak().as_mut_ptr().cast::<c_char>()
    };
    let list = Vec::from_iter(kept.iter().chain(&variables).map(entry).chain([ptr::null_mut()])).leak();
    // SAFETY: that is such a list. Whoever changes the environment has to keep all other threads from using it, so no
    // one does so now.
    unsafe { publish(list) };
}

/// # Safety
/// `list` has `name=value` strings that last for good, and then null. No other thread is changing the environment.
#[cfg(target_os = "linux")]
unsafe fn publish(list: &'static mut [*mut c_char]) {
    use std::sync::atomic::{AtomicPtr, Ordering};

    unsafe extern "C" {
        static environ: AtomicPtr<*mut c_char>;
    }
    // SAFETY: POSIX lets a program point it at a list of its own. A reader gets the old list or the new, each whole.
    unsafe { environ.store(list.as_mut_ptr(), Ordering::Release) };
}

/// CANN is never loaded here.
#[cfg(not(target_os = "linux"))]
unsafe fn publish(_list: &'static mut [*mut c_char]) {}

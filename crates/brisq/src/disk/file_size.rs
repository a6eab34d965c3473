//! The process's limit on file sizes. A write beyond it raises a signal, which would end the app that links brisq.

use std::io;

/// Fails if a file of this length may not be written.
pub(super) fn check(bytes: u64) -> io::Result<()> {
    match limit() {
        Some(limit) if bytes > limit => {
            let problem = format!("a file of {bytes} bytes is over the limit on file sizes (ulimit -f)");
            Err(io::Error::new(io::ErrorKind::FileTooLarge, problem))
        }
        _ => Ok(()),
    }
}

#[cfg(unix)]
#[allow(unsafe_code, reason = "only the C library can tell")]
#[allow(clippy::unnecessary_cast, reason = "the limit has 32 bits on some systems")]
fn limit() -> Option<u64> {
    let mut limit = libc::rlimit { rlim_cur: 0, rlim_max: 0 };
    // SAFETY: the call writes only to `limit`.
    let status = unsafe { libc::getrlimit(libc::RLIMIT_FSIZE, &raw mut limit) };
    (status == 0 && limit.rlim_cur != libc::RLIM_INFINITY).then_some(limit.rlim_cur as u64)
}

#[cfg(not(unix))]
fn limit() -> Option<u64> {
    None
}

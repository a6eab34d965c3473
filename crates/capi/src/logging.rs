//! Notices, for a callback of the app's.

use std::ffi::{c_char, c_void};
use std::sync::{PoisonError, RwLock};

use crate::pointers::c_string;

/// Takes a notice and its level: 1 for errors, 2 for warnings, 3 for information and 4 for details. It may be called
/// from several threads at once, and must not call brisq.
pub type brisq_log_fn = Option<unsafe extern "C" fn(level: u32, message: *const c_char, context: *mut c_void)>;

/// The callback, and the address of its context.
struct Logger(RwLock<(brisq_log_fn, usize)>);
static LOGGER: Logger = Logger(RwLock::new((None, 0)));

impl log::Log for Logger {
    fn enabled(&self, metadata: &log::Metadata<'_>) -> bool {
        ["brisq", "tensor_ir"].iter().any(|ours| metadata.target().starts_with(ours))
    }

    fn log(&self, record: &log::Record<'_>) {
        let target = self.0.read().unwrap_or_else(PoisonError::into_inner);
        if let (Some(callback), context) = *target
            && self.enabled(record.metadata())
        {
            let (message, context) = (c_string(&record.args().to_string()), context as *mut c_void);
            // SAFETY: the app keeps both valid until it sets others, which waits for this lock.
            unsafe { callback(record.level() as u32, message.as_ptr(), context) };
        }
    }

    fn flush(&self) {}
}

/// Sends notices up to `level` to `callback`, or with null nowhere, which is the default. Once this returns, the
/// previous callback is out of use. Call it before loading, since a plugin learns the level then.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn brisq_set_log(callback: brisq_log_fn, context: *mut c_void, level: u32) {
    *LOGGER.0.write().unwrap_or_else(PoisonError::into_inner) = (callback, context as usize);
    // It fails only when it has been done before.
    let _ = log::set_logger(&LOGGER);
    log::set_max_level(log::LevelFilter::iter().nth(level as usize).unwrap_or(log::LevelFilter::max()));
}

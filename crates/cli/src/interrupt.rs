//! Ctrl-C as a request to stop the work at hand.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, LazyLock};

use signal_hook::consts::SIGINT;
use signal_hook::flag;

/// What shells report for a program that Ctrl-C ended.
pub(crate) const EXIT_STATUS: u8 = 130;

/// While this is set, Ctrl-C ends the program as usual. Otherwise it sets this.
static FATAL: LazyLock<Arc<AtomicBool>> = LazyLock::new(|| {
    let fatal = Arc::new(AtomicBool::new(true));
    let registered = flag::register_conditional_default(SIGINT, Arc::clone(&fatal))
        .and_then(|_| flag::register(SIGINT, Arc::clone(&fatal)));
    if let Err(error) = registered {
        log::warn!("Ctrl-C will end the program: {error}");
    }
    fatal
});

/// Catches one Ctrl-C while it lives. A second one ends the program, in case the work is stuck.
pub(crate) struct Interrupt(());

impl Interrupt {
    pub(crate) fn catch() -> Self {
        FATAL.store(false, Ordering::SeqCst);
        Self(())
    }

    pub(crate) fn happened(&self) -> bool {
        FATAL.load(Ordering::SeqCst)
    }
}

impl Drop for Interrupt {
    fn drop(&mut self) {
        FATAL.store(true, Ordering::SeqCst);
    }
}

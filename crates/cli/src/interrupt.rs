//! Ctrl-C as a request to stop the work at hand.

use std::fmt;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, LazyLock, Once};

use signal_hook::consts::{SIGINT, SIGTERM};
use signal_hook::flag;

/// What shells report for a program that Ctrl-C ended.
pub(crate) const EXIT_STATUS: u8 = 130;

/// While this is set, Ctrl-C ends the program as usual. Otherwise it sets this.
static FATAL: LazyLock<Arc<AtomicBool>> = LazyLock::new(|| {
    let fatal = Arc::new(AtomicBool::new(true));
    register(SIGINT, &fatal);
    fatal
});

fn register(signal: i32, fatal: &Arc<AtomicBool>) {
    let registered = flag::register_conditional_default(signal, Arc::clone(fatal))
        .and_then(|_| flag::register(signal, Arc::clone(fatal)));
    if let Err(error) = registered {
        log::warn!("Ctrl-C will end the program: {error}");
    }
}

/// The work was interrupted, with this outcome.
#[derive(Debug)]
pub(crate) struct Stopped(pub(crate) String);

impl fmt::Display for Stopped {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "cancelled; {}", self.0)
    }
}

impl std::error::Error for Stopped {}

/// Catches one Ctrl-C while it lives. A second one ends the program, in case the work is stuck.
pub(crate) struct Interrupt(());

impl Interrupt {
    pub(crate) fn catch() -> Self {
        FATAL.store(false, Ordering::SeqCst);
        Self(())
    }

    /// Also catches the other signals that would leave an unfinished file: `kill`'s, and that of a limit on file
    /// sizes, which then becomes a failed write.
    pub(crate) fn catch_while_writing() -> Self {
        static OTHERS: Once = Once::new();
        OTHERS.call_once(|| {
            register(SIGTERM, &FATAL);
            #[cfg(unix)]
            let _ = flag::register(signal_hook::consts::SIGXFSZ, Arc::default());
        });
        Self::catch()
    }

    /// Fails once it has happened, for work whose file is not finished.
    pub(crate) fn proceed(&self) -> Result<(), Stopped> {
        if self.happened() { Err(Stopped("nothing was written".into())) } else { Ok(()) }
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

//! Ctrl-C and other signals as a request to stop the work at hand.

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

/// Set while no [`Interrupt`] lives.
static UNCAUGHT: LazyLock<Arc<AtomicBool>> = LazyLock::new(|| Arc::new(AtomicBool::new(true)));

/// Turns a write beyond the limit on file sizes into an error. By default its signal would end the program.
pub(crate) fn survive_file_size_limit() {
    #[cfg(unix)]
    if let Err(error) = flag::register(signal_hook::consts::SIGXFSZ, Arc::default()) {
        log::warn!("a limit on file sizes will end the program: {error}");
    }
}

/// A terminal that closes may signal twice, so a second hangup is no more fatal than the first.
#[cfg(unix)]
fn register_hangup() {
    use signal_hook::consts::SIGHUP;

    // Under `nohup` the work is meant to go on.
    if is_ignored(SIGHUP) {
        return;
    }
    let registered = flag::register_conditional_default(SIGHUP, Arc::clone(&UNCAUGHT))
        .and_then(|_| flag::register(SIGHUP, Arc::clone(&FATAL)));
    if let Err(error) = registered {
        log::warn!("closing the terminal will end the program at once: {error}");
    }
}

#[cfg(unix)]
#[allow(unsafe_code, reason = "only the C library can tell")]
fn is_ignored(signal: i32) -> bool {
    // SAFETY: the struct is plain data, for which zeros are valid.
    let mut action: libc::sigaction = unsafe { std::mem::zeroed() };
    // SAFETY: with a null new action the call changes nothing, and it writes only to `action`.
    let status = unsafe { libc::sigaction(signal, std::ptr::null(), &raw mut action) };
    status == 0 && action.sa_sigaction == libc::SIG_IGN
}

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
        UNCAUGHT.store(false, Ordering::SeqCst);
        Self(())
    }

    /// Also catches the other signals that would leave an unfinished file: `kill`'s, and a closing terminal's.
    pub(crate) fn catch_while_writing() -> Self {
        static OTHERS: Once = Once::new();
        OTHERS.call_once(|| {
            register(SIGTERM, &FATAL);
            #[cfg(unix)]
            register_hangup();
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
        UNCAUGHT.store(true, Ordering::SeqCst);
        FATAL.store(true, Ordering::SeqCst);
    }
}

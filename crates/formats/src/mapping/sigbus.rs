//! Surviving a read from a mapped file that has been truncated.
//!
//! The system answers such a read with SIGBUS, which by default ends the process. The handler here maps zeros over
//! the file and notes that. The read then goes on, and its result is thrown away at the mapping's next check. Any
//! other SIGBUS goes to whoever handled it before.

use std::ffi::{c_int, c_void};
use std::mem;
use std::ops::Range;
use std::sync::{Mutex, MutexGuard, OnceLock, PoisonError};

struct Region {
    addresses: Range<usize>,
    has_faulted: bool,
}

/// No thread reads a mapping while it holds this lock, so the handler never waits for its own thread.
static REGIONS: Mutex<Vec<Region>> = Mutex::new(Vec::new());
static PREVIOUS: OnceLock<libc::sigaction> = OnceLock::new();

fn regions() -> MutexGuard<'static, Vec<Region>> {
    REGIONS.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Protects one mapping. It must be dropped before that is unmapped.
pub(super) struct Guard {
    start: usize,
}

impl Guard {
    pub(super) fn new(mapping: &memmap2::Mmap) -> Self {
        PREVIOUS.get_or_init(install_handler);
        let start = mapping.as_ptr() as usize;
        regions().push(Region { addresses: start..start + mapping.len(), has_faulted: false });
        Self { start }
    }

    /// Whether zeros have taken the file's place.
    pub(super) fn has_faulted(&self) -> bool {
        regions().iter().any(|region| region.addresses.start == self.start && region.has_faulted)
    }
}

impl Drop for Guard {
    fn drop(&mut self) {
        regions().retain(|region| region.addresses.start != self.start);
    }
}

/// Returns the action that it replaces.
fn install_handler() -> libc::sigaction {
    // SAFETY: zeros are a valid `sigaction`, and the handler has the signature that `SA_SIGINFO` calls for.
    unsafe {
        let mut action: libc::sigaction = mem::zeroed();
        let mut previous: libc::sigaction = mem::zeroed();
        action.sa_sigaction = handle as *const () as usize;
        action.sa_flags = libc::SA_SIGINFO | libc::SA_ONSTACK;
        libc::sigaction(libc::SIGBUS, &action, &mut previous);
        previous
    }
}

extern "C" fn handle(signal: c_int, info: *mut libc::siginfo_t, context: *mut c_void) {
    // SAFETY: the system passes a valid `siginfo_t`.
    let (code, address) = unsafe { ((*info).si_code, (*info).si_addr() as usize) };
    // A signal that was sent has no address, and may have interrupted the holder of the lock.
    let is_fault = matches!(code, libc::BUS_ADRALN | libc::BUS_ADRERR | libc::BUS_OBJERR);
    if !(is_fault && map_zeros_around(address)) {
        pass_on(signal, info, context);
    }
}

/// Says whether the address is in a protected mapping, and can now be read.
fn map_zeros_around(address: usize) -> bool {
    let mut regions = regions();
    let Some(region) = regions.iter_mut().find(|region| region.addresses.contains(&address)) else { return false };
    region.has_faulted = true;
    let start = region.addresses.start as *mut c_void;
    let flags = libc::MAP_FIXED | libc::MAP_PRIVATE | libc::MAP_ANON;
    // SAFETY: the range is a whole read-only mapping of this crate, which stays mapped while its region is listed.
    unsafe { libc::mmap(start, region.addresses.len(), libc::PROT_READ, flags, -1, 0) == start }
}

fn pass_on(signal: c_int, info: *mut libc::siginfo_t, context: *mut c_void) {
    type Plain = extern "C" fn(c_int);
    type WithInfo = extern "C" fn(c_int, *mut libc::siginfo_t, *mut c_void);
    let previous = PREVIOUS.get().filter(|action| ![libc::SIG_DFL, libc::SIG_IGN].contains(&action.sa_sigaction));
    // SAFETY: the flags of an action tell its handler's signature. `signal` and `raise` may be called in a handler.
    unsafe {
        match previous {
            Some(action) if action.sa_flags & libc::SA_SIGINFO != 0 => {
                mem::transmute::<usize, WithInfo>(action.sa_sigaction)(signal, info, context)
            }
            Some(action) => mem::transmute::<usize, Plain>(action.sa_sigaction)(signal),
            None => {
                libc::signal(signal, libc::SIG_DFL);
                libc::raise(signal);
            }
        }
    }
}

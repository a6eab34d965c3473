//! Loading the driver, and telling it how to fail.
#![allow(unsafe_code)]

use std::path::Path;
use std::sync::{Mutex, MutexGuard, OnceLock, PoisonError};

use libloading::Library;

use crate::build::{ALIASES, CORE, build, obstacle};

/// What the driver has done so far.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[repr(C)]
pub(crate) struct Counts {
    /// Objects and contexts that exist.
    pub(crate) live: u64,
    /// Allocations, modules, graphs and streams.
    pub(crate) made: u64,
    /// Launches of a kernel or a graph.
    pub(crate) submissions: u64,
    pub(crate) downloads: u64,
    pub(crate) waits: u64,
    /// The faults that it was asked for, and has had.
    pub(crate) faults: u64,
}

/// What goes wrong, after so many allocations or calls have succeeded.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Fault {
    /// One allocation fails.
    OutOfMemory(i64),
    /// Every call fails from then on.
    LostDevice(i64),
}

/// The driver, for one test at a time. Backends in this process find it in place of any real one.
pub struct StandIn {
    core: &'static Library,
    _turn: MutexGuard<'static, ()>,
}

impl StandIn {
    /// Builds and loads the driver in `stand-in` under `CARGO_TARGET_TMPDIR`, or panics if it can't be built.
    /// A test must call it before it does anything else.
    pub fn get(target_tmpdir: &str) -> Self {
        static LOADED: OnceLock<Result<[Library; 5], String>> = OnceLock::new();
        static TURN: Mutex<()> = Mutex::new(());
        let loaded =
            LOADED.get_or_init(|| obstacle().map_or_else(|| Ok(load(&Path::new(target_tmpdir).join("stand-in"))), Err));
        let [core, ..] = loaded.as_ref().unwrap();
        let stand_in = Self { core, _turn: TURN.lock().unwrap_or_else(PoisonError::into_inner) };
        stand_in.fail(None);
        stand_in.set_spoilt(false);
        stand_in.tune("");
        stand_in
    }

    /// Has the tensor cores give wrong results, for the rest of the test.
    pub fn spoil_tensor_cores(&self) {
        self.set_spoilt(true);
    }

    fn set_spoilt(&self, is_spoilt: bool) {
        // SAFETY: this is the function's type.
        unsafe { self.core.get::<extern "C" fn(bool) -> i32>("stand_in_spoil") }.unwrap()(is_spoilt);
    }

    /// Sets `BRISQ_GPU_TUNE`, for the rest of the test.
    pub fn tune(&self, tuning: &str) {
        // SAFETY: the other tests are waiting for their turn, so no C code reads the environment.
        unsafe { std::env::set_var("BRISQ_GPU_TUNE", tuning) };
    }

    /// Plans a fault, or with `None` mends the device.
    pub(crate) fn fail(&self, fault: Option<Fault>) {
        let (allocations, calls) = match fault {
            Some(Fault::OutOfMemory(after)) => (after, -1),
            Some(Fault::LostDevice(after)) => (-1, after),
            None => (-1, -1),
        };
        // SAFETY: this is the function's type.
        unsafe { self.core.get::<extern "C" fn(i64, i64) -> i32>("stand_in_fail") }.unwrap()(allocations, calls);
    }

    pub(crate) fn counts(&self) -> Counts {
        let mut counts = Counts::default();
        // SAFETY: this is the function's type.
        unsafe { self.core.get::<extern "C" fn(&mut Counts) -> i32>("stand_in_count") }.unwrap()(&mut counts);
        counts
    }
}

/// Once a library is loaded, the system gives it to whoever asks for its name.
fn load(folder: &Path) -> [Library; 5] {
    build(folder).unwrap();
    // SAFETY: every test starts by waiting for this function, so no other thread reads the environment.
    unsafe {
        std::env::set_var("BRISQ_KERNEL_CACHE", folder.join("cache"));
        std::env::remove_var("BRISQ_NVRTC");
    }
    let [cuda, nvrtc, hip, hiprtc] = ALIASES;
    // SAFETY: they were just built.
    [CORE, cuda, nvrtc, hip, hiprtc].map(|name| unsafe { Library::new(folder.join(name)) }.unwrap())
}

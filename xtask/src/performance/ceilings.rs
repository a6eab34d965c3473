//! What this machine can do at most: reading memory bounds generation, and int8 multiply-adds bound prompts.

use std::thread;
use std::time::Instant;

use anyhow::{Context, Result};
use memmap2::MmapMut;

use super::loops::Loops;
use super::median;

/// The threads share this much memory, which is far more than any cache holds.
const TOTAL_BYTES: usize = 1 << 30;
const LEAST_BYTES_FOR_A_THREAD: usize = 128 << 20;

/// About 50 ms of multiply-adds.
const MULTIPLY_STEPS: usize = 20_000_000;
const TRIES: usize = 11;

/// For each second, over all threads.
#[derive(Clone, Copy)]
pub(super) struct Ceilings {
    pub(super) bytes_read: f64,
    pub(super) multiply_adds: f64,
}

pub(super) struct Meter {
    loops: Loops,
    /// One for each thread.
    buffers: Vec<MmapMut>,
}

impl Meter {
    pub(super) fn new(threads: usize) -> Result<Self> {
        let bytes = (TOTAL_BYTES / threads).max(LEAST_BYTES_FOR_A_THREAD);
        let buffers = (0..threads).map(|_| buffer(bytes)).collect::<Result<_>>()?;
        Ok(Self { loops: Loops::detect()?, buffers })
    }

    pub(super) fn measure(&self) -> Ceilings {
        Ceilings {
            bytes_read: self.rate(|buffer| self.loops.read(buffer)),
            multiply_adds: self.rate(|_| self.loops.multiply(MULTIPLY_STEPS)),
        }
    }

    /// The median rate of a job that every thread runs at once, and that returns how much it did.
    fn rate(&self, job: impl Fn(&[u8]) -> usize + Sync) -> f64 {
        let try_once = |_| {
            let start = Instant::now();
            let done: usize = thread::scope(|scope| {
                let threads: Vec<_> = self.buffers.iter().map(|buffer| scope.spawn(|| job(buffer))).collect();
                threads.into_iter().map(|thread| thread.join().expect("the loops don't panic")).sum()
            });
            done as f64 / start.elapsed().as_secs_f64()
        };
        median((0..TRIES).map(try_once)).expect("there are several tries")
    }
}

fn buffer(bytes: usize) -> Result<MmapMut> {
    let mut buffer = MmapMut::map_anon(bytes).context("there is too little memory to measure the ceilings")?;
    // A kernel that refuses has no huge pages for the programs either.
    #[cfg(target_os = "linux")]
    let _ = buffer.advise(memmap2::Advice::HugePage);
    // Pages that were never written would all be the same page of zeros.
    buffer.fill(1);
    Ok(buffer)
}

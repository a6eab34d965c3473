//! Times a device on the work that models give it, one kind of kernel at a time.
//!
//! A workload is a chain of ops, each of which waits for the one before, as a model's layers do. Only ids enter the
//! device and one row leaves it, so transfers don't count. On a fast device the chain is repeated within one run, so
//! that starting a run doesn't count either.

mod chain;
mod workload;

use std::fmt;
use std::time::{Duration, Instant};

use tensor_ir::{Device, Program, Result};

use self::chain::Chain;
pub use self::workload::{Size, Work, Workload};

/// What the name of every workload starts with.
pub const PREFIX: &str = "speed/";

/// A shorter run is mostly the cost of starting it and of waiting for its end.
const SHORTEST_RUN: Duration = Duration::from_millis(4);
const MOST_REPEATS: usize = 64;
/// Runs go on for this long, and the quickest counts.
const SAMPLE: Duration = Duration::from_millis(150);

/// The cost of one step of a workload, such as one matmul or one layer's attention.
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub struct Timing {
    /// How long the step takes.
    pub seconds: f64,
    /// The bytes of weights or of the KV cache that the step must read from memory, or zero where that is no limit.
    pub bytes: f64,
    /// The multiply-adds that the step stands for.
    pub multiply_adds: f64,
}

/// Times a workload on a device.
pub fn measure(device: &Device, workload: Workload, size: Size) -> Result<Timing> {
    let mut chain = Chain::new(workload, size, 1)?;
    let mut time = quickest_run(chain.compile(device)?)?;
    if time < SHORTEST_RUN {
        let repeats = (2.0 * SHORTEST_RUN.div_duration_f64(time)) as usize;
        chain = Chain::new(workload, size, repeats.min(MOST_REPEATS))?;
        time = quickest_run(chain.compile(device)?)?;
    }
    let steps = chain.steps as f64;
    Ok(Timing {
        seconds: time.as_secs_f64() / steps,
        bytes: chain.bytes as f64 / steps,
        multiply_adds: chain.multiply_adds as f64 / steps,
    })
}

/// The quickest run is the one that other programs disturbed least. The first only warms the device up.
fn quickest_run(mut program: Program) -> Result<Duration> {
    program.run()?;
    let sample_start = Instant::now();
    let mut quickest = Duration::MAX;
    while quickest == Duration::MAX || sample_start.elapsed() < SAMPLE {
        let run_start = Instant::now();
        program.run()?;
        quickest = quickest.min(run_start.elapsed());
    }
    Ok(quickest)
}

impl fmt::Display for Timing {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:.1} µs", self.seconds * 1e6)?;
        if self.bytes > 0.0 {
            write!(f, ", {:.1} GB/s", self.bytes / self.seconds / 1e9)?;
        }
        if self.multiply_adds > 0.0 {
            write!(f, ", {:.1} G multiply-adds/s", self.multiply_adds / self.seconds / 1e9)?;
        }
        Ok(())
    }
}

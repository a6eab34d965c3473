//! Choosing the kernel for many tokens. All choices give the same bits, so a brief timing on this machine may decide.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use tensor_ir::{DType, Error, Result};

use crate::level::Level;
use crate::matmul::{KERNEL_SCRATCH, PromptKernel, PromptTask, Records, Sums};
use crate::matrices::Matrices;
use crate::memory::Region;
use crate::pool::Pool;

/// The name of the ordinary kernel, which every matrix has.
const DOT_PRODUCTS: &str = "dot";
const NAMES: [&str; 3] = [DOT_PRODUCTS, "tables", "sme"];
/// A prompt kernel gains nothing on a smaller matrix.
const FEWEST_STRIPS: usize = 4;
const TIMED_STRIPS: usize = 16;
const TIMED_ROUNDS: usize = 2;

/// What a choice depends on.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct MatrixClass {
    dtype: DType,
    is_ternary: bool,
    /// What suits a small matrix may not suit the others.
    timed_strips: usize,
}

/// Remembers each choice, so that matrices of one class are timed once.
pub(crate) struct Tuner {
    wanted: Option<&'static str>,
    chosen: HashMap<MatrixClass, &'static str>,
}

impl Tuner {
    /// `option` names the kernel to take wherever a matrix has it.
    pub(crate) fn new(option: Option<&str>) -> Result<Self> {
        let find = |option| {
            let unknown = || Error::invalid(format!("the option prompt_kernel must be one of {}", NAMES.join(", ")));
            NAMES.into_iter().find(|&name| name == option).ok_or_else(unknown)
        };
        Ok(Self { wanted: option.map(find).transpose()?, chosen: HashMap::new() })
    }

    /// The best prompt kernel for a packed matrix, or none if its ordinary kernel is the fastest.
    pub(crate) fn choose(
        &mut self,
        level: &dyn Level,
        pool: &mut Pool,
        matrices: &Matrices,
    ) -> Result<Option<Box<dyn PromptKernel>>> {
        if matrices.strips() < FEWEST_STRIPS {
            return Ok(None);
        }
        let class = MatrixClass {
            dtype: matrices.dtype,
            is_ternary: matrices.is_ternary(),
            timed_strips: matrices.strips().min(TIMED_STRIPS),
        };
        let kernels = level.prompt_kernels(class.dtype, class.is_ternary);
        let name = match self.wanted.or(self.chosen.get(&class).copied()) {
            Some(name) => name,
            None => {
                let name = best(pool, matrices, &kernels)?;
                log::debug!("cpu: prompts on {} take the {name} kernel", matrices.dtype);
                self.chosen.insert(class, name);
                name
            }
        };
        Ok(kernels.into_iter().find(|kernel| kernel.name() == name))
    }
}

fn best(pool: &mut Pool, matrices: &Matrices, kernels: &[Box<dyn PromptKernel>]) -> Result<&'static str> {
    match kernels {
        [] => Ok(DOT_PRODUCTS),
        [only] if only.always_wins() => Ok(only.name()),
        _ => fastest(pool, matrices, kernels),
    }
}

/// Times each kernel with the matrix's first strips and activations of zero. All threads run it at once, since cores
/// may share what it needs, as they do an SME unit. Each has several tasks, so that a phone's big cores take work from
/// its little ones, as in a real run.
fn fastest(pool: &mut Pool, matrices: &Matrices, kernels: &[Box<dyn PromptKernel>]) -> Result<&'static str> {
    let strip_bytes = matrices.strip_bytes();
    let count = matrices.strips().min(TIMED_STRIPS);
    let strips = &matrices.packed()[..count * strip_bytes];
    let tile = kernels.iter().map(|kernel| kernel.tile_tokens()).max().unwrap_or(1);
    // The ordinary kernel unpacks once for a whole sweep, so fewer tokens would be unfair to it.
    let tokens = (matrices.kernel.sweep_tokens() / tile).max(1) * tile;
    let form = matrices.kernel.form();
    let mut prepared = Region::sparse(tokens * form.bytes(matrices.cols()))?;
    // Memory that was never written may all be one page, which would always be in the first-level cache.
    prepared.bytes_mut().fill(0);
    let records = Records { bytes: prepared.bytes_mut(), stride: tokens * form.record_bytes };
    let scratch_bytes = kernels.iter().map(|kernel| kernel.scratch_bytes(count)).max().unwrap_or(0);
    pool.reserve_scratch(scratch_bytes + tokens * size_of::<Sums>() + KERNEL_SCRATCH)?;

    let mut best = (Duration::MAX, DOT_PRODUCTS);
    // The kernels take turns, so that a busy moment can't fall on all of one's rounds.
    for _ in 0..TIMED_ROUNDS {
        let start = Instant::now();
        pool.run(pool.threads() * count, &|task, mut scratch| {
            let sums: &mut [Sums] = scratch.take_slice(tokens);
            sums.fill(Sums::default());
            let strip = &strips[task % count * strip_bytes..][..strip_bytes];
            matrices.kernel.multiply(strip, records, sums, scratch);
        });
        best = best.min((start.elapsed(), DOT_PRODUCTS));
        for kernel in kernels {
            let start = Instant::now();
            pool.run(pool.threads() * (tokens / kernel.tile_tokens()), &|_, scratch| {
                let task = PromptTask { strips, strip_bytes, records, tokens: kernel.tile_tokens(), store: &|_, _| {} };
                kernel.multiply(task, scratch);
            });
            best = best.min((start.elapsed(), kernel.name()));
        }
    }
    Ok(best.1)
}

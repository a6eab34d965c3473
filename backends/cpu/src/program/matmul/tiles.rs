//! The tasks of prompt kernels. Each is a run of strips of one matrix, times one tile of tokens.

use std::ops::Range;

use super::{Context, MatMulStage, Product};
use crate::matmul::{PromptKernel, PromptTask, STRIP_ROWS, Sums};
use crate::memory::Scratch;
use crate::simd::prefetch_to_write;

/// The sums of more strips would fall out of a second-level cache of 512 kB.
const MOST_STRIPS: usize = 32;
/// With fewer strips, what a kernel does once for a task would outweigh what more threads gain.
const FEWEST_STRIPS: usize = 8;
/// Threads that differ in speed finish together only if each has a few tasks.
const TASKS_PER_THREAD: usize = 2;

/// How one product is cut into tasks in one run.
#[derive(Clone, Copy, Default)]
pub(super) struct Tiling {
    /// How many of the first places the prompt kernel takes.
    pub(super) places: usize,
    tiles: usize,
    runs: usize,
}

impl Tiling {
    fn new(kernel: &dyn PromptKernel, strips: usize, places: usize, threads: usize) -> Self {
        let leftover = places % kernel.tile_tokens();
        let places = if leftover < kernel.fewest_tokens() { places - leftover } else { places };
        let tiles = places.div_ceil(kernel.tile_tokens());
        let wanted_runs = (TASKS_PER_THREAD * threads).div_ceil(tiles.max(1));
        let runs = wanted_runs.min(strips / FEWEST_STRIPS).max(strips.div_ceil(MOST_STRIPS));
        Self { places, tiles, runs }
    }

    fn tasks(&self) -> usize {
        self.tiles * self.runs
    }
}

pub(super) fn scratch_bytes(kernel: &dyn PromptKernel) -> usize {
    kernel.scratch_bytes(MOST_STRIPS)
}

impl MatMulStage {
    /// Decides what each product's prompt kernel takes of this run, and gives the number of their tasks.
    pub(super) fn plan_tiles(&mut self, places: usize, threads: usize) -> usize {
        if self.routing.is_some() {
            return 0;
        }
        for product in &mut self.products {
            let matrices = product.weight.matrices();
            if let Some(kernel) = &matrices.prompt_kernel {
                product.tiling = Tiling::new(&**kernel, matrices.strips(), places, threads);
            }
        }
        let tasks = self.products.iter().map(|product| product.tiling.tasks()).sum();
        // With more threads idle than this, the ordinary kernel's small tasks finish sooner.
        if 3 * tasks >= 2 * threads {
            return tasks;
        }
        for product in &mut self.products {
            product.tiling = Tiling::default();
        }
        0
    }

    /// Runs one of the tasks of all products' tilings.
    ///
    /// # Safety
    /// No other thread has this task, and the preparation is over.
    pub(super) unsafe fn multiply_tile(&self, context: Context<'_>, task: usize, scratch: Scratch<'_>) {
        let (product, task) = self.locate(task, |product| product.tiling.tasks());
        let matrices = product.weight.matrices();
        let kernel = matrices.prompt_kernel.as_deref().expect("only a prompt kernel has tasks");
        // Neighbouring tasks have the same strips, which are then in the last-level cache.
        let strips = product.strips_of_run(task / product.tiling.tiles);
        let first = task % product.tiling.tiles * kernel.tile_tokens();
        let store = |strip: usize, sums: &[Sums]| {
            let start = (strips.start + strip) * STRIP_ROWS;
            let cols = start..matrices.rows.min(start + STRIP_ROWS);
            for (place, sums) in (first..).zip(sums) {
                // SAFETY: these columns of these rows belong to this task.
                let result = unsafe { context.values.result(product.result, place, cols.clone()) };
                prefetch_to_write(result.as_ptr_range().end.cast(), size_of::<Sums>());
                result.copy_from_slice(&sums.as_flattened()[..cols.len()]);
            }
        };
        let strip_bytes = matrices.strip_bytes();
        let task = PromptTask {
            strips: &matrices.packed()[strips.start * strip_bytes..strips.end * strip_bytes],
            strip_bytes,
            // SAFETY: the caller's promise.
            records: unsafe { self.preparation.records(context, product.form, first) },
            tokens: kernel.tile_tokens().min(product.tiling.places - first),
            store: &store,
        };
        kernel.multiply(task, scratch);
    }
}

impl Product {
    /// The strips of one of its tiling's runs.
    fn strips_of_run(&self, index: usize) -> Range<usize> {
        let strips = self.weight.matrices().strips();
        strips * index / self.tiling.runs..strips * (index + 1) / self.tiling.runs
    }
}

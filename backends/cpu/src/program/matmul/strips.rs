//! The tasks of the ordinary kernels. A *part* is one strip of a product, times one batch.
//!
//! A task is one part, or for a single token a few that the kernel reads side by side. A product's parts are then cut
//! into that many runs, and a task has one part of each. So neighbouring tasks go on in the same streams of memory.

use std::ops::Range;

use super::{Batch, Context, MatMulStage, Product};
use crate::matmul::{MOST_STREAMS, STRIP_ROWS, Stream, Sums};
use crate::memory::Scratch;
use crate::pool::Pool;
use crate::simd::prefetch_to_write;

/// Streams make tasks larger, and threads finish together only if each has a few.
const TASKS_PER_THREAD: usize = 8;

pub(super) struct Part<'a> {
    pub(super) batch: &'a Batch,
    /// The strip's index in the batch's matrix.
    pub(super) index: usize,
    pub(super) strip: &'a [u8],
}

/// How a product's parts are dealt to tasks.
#[derive(Clone, Copy, Default)]
pub(super) struct Deal {
    pub(super) first_part: usize,
    parts: usize,
    pub(super) tasks: usize,
}

impl Deal {
    pub(super) fn new(parts: Range<usize>, streams: usize) -> Self {
        Self { first_part: parts.start, parts: parts.len(), tasks: parts.len().div_ceil(streams) }
    }

    pub(super) fn parts_of(self, task: usize) -> impl Iterator<Item = usize> {
        let parts = (0..MOST_STREAMS).map(move |stream| task + stream * self.tasks);
        parts.take_while(move |&part| part < self.parts).map(move |part| self.first_part + part)
    }

    pub(super) fn has_streams(self) -> bool {
        self.tasks < self.parts
    }
}

impl Product {
    /// The streams for one token, in a job that has this many parts in all.
    pub(super) fn streams(&self, parts: usize, threads: usize) -> usize {
        let matrices = self.weight.matrices();
        // Any other strip is packed into scratch, which has room for one.
        let is_packed = self.weight.cached().is_some() || !matrices.packed().is_empty();
        if is_packed { (parts / (TASKS_PER_THREAD * threads)).clamp(1, matrices.kernel.streams()) } else { 1 }
    }
}

impl MatMulStage {
    /// Computes what the prompt kernels left of the products whose weights aren't in a cache.
    pub(super) fn multiply_strips(&mut self, context: Context<'_>, pool: &mut Pool, places: usize) {
        let batches = self.batches.len();
        let parts_left = |product: &Product| {
            let has_rest = product.tiling.places < places && product.weight.cached().is_none();
            if has_rest { batches * product.weight.matrices().strips() } else { 0 }
        };
        let all_parts = self.products.iter().map(parts_left).sum();
        for product in &mut self.products {
            let streams = if batches == places { product.streams(all_parts, pool.threads()) } else { 1 };
            product.deal = Deal::new(0..parts_left(product), streams);
        }

        let tasks = self.products.iter().map(|product| product.deal.tasks).sum();
        pool.run(tasks, &|task, mut scratch| {
            let (product, task) = self.locate(task, |product| product.deal.tasks);
            let matrices = product.weight.matrices();
            let batch_and_strip = |part: usize| (&self.batches[part / matrices.strips()], part % matrices.strips());
            if product.deal.has_streams() {
                let parts = product.deal.parts_of(task).map(batch_and_strip).map(|(batch, index)| Part {
                    batch,
                    index,
                    strip: matrices.packed_strip(batch.matrix, index),
                });
                // SAFETY: each part is in one task.
                return unsafe { self.multiply_streams(context, product, parts, scratch) };
            }
            let (batch, index) = batch_and_strip(task);
            if batch.places.end <= product.tiling.places {
                return;
            }
            let strip = matrices.strip(batch.matrix, index, &mut scratch);
            let strip = strip.expect("only matrices in a cache are read from a file");
            // SAFETY: each part is in one task.
            unsafe { self.multiply(context, product, Part { batch, index, strip }, scratch) };
        });
    }

    /// Where a thread's first stream starts, for one token and matrices that are packed and have no routing.
    pub(super) fn first_strip(&self, thread: usize, threads: usize) -> Option<&[u8]> {
        let strips = |product: &Product| product.weight.matrices().strips();
        let all_parts = self.products.iter().map(strips).sum();
        let tasks = |product: &Product| Deal::new(0..strips(product), product.streams(all_parts, threads)).tasks;
        let all_tasks: usize = self.products.iter().map(tasks).sum();
        let first_task = (all_tasks * thread).div_ceil(threads).min(all_tasks - 1);
        let (product, task) = self.locate(first_task, tasks);
        let matrices = product.weight.matrices();
        (self.routing.is_none() && !matrices.packed().is_empty()).then(|| matrices.packed_strip(0, task))
    }

    /// # Safety
    /// No other task has this part, and the preparation is over.
    pub(super) unsafe fn multiply(
        &self,
        context: Context<'_>,
        product: &Product,
        part: Part<'_>,
        mut scratch: Scratch<'_>,
    ) {
        let Part { batch, index, strip } = part;
        let places = batch.places.start.max(product.tiling.places)..batch.places.end;
        // SAFETY: the caller's promise.
        let records = unsafe { self.preparation.records(context, product.form, self.prepared_place(places.start)) };
        let sums: &mut [Sums] = scratch.take_slice(places.len());
        sums.fill(Sums::default());
        // SAFETY: these results belong to this task, which holds one of them at a time.
        let results = places.map(|place| unsafe { self.result(context, product, place, index) });
        for result in results.clone() {
            prefetch_to_write(result.as_ptr().cast(), size_of_val(result));
        }
        product.weight.matrices().kernel.multiply(strip, records, sums, scratch);
        for (result, sums) in results.zip(sums) {
            store(sums, result);
        }
    }

    /// Multiplies parts whose batches have one place each.
    ///
    /// # Safety
    /// No other task has these parts, and the preparation is over.
    pub(super) unsafe fn multiply_streams<'a>(
        &self,
        context: Context<'a>,
        product: &Product,
        parts: impl Iterator<Item = Part<'a>>,
        scratch: Scratch<'_>,
    ) {
        let mut streams: [Stream<'a>; MOST_STREAMS] = Default::default();
        let mut results: [&mut [f32]; MOST_STREAMS] = Default::default();
        let mut count = 0;
        for Part { batch, index, strip } in parts {
            let place = batch.places.start;
            streams[count].strip = strip;
            // SAFETY: the caller's promise.
            unsafe {
                streams[count].records = self.preparation.records(context, product.form, self.prepared_place(place));
                results[count] = self.result(context, product, place, index);
            }
            prefetch_to_write(results[count].as_ptr().cast(), size_of_val(results[count]));
            count += 1;
        }
        product.weight.matrices().kernel.multiply_streams(&mut streams[..count], scratch);
        for (result, stream) in results.iter_mut().zip(&streams).take(count) {
            store(&stream.sums, result);
        }
    }

    /// A place's results for the `index`th strip of its matrix.
    ///
    /// # Safety
    /// Nothing else uses them.
    #[inline(always)]
    unsafe fn result<'a>(&self, context: Context<'a>, product: &Product, place: usize, index: usize) -> &'a mut [f32] {
        let rows = product.weight.matrices().rows;
        let first = index * STRIP_ROWS;
        let start = self.choice(place) * rows + first;
        // SAFETY: the caller's promise.
        unsafe { context.values.result(product.result, 0, start..start + STRIP_ROWS.min(rows - first)) }
    }
}

/// Copies the sums of the rows that a strip has. A constant length spares most strips a call.
#[inline(always)]
fn store(sums: &Sums, result: &mut [f32]) {
    match result.first_chunk_mut::<STRIP_ROWS>() {
        Some(whole) => *whole = bytemuck::cast(*sums),
        None => result.copy_from_slice(&sums.as_flattened()[..result.len()]),
    }
}

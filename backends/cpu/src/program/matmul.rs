//! A stage of matmuls that share their input. A task is one strip of one matrix, times one batch of rows.

use std::ops::Range;
use std::sync::Arc;

use tensor_ir::{Graph, Op, Result, Value};

use super::values::Values;
use super::{Context, Stage, check_ids};
use crate::matmul::{Form, PANELS, Records, STRIP_ROWS, Sums};
use crate::memory::{LINE, Scratch};
use crate::pool::Pool;
use crate::simd::{LANES, prefetch_to_write};
use crate::tensor::Tensor;

pub(super) struct MatMulStage {
    preparation: Preparation,
    /// Whether the stage before this one does the preparation.
    is_prepared: bool,
    products: Vec<Product>,
    /// Of all products together.
    strips: usize,
    routing: Option<Routing>,
    batch_rows: usize,
    batches: Vec<Batch>,
}

struct Product {
    result: Value,
    weight: Arc<Tensor>,
    /// Which of the preparation's forms its kernel takes.
    form: usize,
}

/// Turns the input into each form that the kernels take. A *place* is a row's index among the prepared rows.
#[derive(Clone)]
pub(super) struct Preparation {
    input: Value,
    /// The values that one product takes from the input.
    cols: usize,
    /// The places for each row of the input: one for each chosen expert.
    choices: usize,
    /// Each form, with a weight whose kernel makes it and its offset in the prepared memory.
    forms: Vec<(Form, Arc<Tensor>, usize)>,
    bytes: usize,
}

/// Neighbouring places that meet the same matrix.
struct Batch {
    matrix: usize,
    places: Range<usize>,
}

/// Sorts the choices by expert, so that each expert's matrices are read once for all its tokens.
struct Routing {
    ids: Value,
    /// For each place, its choice's index in `ids`.
    order: Vec<usize>,
    /// For each expert, the end of its places.
    ends: Vec<usize>,
}

impl Preparation {
    fn places(&self, values: &Values) -> usize {
        values.rows(self.input) * self.choices
    }

    /// # Safety
    /// No other task has this place.
    unsafe fn prepare(&self, context: Context<'_>, place: usize, input: &[f32]) {
        let places = self.places(context.values);
        for (form, weight, offset) in &self.forms {
            for (chunk, values) in input.chunks(form.chunk).enumerate() {
                let start = offset + (chunk * places + place) * form.record_bytes;
                if (chunk + 1) * form.chunk < input.len() {
                    let next = context.prepared.start().wrapping_add(start + places * form.record_bytes);
                    prefetch_to_write(next, form.record_bytes);
                }
                // SAFETY: each place has records of its own.
                weight
                    .matrices()
                    .kernel
                    .prepare(values, unsafe { context.prepared.part_mut(start, form.record_bytes) });
            }
        }
    }

    /// Prepares a row for matmuls with no routing.
    ///
    /// # Safety
    /// No other task has this row.
    pub(super) unsafe fn prepare_row(&self, context: Context<'_>, row: usize) {
        // SAFETY: the caller's promise.
        unsafe { self.prepare(context, row, context.values.row(self.input, row)) };
    }
}

impl Routing {
    fn sort(&mut self, ids: &[u32]) -> Result<()> {
        check_ids("ExpertMatMul", ids, self.ends.len())?;
        self.ends.fill(0);
        ids.iter().for_each(|&id| self.ends[id as usize] += 1);
        // Each count becomes its expert's start, and filling moves that on to its end.
        let mut start = 0;
        self.ends.iter_mut().for_each(|count| start += std::mem::replace(count, start));
        for (choice, &id) in ids.iter().enumerate() {
            self.order[self.ends[id as usize]] = choice;
            self.ends[id as usize] += 1;
        }
        Ok(())
    }
}

impl MatMulStage {
    pub(super) fn new(graph: &Graph, values: &Values, nodes: &[Value]) -> Self {
        let first = graph.node(nodes[0]);
        let choices = first.operands.get(2).map_or(1, |&ids| graph.ty(ids).cols);
        let (places, cols) = (first.ty.rows.bound() * choices, graph.ty(first.operands[1]).cols);
        let mut preparation = Preparation { input: first.operands[0], cols, choices, forms: Vec::new(), bytes: 0 };
        let product = |&result: &Value| {
            let weight = Arc::clone(values.held(graph.node(result).operands[1]));
            let form = weight.matrices().kernel.form();
            let index = preparation.forms.iter().position(|known| known.0 == form).unwrap_or_else(|| {
                preparation.forms.push((form, Arc::clone(&weight), preparation.bytes));
                preparation.bytes += (places * form.bytes(cols)).next_multiple_of(LINE);
                preparation.forms.len() - 1
            });
            Product { result, weight, form: index }
        };
        let products: Vec<Product> = nodes.iter().map(product).collect();
        let routing = match first.op {
            Op::ExpertMatMul(op) => {
                Some(Routing { ids: first.operands[2], order: vec![0; places], ends: vec![0; op.experts] })
            }
            _ => None,
        };
        let batch_rows =
            products.iter().map(|product| product.weight.matrices().kernel.sweep_tokens()).min().unwrap_or(1);
        let batches =
            Vec::with_capacity(places / batch_rows + routing.as_ref().map_or(1, |routing| routing.ends.len()));
        let strips = products.iter().map(|product| product.weight.matrices().strips()).sum();
        Self { preparation, is_prepared: false, products, strips, routing, batch_rows, batches }
    }

    /// Leaves the preparation to the stage before, which has each row in cache. The matmuls must have no routing.
    pub(super) fn hand_over_preparation(&mut self) -> Preparation {
        self.is_prepared = true;
        self.preparation.clone()
    }

    fn plan_batches(&mut self, places: usize) {
        self.batches.clear();
        let mut start = 0;
        for (matrix, &end) in self.routing.as_ref().map_or(&[places][..], |routing| &routing.ends).iter().enumerate() {
            let size = (end - start).div_ceil((end - start).div_ceil(self.batch_rows).max(1)).max(1);
            self.batches
                .extend((start..end).step_by(size).map(|first| Batch { matrix, places: first..end.min(first + size) }));
            start = end;
        }
    }

    /// The product that has a strip of the stage, and the strip's index in it.
    fn locate(&self, mut strip: usize) -> (&Product, usize) {
        for product in &self.products {
            match strip.checked_sub(product.weight.matrices().strips()) {
                Some(later) => strip = later,
                None => return (product, strip),
            }
        }
        unreachable!("the stage has {} strips", self.strips)
    }

    /// The index of a place's choice among all rows' choices.
    fn choice(&self, place: usize) -> usize {
        self.routing.as_ref().map_or(place, |routing| routing.order[place])
    }

    /// # Safety
    /// No other task has this strip of this product for this batch.
    unsafe fn multiply(
        &self,
        context: Context<'_>,
        product: &Product,
        index: usize,
        batch: &Batch,
        mut scratch: Scratch<'_>,
    ) {
        let (matrices, (form, _, offset)) = (product.weight.matrices(), &self.preparation.forms[product.form]);
        let start = offset + batch.places.start * form.record_bytes;
        let records = Records {
            // SAFETY: the preparation is over.
            bytes: unsafe { context.prepared.part(start, self.preparation.bytes - start) },
            stride: self.preparation.places(context.values) * form.record_bytes,
        };
        let sums: &mut [Sums] = scratch.take_slice(batch.places.len());
        let strip = matrices.strip(batch.matrix, index, &mut scratch);
        sums.fill([[0.0; LANES]; PANELS]);
        let (first, width) = (index * STRIP_ROWS, STRIP_ROWS.min(matrices.rows - index * STRIP_ROWS));
        let results = batch.places.clone().map(|place| {
            let start = self.choice(place) * matrices.rows + first;
            // SAFETY: these columns of this choice belong to this task, which holds one such slice at a time.
            unsafe { context.values.result(product.result, 0, start..start + width) }
        });
        results.clone().for_each(|result| prefetch_to_write(result.as_ptr().cast(), size_of_val(result)));
        matrices.kernel.multiply(strip, records, sums, scratch);
        results.zip(sums).for_each(|(result, sums)| result.copy_from_slice(&sums.as_flattened()[..width]));
    }
}

impl Stage for MatMulStage {
    fn run(&mut self, context: Context<'_>, pool: &mut Pool) -> Result<()> {
        let places = self.preparation.places(context.values);
        if let Some(routing) = &mut self.routing {
            // SAFETY: an earlier stage computed the ids.
            routing.sort(unsafe { context.values.all(routing.ids) })?;
        }
        self.plan_batches(places);
        if !self.is_prepared {
            let Preparation { input, cols, choices, .. } = self.preparation;
            let is_shared = context.values.cols(input) == cols;
            // SAFETY: an earlier stage computed the input, and each place is one task.
            pool.run(places, &|place, _| unsafe {
                let part = if is_shared { self.choice(place) / choices } else { self.choice(place) };
                self.preparation.prepare(context, place, &context.values.all(input)[part * cols..][..cols]);
            });
        }
        pool.run(self.batches.len() * self.strips, &|task, scratch| {
            let (product, index) = self.locate(task % self.strips);
            // SAFETY: each task has its own strip and batch.
            unsafe { self.multiply(context, product, index, &self.batches[task / self.strips], scratch) };
        });
        Ok(())
    }

    fn scratch_bytes(&self) -> usize {
        self.batch_rows * size_of::<Sums>()
    }

    fn prepared_bytes(&self) -> usize {
        self.preparation.bytes
    }

    fn first_read(&self, thread: usize, threads: usize) -> Option<*const u8> {
        let (product, index) = self.locate((self.strips * thread).div_ceil(threads).min(self.strips - 1));
        product.weight.matrices().packed_address(index).filter(|_| self.routing.is_none())
    }
}

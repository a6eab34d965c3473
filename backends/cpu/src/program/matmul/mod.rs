//! A stage of matmuls that share their input. Their [`strips`] are multiplied by batches of rows.
//! Where a matrix has a prompt kernel, that takes the first rows, in [`tiles`]. Matrices in a cache are
//! multiplied piece by piece as they arrive, in [`pieces`].

mod pieces;
mod preparation;
mod routing;
mod strips;
mod tiles;

use std::ops::Range;
use std::sync::Arc;

use tensor_ir::{Graph, Op, Result, Value};

use self::pieces::Pieces;
pub(super) use self::preparation::Preparation;
use self::routing::Routing;
use self::strips::Deal;
use self::tiles::Tiling;
use super::values::Values;
use super::{Context, Stage};
use crate::matmul::Sums;
use crate::pool::Pool;
use crate::tensor::Tensor;

/// Preparing fewer values takes less time than handing them to another thread.
const PREPARED_PER_TASK: usize = 4096;

pub(super) struct MatMulStage {
    preparation: Preparation,
    /// Whether the stage before this one does the preparation.
    is_prepared: bool,
    /// Whether all places of this run have the same input, as one token's experts do. Batches then share their records.
    has_one_input: bool,
    products: Vec<Product>,
    routing: Option<Routing>,
    batch_rows: usize,
    batches: Vec<Batch>,
    pieces: Pieces,
}

struct Product {
    result: Value,
    weight: Arc<Tensor>,
    /// Which of the preparation's forms its kernel takes.
    form: usize,
    tiling: Tiling,
    deal: Deal,
}

/// Neighbouring places that meet the same matrix.
struct Batch {
    matrix: usize,
    places: Range<usize>,
}

impl MatMulStage {
    pub(super) fn new(graph: &Graph, values: &Values, nodes: &[Value]) -> Self {
        let first = graph.node(nodes[0]);
        let choices = first.operands.get(2).map_or(1, |&ids| graph.ty(ids).cols);
        let places = first.ty.rows.bound() * choices;
        let cols = graph.ty(first.operands[1]).cols;
        let mut preparation = Preparation::new(first.operands[0], cols, choices);
        let product = |&result: &Value| {
            let weight = Arc::clone(values.held(graph.node(result).operands[1]));
            let form = preparation.add_form(&weight, places);
            Product { result, weight, form, tiling: Tiling::default(), deal: Deal::default() }
        };
        let products: Vec<Product> = nodes.iter().map(product).collect();
        let routing = match first.op {
            Op::ExpertMatMul(op) => Some(Routing::new(first.operands[2], op.experts, places)),
            _ => None,
        };
        let batch_rows =
            products.iter().map(|product| product.weight.matrices().kernel.sweep_tokens()).min().unwrap_or(1);
        let batches = Vec::with_capacity(places / batch_rows + routing.as_ref().map_or(1, |routing| routing.experts));
        Self {
            preparation,
            is_prepared: false,
            has_one_input: false,
            products,
            routing,
            batch_rows,
            batches,
            pieces: Pieces::default(),
        }
    }

    /// Leaves the preparation to the stage before, which has each row in cache. The matmuls must have no routing.
    pub(super) fn hand_over_preparation(&mut self) -> Preparation {
        self.is_prepared = true;
        self.preparation.clone()
    }

    fn plan_batches(&mut self, places: usize) {
        self.batches.clear();
        let mut add = |matrix: usize, all: Range<usize>| {
            let size = all.len().div_ceil(all.len().div_ceil(self.batch_rows).max(1)).max(1);
            for first in all.clone().step_by(size) {
                self.batches.push(Batch { matrix, places: first..all.end.min(first + size) });
            }
        };
        let Some(routing) = &self.routing else { return add(0, 0..places) };
        for (expert, places) in routing.chosen() {
            add(expert, places);
        }
    }

    fn prepare(&mut self, context: Context<'_>, pool: &mut Pool, places: usize) {
        let Preparation { input, cols, choices, .. } = self.preparation;
        let is_shared = context.values.cols(input) == cols;
        self.has_one_input = is_shared && places == choices && self.batches.len() == places;
        let places = if self.has_one_input { 1 } else { places };
        let task_places = (PREPARED_PER_TASK / cols).max(1);
        pool.run(places.div_ceil(task_places), &|task, _| {
            for place in (task * task_places..places).take(task_places) {
                let part = if is_shared { self.choice(place) / choices } else { self.choice(place) };
                // SAFETY: an earlier stage computed the input, and each place is in one task.
                unsafe { self.preparation.prepare(context, place, &context.values.all(input)[part * cols..][..cols]) };
            }
        });
    }

    /// The product that has `task`, and the task's index in it.
    fn locate(&self, task: usize, tasks: impl Fn(&Product) -> usize) -> (&Product, usize) {
        let (product, task) = locate(task, self.products.iter().map(tasks));
        (&self.products[product], task)
    }

    /// The index of a place's choice among all rows' choices.
    fn choice(&self, place: usize) -> usize {
        self.routing.as_ref().map_or(place, |routing| routing.choice(place))
    }

    /// The place whose records a batch that starts at `place` takes.
    fn prepared_place(&self, place: usize) -> usize {
        if self.has_one_input { 0 } else { place }
    }
}

/// Counts through each product's tasks in turn. Gives the index of the one that has `task`, and the task's index in it.
fn locate(mut task: usize, counts: impl Iterator<Item = usize>) -> (usize, usize) {
    for (product, count) in counts.enumerate() {
        match task.checked_sub(count) {
            Some(later) => task = later,
            None => return (product, task),
        }
    }
    unreachable!("each task belongs to a product")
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
            self.prepare(context, pool, places);
        }
        let tiles = self.plan_tiles(places, pool.threads());
        // SAFETY: each task runs once, and the preparation is over.
        pool.run(tiles, &|task, scratch| unsafe { self.multiply_tile(context, task, scratch) });
        self.multiply_strips(context, pool, places);

        let mut pieces = std::mem::take(&mut self.pieces);
        self.multiply_pieces(&mut pieces, context, pool, places)?;
        self.pieces = pieces;
        Ok(())
    }

    fn scratch_bytes(&self) -> usize {
        let kernels = self.products.iter().filter_map(|product| product.weight.matrices().prompt_kernel.as_deref());
        kernels.map(tiles::scratch_bytes).fold(self.batch_rows * size_of::<Sums>(), usize::max)
    }

    fn prepared_bytes(&self) -> usize {
        self.preparation.bytes
    }

    fn first_read(&self, thread: usize, threads: usize) -> Option<*const u8> {
        self.first_strip(thread, threads).map(<[u8]>::as_ptr)
    }
}

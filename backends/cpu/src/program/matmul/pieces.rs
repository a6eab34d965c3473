//! The tasks of matrices that are in a cache. They run in rounds: each takes the pieces that are ready, while the
//! cache's readers load more. A piece meets all its rows in one round, so it is read once for a whole batch.

use std::sync::Arc;

use tensor_ir::Result;

use super::strips::{Deal, Part};
use super::{Context, MatMulStage, locate};
use crate::memory::Region;
use crate::pool::Pool;
use crate::weight_cache::PieceId;

/// Lists that keep their memory from run to run. They are empty between runs.
#[derive(Default)]
pub(super) struct Pieces {
    pending: Vec<(PieceId, Work)>,
    ready: Vec<(PieceId, Work, Arc<Region>)>,
    /// For each ready piece, the end of its parts.
    part_ends: Vec<usize>,
    /// For each product, the deal of its parts that are ready.
    deals: Vec<Deal>,
}

/// What is to be done with a piece: each of its strips, times each of some batches.
#[derive(Clone, Copy)]
struct Work {
    product: usize,
    first_strip: usize,
    strips: usize,
    strip_bytes: usize,
    first_batch: usize,
    batches: usize,
}

impl MatMulStage {
    /// Computes the products whose weights are in a cache, after the preparation.
    pub(super) fn multiply_pieces(
        &self,
        pieces: &mut Pieces,
        context: Context<'_>,
        pool: &mut Pool,
        places: usize,
    ) -> Result<()> {
        let Some(cached) = self.products.iter().find_map(|product| product.weight.cached()) else { return Ok(()) };
        let Pieces { pending, ready, part_ends, deals } = pieces;
        self.list_pieces(pending);
        while !pending.is_empty() {
            let loan = cached.cache.lend(pending, ready)?;
            let ready = &loan.pieces[..];
            let all_parts = ready.iter().map(|(_, work, _)| work.batches * work.strips).sum();
            let mut parts = 0;
            for (index, product) in self.products.iter().enumerate() {
                let first = parts;
                for (_, work, _) in ready[part_ends.len()..].iter().take_while(|piece| piece.1.product == index) {
                    parts += work.batches * work.strips;
                    part_ends.push(parts);
                }
                let streams = if self.batches.len() == places { product.streams(all_parts, pool.threads()) } else { 1 };
                deals.push(Deal::new(first..parts, streams));
            }

            let ends = &part_ends[..];
            let part = |part: usize| {
                let piece = ends.partition_point(|&end| end <= part);
                let (_, work, slot) = &ready[piece];
                let within = part + work.batches * work.strips - ends[piece];
                let index = within % work.strips;
                Part {
                    batch: &self.batches[work.first_batch + within / work.strips],
                    index: work.first_strip + index,
                    // SAFETY: nothing writes a slot while it is shared.
                    strip: unsafe { slot.part(index * work.strip_bytes, work.strip_bytes) },
                }
            };
            pool.run(deals.iter().map(|deal| deal.tasks).sum(), &|task, scratch| {
                let (index, task) = locate(task, deals.iter().map(|deal| deal.tasks));
                let product = &self.products[index];
                let deal = deals[index];
                // SAFETY: each part is in one task.
                unsafe {
                    if deal.has_streams() {
                        self.multiply_streams(context, product, deal.parts_of(task).map(part), scratch);
                    } else {
                        self.multiply(context, product, part(deal.first_part + task), scratch);
                    }
                }
            });
            part_ends.clear();
            deals.clear();
        }
        Ok(())
    }

    /// Lists the pieces product by product.
    fn list_pieces(&self, pending: &mut Vec<(PieceId, Work)>) {
        for (product, weight) in self.products.iter().map(|product| &product.weight).enumerate() {
            let Some(cached) = weight.cached() else { continue };
            let strips = cached.piece_strips;
            let strip_bytes = cached.matrices.strip_bytes();
            let count = cached.matrices.strips() / strips;
            let mut first_batch = 0;
            for run in self.batches.chunk_by(|a, b| a.matrix == b.matrix) {
                let batches = run.len();
                for index in 0..count {
                    let id = PieceId { weight: cached.weight, piece: run[0].matrix * count + index };
                    let first_strip = index * strips;
                    pending.push((id, Work { product, first_strip, strips, strip_bytes, first_batch, batches }));
                }
                first_batch += batches;
            }
        }
    }
}

//! What the host computes for a model's parameters. Every id is checked here, as OpenVINO would let it pass.

use std::ops::Range;
use std::sync::RwLockReadGuard;

use bytemuck::cast_vec;
use tensor_ir::backend::Frame;
use tensor_ir::{Error, PAGE_TOKENS, Result, op};

use super::mask::Attended;
use super::shapes::Sizes;
use crate::ffi::Memory;
use crate::translate::plan::{Feed, Known, Plan, Write};

#[derive(Clone, Copy)]
pub(super) struct Host<'a>(pub(super) &'a Frame<'a>);

/// A parameter's content.
pub(super) enum Fed<'a> {
    Words(Vec<u32>),
    InPlace(RwLockReadGuard<'a, Memory>, Range<usize>),
}

impl Fed<'_> {
    pub(super) fn bytes(&self) -> &[u8] {
        match self {
            Self::Words(words) => bytemuck::cast_slice(words),
            Self::InPlace(memory, range) => &memory[range.clone()],
        }
    }
}

impl<'a> Host<'a> {
    pub(super) fn words(self, known: &'a Known) -> &'a [u32] {
        match known {
            Known::Input(place) => self.0.input(*place),
            Known::Constant(words) => words,
        }
    }

    pub(super) fn check_slots(self, write: &Write) -> Result<()> {
        let mut slots = self.words(&write.slots).to_vec();
        slots.sort_unstable();
        if let Some(pair) = slots.windows(2).find(|pair| pair[0] == pair[1]) {
            return Err(Error::invalid(format!("two tokens go to slot {}", pair[0])));
        }
        slots.last().map_or(Ok(()), |&slot| below(slot as usize, write.pool_pages * PAGE_TOKENS, "slot"))
    }

    /// The content of the parameter at `place`, which has this shape in this run.
    pub(super) fn feed<'p>(
        self,
        plan: &'p Plan,
        place: usize,
        [rows, cols]: [usize; 2],
        attended: &[Attended<'_>],
        sizes: &Sizes<'_>,
    ) -> Result<Fed<'p>> {
        let mut words: Vec<u32> = match &plan.parameters[place].feed {
            Feed::Floats(floats) => self.words(floats).to_vec(),
            Feed::Ids { ids, count } => {
                self.words(ids).iter().try_for_each(|&id| below(id as usize, self.0.rows(*count), "row"))?;
                self.words(ids).to_vec()
            }
            Feed::Lookup { table, ids } => {
                let (table, ids) = (table.weight()?, self.words(ids));
                let mut rows = vec![0.0; ids.len() * table.ty().cols];
                for (row, &id) in rows.chunks_mut(table.ty().cols).zip(ids) {
                    below(id as usize, table.ty().rows.bound(), "row")?;
                    table.rows(id as usize, row)?;
                }
                cast_vec(rows)
            }
            Feed::Angles { op, positions, frequencies, pairs } => {
                cast_vec(angles(*op, self.words(positions), bytemuck::cast_slice(self.words(frequencies)), *pairs))
            }
            Feed::Window { reach, pool, plane } => {
                let plane = &pool.pool()?.planes[*plane];
                return Ok(Fed::InPlace(plane.read(), plane.bytes_of(sizes.windows[*reach].0.clone())));
            }
            &Feed::Pages(reach) => attended[reach].rows_in(&sizes.windows[reach], plan.reaches[reach].kv_heads),
            &Feed::Mask(reach) => cast_vec(attended[reach].mask(&plan.reaches[reach], reach, sizes)),
        };
        // The padding repeats the last row, so it computes nothing that a real token couldn't.
        words.resize(words.len().max(cols), 0);
        while words.len() < rows * cols {
            words.extend_from_within(words.len() - cols..);
        }
        Ok(Fed::Words(words))
    }
}

fn angles(op: op::Angles, positions: &[u32], frequencies: &[f32], count: usize) -> Vec<f32> {
    let mut rows = Vec::new();
    for axes in positions.chunks(frequencies.len() / count) {
        let terms = |pair| axes.iter().zip(frequencies.chunks(count)).map(move |(&at, axis)| at as f32 * axis[pair]);
        for function in [f32::cos, f32::sin] {
            rows.extend((0..count).map(|pair: usize| op.magnitude * function(terms(pair).sum())));
        }
    }
    rows
}

pub(super) fn below(id: usize, count: usize, what: &str) -> Result<()> {
    if id < count { Ok(()) } else { Err(Error::invalid(format!("there is no {what} {id} among {count}"))) }
}

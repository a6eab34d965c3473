//! Working memory. Each value has a slot, and slots that are never alive together share a buffer.
//!
//! There is no single arena, because APIs track hazards by buffer and limit the size of each.

use std::ops::RangeInclusive;

/// What holds a value.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Home {
    /// The buffer that the host writes before each run.
    Run,
    Slot(usize),
    Tensor(usize),
}

impl Home {
    pub(crate) fn part(self, part: usize) -> Source {
        match self {
            Self::Run => Source::Run,
            Self::Slot(slot) => Source::Slot(slot, part),
            Self::Tensor(tensor) => Source::Tensor(tensor, part),
        }
    }
}

/// Where a matrix of words lies.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Place {
    pub(crate) home: Home,
    pub(crate) at: usize,
    pub(crate) stride: usize,
    /// Whether it has a row for each of a launch's rows, or else is a table that every launch sees whole.
    pub(crate) per_row: bool,
}

impl Place {
    pub(super) fn new(home: Home, at: usize, stride: usize) -> Self {
        Self { home, at, stride, per_row: true }
    }

    pub(super) fn starting_at(self, col: usize) -> Self {
        Self { at: self.at + col, ..self }
    }
}

/// A buffer of a launch. The numbers are a slot's or a tensor's, and its part's.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Source {
    Run,
    /// Stands in for a result that isn't wanted.
    Sink,
    Slot(usize, usize),
    Tensor(usize, usize),
}

#[derive(PartialEq)]
pub(crate) struct Slot {
    pub(crate) rows: usize,
    pub(crate) stride: usize,
    /// The rows in each buffer: a power of two, or `usize::MAX` if one holds them all.
    pub(crate) part_rows: usize,
    pub(super) steps: RangeInclusive<usize>,
}

#[derive(Default, PartialEq)]
pub(crate) struct Memory {
    pub(crate) slots: Vec<Slot>,
    pub(crate) run_words: usize,
}

impl Memory {
    /// Room in the `run` buffer, aligned to four words.
    pub(super) fn reserve(&mut self, words: usize) -> usize {
        let at = self.run_words;
        self.run_words += words.next_multiple_of(4);
        at
    }

    /// The size of each buffer, and for each slot the buffers of its parts.
    pub(crate) fn share_out(&self) -> (Vec<usize>, Vec<Vec<usize>>) {
        struct Buffer {
            bytes: usize,
            busy_until: usize,
        }
        let mut buffers: Vec<Buffer> = Vec::new();
        // Slots are made in the order of their first steps.
        let mut assign = |slot: &Slot, first_row: usize| {
            let bytes = 4 * slot.stride * slot.part_rows.min(slot.rows - first_row);
            let free = (0..buffers.len()).filter(|&index| buffers[index].busy_until < *slot.steps.start());
            // The smallest that is large enough, or else the one that must grow least.
            let best = free.min_by_key(|&index| (buffers[index].bytes < bytes, buffers[index].bytes.abs_diff(bytes)));
            let index = best.unwrap_or_else(|| {
                buffers.push(Buffer { bytes, busy_until: 0 });
                buffers.len() - 1
            });
            buffers[index] = Buffer { bytes: bytes.max(buffers[index].bytes), busy_until: *slot.steps.end() };
            index
        };
        let parts = |slot: &Slot| (0..slot.rows).step_by(slot.part_rows).map(|row| assign(slot, row)).collect();
        let assigned = self.slots.iter().map(parts).collect();
        (buffers.iter().map(|buffer| buffer.bytes).collect(), assigned)
    }
}

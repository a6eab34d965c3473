//! Giving out one buffer to values that live for a few steps each.

use std::ops::Range;

use crate::view::{Element, Place, View};

/// The bytes that a part of a buffer takes. Kernels may touch 32 past its end, and are fastest on multiples of 512.
pub(super) fn padded(bytes: usize) -> usize {
    (bytes.next_multiple_of(32) + 32).next_multiple_of(512)
}

#[derive(Default)]
pub(super) struct Arena {
    /// In order, each part with the last step that needs it.
    live: Vec<(Range<usize>, usize)>,
    step: usize,
    bytes: usize,
}

impl Arena {
    pub(super) fn advance(&mut self, step: usize) {
        self.step = step;
        self.live.retain(|&(_, last)| last >= step);
    }

    /// Memory for this step, in the lowest gap.
    pub(super) fn allocate(&mut self, element: Element, dims: &[usize]) -> View {
        let (len, mut start, mut place) = (padded(element.bytes(dims.iter().product())), 0, 0);
        while let Some((taken, _)) = self.live.get(place).filter(|(taken, _)| start + len > taken.start) {
            (start, place) = (taken.end, place + 1);
        }
        self.live.insert(place, (start..start + len, self.step));
        self.bytes = self.bytes.max(start + len);
        View::new(Place::Arena, start, element, dims)
    }

    pub(super) fn keep(&mut self, view: &View, until: usize) {
        let part = self.live.iter_mut().find(|(taken, _)| view.place == Place::Arena && taken.start == view.start);
        part.into_iter().for_each(|(_, last)| *last = until.max(*last));
    }

    pub(super) fn free(&mut self, view: &View) {
        self.live.retain(|(taken, _)| taken.start != view.start);
    }

    /// What is in use now, for [`Arena::rewind`].
    pub(super) fn mark(&self) -> Vec<usize> {
        self.live.iter().map(|(taken, _)| taken.start).collect()
    }

    /// Frees what has been allocated since a mark in the same step.
    pub(super) fn rewind(&mut self, mark: &[usize]) {
        self.live.retain(|(taken, _)| mark.contains(&taken.start));
    }

    pub(super) fn bytes(&self) -> usize {
        self.bytes
    }
}

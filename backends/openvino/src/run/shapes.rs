//! The sizes at which a model runs.

use std::ops::Range;
use std::str::FromStr;

use tensor_ir::{Dim, PAGE_TOKENS};

use crate::translate::plan::{Extent, Plan};

/// Static sizes are these, times a power of four.
const LEAST_ROWS: usize = 64;
const LEAST_PAGES: usize = 32;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Shapes {
    /// One model serves every run.
    Dynamic,
    /// A run is padded to a class of sizes, and each class has a model.
    Static,
}

impl FromStr for Shapes {
    type Err = ();

    fn from_str(text: &str) -> Result<Self, ()> {
        match text {
            "dynamic" => Ok(Self::Dynamic),
            "static" => Ok(Self::Static),
            _ => Err(()),
        }
    }
}

impl Shapes {
    /// The compiled models that a program keeps, each with a copy of the weights: for a token, a prompt, and a batch.
    pub(crate) fn most_models(self) -> usize {
        if self == Self::Static { 3 } else { 1 }
    }
}

/// One run's sizes, with their padding. None is zero, which devices take badly.
pub(super) struct Sizes<'a> {
    plan: &'a Plan,
    shapes: Shapes,
    rows: &'a dyn Fn(Dim) -> usize,
    /// For each reach, the pages of its pools that the model is shown, and how many it gathers.
    pub(super) windows: Vec<(Range<usize>, usize)>,
}

impl<'a> Sizes<'a> {
    /// `attended` has each reach's pages, in order.
    pub(super) fn new(plan: &'a Plan, shapes: Shapes, rows: &'a dyn Fn(Dim) -> usize, attended: &[&[usize]]) -> Self {
        let span = |pages: &[usize]| pages.first().zip(pages.last()).map_or(0..1, |(&first, &last)| first..last + 1);
        // One class for all reaches makes for fewer models.
        let pages_class = class(attended.iter().map(|pages| span(pages).len()).max().unwrap_or(1), LEAST_PAGES);
        let windows = plan.reaches.iter().zip(attended).map(|(reach, pages)| match shapes {
            Shapes::Dynamic => (span(pages), pages.len().max(1)),
            Shapes::Static => {
                let len = pages_class.min(reach.pool_pages);
                let first = span(pages).start.min(reach.pool_pages - len);
                (first..first + len, len)
            }
        });
        Self { plan, shapes, rows, windows: windows.collect() }
    }

    pub(super) fn rows(&self, dim: Dim) -> usize {
        let rows = (self.rows)(dim).max(1);
        if self.shapes == Shapes::Static && rows > 1 { class(rows, LEAST_ROWS).min(dim.bound()) } else { rows }
    }

    pub(super) fn of(&self, extent: Extent) -> usize {
        match extent {
            Extent::Rows(dim) => self.rows(dim),
            Extent::Window(reach) => self.windows[reach].0.len() * self.plan.reaches[reach].kv_heads,
            Extent::Pages(reach) => self.windows[reach].1,
            Extent::Entries(reach) => {
                let fresh = self.plan.reaches[reach].fresh.iter().map(|&(_, count)| self.rows(count));
                self.windows[reach].1 * PAGE_TOKENS + fresh.sum::<usize>()
            }
        }
    }

    /// Each parameter's shape in the model that serves this run.
    pub(super) fn declared(&self) -> Vec<[Option<usize>; 2]> {
        let declare = |extent: Extent| {
            (self.shapes == Shapes::Static || matches!(extent, Extent::Rows(Dim::Fixed(_)))).then(|| self.of(extent))
        };
        self.plan.parameters.iter().map(|parameter| parameter.shape.map(declare)).collect()
    }
}

fn class(count: usize, least: usize) -> usize {
    if count <= least { least } else { class(count, least.saturating_mul(4)) }
}

//! What a translation leaves to the host: filling the model's parameters, and taking its results.

use std::sync::Arc;

use tensor_ir::{Dim, op};

use crate::backend::Tensor;
use crate::ir::{Element, Ir};

#[derive(Default)]
pub(crate) struct Plan {
    pub(crate) ir: Ir,
    pub(crate) parameters: Vec<Parameter>,
    pub(crate) reaches: Vec<Reach>,
    /// The model's first results are the graph's outputs.
    pub(crate) outputs: usize,
    /// Then come the keys and the values of each of these.
    pub(crate) writes: Vec<Write>,
}

/// A value that the host has before the model runs.
#[derive(Clone, PartialEq)]
pub(crate) enum Known {
    Input(usize),
    Constant(Arc<[u32]>),
}

pub(crate) struct Parameter {
    pub(crate) element: Element,
    pub(crate) shape: [Extent; 2],
    pub(crate) feed: Feed,
}

#[derive(Clone, Copy)]
pub(crate) enum Extent {
    Rows(Dim),
    /// Of this reach: the heads in all pages from the lowest that it attends to, to the highest.
    Window(usize),
    /// Of this reach: the pages that it attends to.
    Pages(usize),
    /// Of this reach: the places in those pages, and then the rows that the run has stored.
    Entries(usize),
}

impl From<usize> for Extent {
    fn from(extent: usize) -> Self {
        Self::Rows(extent.into())
    }
}

pub(crate) enum Feed {
    Floats(Known),
    /// Rows of a computed table.
    Ids {
        ids: Known,
        count: Dim,
    },
    /// Rows of a weight. On the host, a table of embeddings needs no second copy.
    Lookup {
        table: Arc<Tensor>,
        ids: Known,
    },
    /// The host computes these, since positions don't fit an F16.
    Angles {
        op: op::Angles,
        positions: Known,
        frequencies: Known,
        pairs: usize,
    },
    /// A reach's window of a pool, in place.
    Window {
        reach: usize,
        pool: Arc<Tensor>,
        plane: usize,
    },
    /// For each head, where its parts of a reach's pages are in the window.
    Pages(usize),
    /// What is added to the scores of a reach.
    Mask(usize),
}

/// What some queries attend to. Layers mostly share one.
#[derive(PartialEq)]
pub(crate) struct Reach {
    pub(crate) pages: Known,
    pub(crate) spans: Known,
    pub(crate) pool_pages: usize,
    pub(crate) kv_heads: usize,
    /// The slots that the run has stored in by then, with their count. The pools don't have those rows yet.
    pub(crate) fresh: Vec<(Known, Dim)>,
}

/// Keys and values that go into their pools after the run.
pub(crate) struct Write {
    pub(crate) pools: [Arc<Tensor>; 2],
    pub(crate) pool_pages: usize,
    pub(crate) kv_heads: usize,
    pub(crate) slots: Known,
    /// The length of a row of keys, and of one of values.
    pub(crate) cols: [usize; 2],
}

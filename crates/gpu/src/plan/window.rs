//! Writing down a launch. A step whose slots are split gets one for each window of rows.

use tensor_ir::{Dim, Result};

use super::planner::Planner;
use super::{Call, Place, Source};
use crate::kernel::{Kernel, Parameter, View};
use crate::run::Table;

/// A launch in the making.
pub(super) struct Window<'a> {
    planner: &'a Planner<'a>,
    kernel: Kernel,
    sources: Vec<Source>,
    /// A fused kernel's own parameters.
    extension: Vec<u32>,
    first_row: usize,
    /// Where the `run` buffer has the window's number of rows.
    pub(super) rows_at: usize,
    /// The bound on that number in this class.
    pub(super) rows: usize,
}

impl Window<'_> {
    /// Binds a matrix, if there is one, to the kernel's buffer of this name.
    pub(super) fn view(&mut self, name: &str, place: impl Into<Option<Place>>) -> View {
        let Some(place) = place.into() else { return View { at: usize::MAX, stride: 0 } };
        let (row, part_rows) = (if place.per_row { self.first_row } else { 0 }, self.planner.part_rows(place));
        self.bind(name, place.home.part(row / part_rows));
        View { at: place.at + row % part_rows * place.stride, stride: place.stride }
    }

    /// Adds parameters that follow those of a fused kernel's base.
    pub(super) fn extend(&mut self, parameters: &impl Parameter) {
        parameters.append_to(&mut self.extension);
    }

    pub(super) fn bind(&mut self, name: &str, source: Source) {
        let index = self.kernel.signature().bindings().position(|binding| binding == name);
        self.sources[index.expect("the kernel has a buffer of this name")] = source;
    }
}

impl Planner<'_> {
    /// Launches a kernel over all rows. `describe` binds its buffers, and gives its parameters and its extent.
    pub(super) fn launch<P: Parameter>(
        &mut self,
        kernel: Kernel,
        rows: Dim,
        describe: impl Fn(&mut Window<'_>) -> (P, [usize; 3]),
    ) {
        let (signature, most) = (kernel.signature(), self.window_rows);
        for first_row in (0..rows.bound()).step_by(most) {
            let (rows_at, _) = self.table(Table::Rows { rows, first: first_row, most });
            let mut sources = vec![Source::Run; signature.reads.len()];
            sources.extend(signature.writes.iter().map(|_| Source::Sink));
            let rows = self.rows(rows).saturating_sub(first_row).min(most);
            let mut window = Window { planner: self, kernel, sources, extension: Vec::new(), first_row, rows_at, rows };
            let (described, extent) = describe(&mut window);
            let (sources, mut parameters) = (window.sources, Vec::new());
            described.append_to(&mut parameters);
            parameters.extend(window.extension);
            if rows > 0 && !extent.contains(&0) {
                self.plan.calls.push(Call { kernel, sources, parameters, extent: extent.map(|size| size as u32) });
            }
        }
    }

    /// Fails if this step's slots are split, for kernels whose rows depend on one another.
    pub(super) fn need_one_window(&self) -> Result<()> {
        if self.window_rows == usize::MAX { Ok(()) } else { Err(self.too_large()) }
    }
}

//! Looking up rows.

use tensor_ir::{Dim, Error, Node, Op, Result, Value};

use super::planner::Planner;
use super::{Home, Place, Source, operands};
use crate::kernel::{Kernel, Lookup, Select};

impl Planner<'_> {
    pub(super) fn gather(&mut self, value: Value, node: &Node) -> Result<()> {
        let [table, ids] = operands(node);
        let (ty, choices) = (self.graph.ty(table), self.graph.ty(ids).cols);
        self.check_ids(ids, ty.rows, "row")?;
        let (ids, y) = (self.read(ids)?, self.write(value)?);
        let weight = (self.graph.node(table).op == Op::Weight).then(|| self.tensor(table));
        // The table's place in each of its parts, and the ids there.
        let (place, parts): (Place, Vec<_>) = match weight {
            Some((_, layout)) if layout.planes.is_some() => {
                self.look_up(table, node.ty.rows, Some(ids), choices, y);
                return Ok(());
            }
            Some((tensor, layout)) => (Place::new(Home::Tensor(tensor), 0, ty.cols), layout.parts().collect()),
            None => {
                let place = self.read(table)?;
                let (rows, most) = (ty.rows.bound(), self.part_rows(place));
                (place, (0..rows).step_by(most).map(|first| first..rows.min(first.saturating_add(most))).collect())
            }
        };
        for (part, rows) in parts.into_iter().enumerate() {
            self.launch(Kernel::Select, node.ty.rows, |w| {
                let table = w.view("table", Place { per_row: false, ..place });
                w.bind("table", place.home.part(part));
                let (first, count, ids, y) = (rows.start, rows.len(), w.view("ids", ids), w.view("y", y));
                (Select { rows_at: w.rows_at, cols: ty.cols, first, count, table, ids, y }, [ty.cols, w.rows, choices])
            });
        }
        Ok(())
    }

    /// An F32 matrix as plain words, for an op that is no matmul.
    pub(super) fn unpack_weight(&mut self, weight: Value) -> Result<Place> {
        let ty = self.graph.ty(weight);
        if self.tensor(weight).1.planes.is_none() {
            return Err(Error::unsupported(format!("{ty} is larger than the device's buffers")));
        }
        let y = self.write(weight)?;
        self.need_one_window()?;
        self.look_up(weight, ty.rows, None, 1, y);
        Ok(y)
    }

    fn look_up(&mut self, weight: Value, rows: Dim, ids: Option<Place>, choices: usize, y: Place) {
        let (tensor, layout) = self.tensor(weight);
        let planes = layout.planes.expect("the weight is packed");
        for (part, part_rows) in layout.parts().enumerate() {
            self.launch(Kernel::Lookup(planes.format), rows, |w| {
                w.bind("weights", Source::Tensor(tensor, part));
                let lookup = Lookup {
                    rows_at: w.rows_at,
                    cols: layout.ty.cols,
                    first: part_rows.start,
                    count: part_rows.len(),
                    expert_rows: layout.expert_rows,
                    expert_stride: layout.expert_rows.next_multiple_of(planes.tile_rows),
                    tiling: planes.into(),
                    ids: w.view("ids", ids),
                    y: w.view("y", y),
                };
                (lookup, [layout.ty.cols, w.rows, choices])
            });
        }
    }
}

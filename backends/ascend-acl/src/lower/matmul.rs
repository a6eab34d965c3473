//! Multiplying by a weight, and looking up its rows.

use std::ffi::c_int;

use tensor_ir::{Op, Value};

use super::Lowering;
use crate::acl::{Call, KEEP_DTYPE};
use crate::run::tables::Table;
use crate::view::{Element, View};
use crate::weights::Layout;

impl Lowering<'_> {
    pub(super) fn layout(&self, weight: Value) -> Layout {
        self.model.tensors[self.model.place(weight)].layout
    }

    pub(super) fn matmul(&mut self, x: Value, matrix: Value) -> View {
        let (layout, headroom) = (self.layout(matrix), self.model.tensors[self.model.place(matrix)].headroom);
        if headroom > 1.0 {
            let x = self.on_floats(x, |this, x| this.scale(x, 1.0 / headroom));
            let x = self.cast(&x, Element::F16);
            let product = self.product(&x, matrix, (0, layout.rows));
            let product = self.cast(&product, Element::F32);
            return self.scale(&product, headroom);
        }
        let x = self.get(x, if layout.element == Element::F32 { Element::F32 } else { Element::F16 });
        if layout.pieces().count() == 1 {
            return self.product(&x, matrix, (0, layout.rows));
        }
        let out = self.arena.allocate(Element::F32, &[x.dims[0], layout.rows]);
        for (first, rows) in layout.pieces() {
            let product = self.product(&x, matrix, (first, rows));
            self.calls.push(Call::Cast(product.clone(), Element::F32, out.narrowed(1, first, rows)));
            self.arena.free(&product);
        }
        out
    }

    fn product(&mut self, x: &View, matrix: Value, piece: (usize, usize)) -> View {
        let (layout, place) = (self.layout(matrix), self.place(matrix));
        let (rows, transposed) = (layout.piece(place, piece), |view: &View| view.permuted(&[1, 0]));
        self.emit(x.element, &[x.dims[0], piece.1], |out| match (layout.group, layout.is_tiled) {
            // It takes tiles too. `aclnnMatmulWeightNz` refuses the 310P before CANN 9.1.
            (0, _) => Call::Mm(x.clone(), transposed(&rows), out, KEEP_DTYPE),
            (group, is_tiled) => {
                // The 310P takes tiles as `[n, k]`. A group must be less than a row, which else has one scale.
                let (oriented, scales) =
                    (|view| if is_tiled { view } else { transposed(&view) }, layout.scales(place, piece));
                let (scales, group) = if group == layout.cols {
                    (scales.reshaped(&[piece.1]), 0)
                } else {
                    (oriented(scales), group as c_int)
                };
                Call::WeightQuantBatchMatmulV2(x.clone(), oriented(rows), scales, None, None, None, None, group, out)
            }
        })
    }

    pub(super) fn gather(&mut self, table: Value, ids: Value) -> View {
        if self.model.graph.node(table).op == Op::Weight {
            return self.look_up(table, Some(ids));
        }
        let (table, ids) = (self.native(table), self.native(ids));
        self.select(&table, 0, &ids)
    }

    /// Some rows of a weight, or all, as F32.
    pub(super) fn look_up(&mut self, weight: Value, ids: Option<Value>) -> View {
        let (layout, place) = (self.layout(weight), self.place(weight));
        let count = ids.map_or(layout.rows, |ids| self.dims(ids).iter().product());
        let mut select = |table: &View, layout: Layout| {
            let runs = self.table(Table::Runs { ids, layout }, Element::I32, &[count * layout.strips()]);
            let rows = self.select(table, 0, &runs);
            rows.reshaped(&[count, rows.len() / count])
        };
        let rows = select(&layout.runs(place), layout);
        let plain = Layout { is_tiled: false, ..layout };
        let scales = (layout.group > 0).then(|| select(&layout.scales(place, (0, layout.rows)), plain));
        let rows = match layout.element {
            Element::F32 => rows,
            Element::I4 => self.unpack(&rows),
            _ => self.cast(&rows.narrowed(1, 0, layout.cols), Element::F32),
        };
        let Some(scales) = scales else { return rows };
        let scales = self.cast(&scales.reshaped(&[scales.len(), 1]), Element::F32);
        self.multiply(&rows.reshaped(&[scales.len(), layout.group]), &scales)
    }

    /// No operator casts INT4, so each byte looks its two values up.
    fn unpack(&mut self, bytes: &View) -> View {
        let pairs = (0..=u8::MAX).flat_map(|byte| [byte << 4, byte].map(|high| f32::from(high.cast_signed() >> 4)));
        let (pairs, ids) = (self.constant(pairs, &[256, 2]), self.cast(bytes, Element::I32));
        self.select(&pairs, 0, &ids)
    }
}

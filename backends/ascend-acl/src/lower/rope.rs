//! Rope: one operator on the 910B, and elsewhere a product and a sum.

use tensor_ir::Value;
use tensor_ir::op::{self, Pairing};

use super::Lowering;
use crate::acl::Call;
use crate::run::tables::Table;
use crate::view::{Element, View};

/// The fused operator takes fewer heads than this, and narrower ones.
const HEADS_LIMIT: usize = 1000;
const WIDTH_LIMIT: usize = 896;

/// A form of some angles, which is made once for all layers.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Turn {
    /// The cosines and the sines, each with a number for each value of a head.
    Spread(Value, Pairing, Element),
    /// `[tokens, 1, 2, 2, pairs]`: the matrix that turns each pair.
    Matrices(Value),
}

impl Lowering<'_> {
    pub(super) fn rope(&mut self, op: op::Rope, x: Value, angles: Value) -> View {
        let ([tokens, cols], width, pairs) = (self.dims(x), op.head_dim, self.dims(angles)[1] / 2);
        let (heads, is_adjacent) = (cols / width, op.pairing == Pairing::Adjacent);
        if self.model.target.fuses && 2 * pairs == width && heads < HEADS_LIMIT && width < WIDTH_LIMIT {
            let x = self.native(x).reshaped(&[1, tokens, heads, width]);
            let turn = self.turn(Turn::Spread(angles, op.pairing, x.element));
            let [cos, sin] = [0, 1].map(|index| turn[index].reshaped(&[1, tokens, 1, width]));
            return self.map(&x, |x, out| Call::RotaryPositionEmbedding(x, cos, sin, is_adjacent.into(), out));
        }
        let (x, matrices) = (self.get(x, Element::F32), self.turn(Turn::Matrices(angles)).remove(0));
        let [partner, pair] = if is_adjacent { [1, 2] } else { [pairs, 1] };
        let paired = |view: &View| view.strided(&[tokens, heads, 1, 2, pairs], &[cols, width, width, partner, pair]);
        let terms = self.multiply(&paired(&x), &matrices);
        let turned = self.sum(&terms, 3).reshaped(&[tokens, heads, 1, 2, pairs]);
        if 2 * pairs == width && paired(&x).is_dense() {
            return turned;
        }
        let out = if 2 * pairs == width { self.arena.allocate(Element::F32, &x.dims) } else { self.copy(&x) };
        self.calls.push(Call::InplaceCopy(paired(&out), turned));
        out
    }

    fn turn(&mut self, turn: Turn) -> Vec<View> {
        if let Some((_, views)) = self.turns.iter().find(|(known, _)| *known == turn) {
            return views.clone();
        }
        let (Turn::Spread(angles, ..) | Turn::Matrices(angles)) = turn;
        let (tokens, pairs) = (self.dims(angles)[0], self.dims(angles)[1] / 2);
        let views = match turn {
            Turn::Spread(_, pairing, element) => Vec::from_iter((0..2).map(|half| {
                let half = self.get(angles, element).narrowed(1, half * pairs, pairs);
                let (dims, steps) = match pairing {
                    Pairing::Adjacent => ([tokens, pairs, 2], [tokens, pairs, 1]),
                    _ => ([tokens, 2, pairs], [tokens, 1, pairs]),
                };
                let once = half.strided(&steps, &[2 * pairs, 1, 1]);
                self.emit(element, &dims, |out| Call::InplaceCopy(out, once))
            })),
            Turn::Matrices(_) => {
                let halves = self.get(angles, Element::F32).reshaped(&[tokens, 2, pairs]);
                let order = self.table(Table::Constant(vec![0, 1, 1, 0]), Element::I32, &[4]);
                let (sizes, signs) =
                    (self.select(&halves, 1, &order), self.constant([1.0, -1.0, 1.0, 1.0], &[1, 4, 1]));
                vec![self.multiply(&sizes, &signs).reshaped(&[tokens, 1, 2, 2, pairs])]
            }
        };
        views.iter().for_each(|view| self.arena.keep(view, self.last_uses[angles.index()]));
        self.turns.push((turn, views.clone()));
        views
    }
}

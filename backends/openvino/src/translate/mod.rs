//! From a graph to one OpenVINO model. Values stay matrices of F32, whose row counts OpenVINO infers.

mod attention;
mod ops;
pub(crate) mod plan;
mod rows;

use std::collections::HashMap;
use std::sync::Arc;

use tensor_ir::{Error, Graph, Node, Op, Result, Value};

use self::attention::Stored;
use self::ops::{REST, SAME};
use self::plan::{Extent, Feed, Known, Parameter, Plan};
use crate::backend::Tensor;
use crate::ir::{Element, Ir, Port};
use crate::layout::{Layout, Zero};
use crate::weight::{Matrix, Weight};

/// Only `TopK` computes ids, and it is declined. So the host knows every id before a run, and can check it.
pub(crate) fn supports(graph: &Graph, node: &Node) -> Result<()> {
    let operand = |index: usize| graph.node(node.operands[index]);
    match node.op {
        Op::Input | Op::Weight | Op::State | Op::Gather => Ok(()),
        Op::MatMul => Layout::new(operand(1).ty.dtype, 8).map(drop),
        Op::Angles(_) if operand(1).operands.is_empty() => Ok(()),
        Op::Angles(_) => Err(Error::unsupported("its frequencies are computed")),
        Op::StoreKv(_) | Op::Attention(_) => attention::supports(graph, node),
        op => {
            let ir = Ir::default();
            let operands: Vec<_> = node.operands.iter().map(|&value| (ir.number(0.0), graph.ty(value).cols)).collect();
            rows::translate(&ir, op, &operands).map(drop)
        }
    }
}

pub(crate) fn translate(graph: &Graph, tensors: &[Arc<Tensor>]) -> Result<Plan> {
    let tensors = graph.tensors().map(|(value, _)| value).zip(tensors).collect();
    let mut translator = Translator {
        graph,
        tensors,
        plan: Plan::default(),
        ports: HashMap::new(),
        reach_ports: Vec::new(),
        stored: Vec::new(),
    };
    for (value, node) in graph.nodes().filter(|(_, node)| !node.operands.is_empty()) {
        if let Op::StoreKv(op) = node.op {
            translator.store(op, &node.operands)?;
        } else {
            let port = translator.compute(node)?;
            translator.ports.insert(value, port);
        }
    }
    let Translator { mut plan, ports, stored, .. } = translator;
    plan.outputs = graph.outputs().len();
    graph.outputs().iter().for_each(|output| plan.ir.result(ports[output]));
    for Stored { rows, write, .. } in stored {
        rows.into_iter().for_each(|rows| plan.ir.result(rows));
        plan.writes.push(write);
    }
    Ok(plan)
}

struct Translator<'a> {
    graph: &'a Graph,
    tensors: HashMap<Value, &'a Arc<Tensor>>,
    plan: Plan,
    ports: HashMap<Value, Port>,
    /// For each reach, the parameters of its pages and its mask.
    reach_ports: Vec<[Port; 2]>,
    stored: Vec<Stored>,
}

impl Translator<'_> {
    fn compute(&mut self, node: &Node) -> Result<Port> {
        let (graph, operands) = (self.graph, &node.operands[..]);
        let shape = [Extent::Rows(node.ty.rows), node.ty.cols.into()];
        Ok(match (node.op, operands) {
            (Op::Gather, &[table, ids]) if graph.node(table).op == Op::Weight => {
                let feed = Feed::Lookup { table: Arc::clone(self.tensors[&table]), ids: self.known(ids)? };
                self.parameter(Element::F32, shape, feed)
            }
            (Op::Gather, &[table, ids]) => {
                let feed = Feed::Ids { ids: self.known(ids)?, count: graph.ty(table).rows };
                let ids = self.parameter(Element::I32, [shape[0], graph.ty(ids).cols.into()], feed);
                let (table, ir) = (self.floats(table)?, &self.plan.ir);
                ir.reshape(ir.gather(table, ids, 0), &[SAME, REST])
            }
            (Op::MatMul, &[x, weight]) => {
                let (x, ir) = (self.floats(x)?, &self.plan.ir);
                let Weight::Matrix(matrix) = self.tensors[&weight].weight()? else {
                    return Err(Error::invalid("a matrix was uploaded as a plain weight"));
                };
                ir.dots(x, decompressed(ir, matrix))
            }
            (Op::Angles(op), &[positions, frequencies]) => {
                let (pairs, positions, frequencies) =
                    (graph.ty(frequencies).cols, self.known(positions)?, self.known(frequencies)?);
                self.parameter(Element::F32, shape, Feed::Angles { op, positions, frequencies, pairs })
            }
            (Op::Attention(op), _) => self.attend(op, operands)?,
            (op, _) => {
                let operands = operands.iter().map(|&operand| Ok((self.floats(operand)?, graph.ty(operand).cols)));
                let operands = operands.collect::<Result<Vec<_>>>()?;
                rows::translate(&self.plan.ir, op, &operands)?
            }
        })
    }

    /// An input or a weight enters the model where it is first computed with.
    fn floats(&mut self, value: Value) -> Result<Port> {
        if let Some(&port) = self.ports.get(&value) {
            return Ok(port);
        }
        let ty = self.graph.ty(value);
        let port = match self.known(value)? {
            Known::Constant(words) => self.plan.ir.literal(Element::F32, &[ty.rows.bound(), ty.cols], &words),
            input => self.parameter(Element::F32, [Extent::Rows(ty.rows), ty.cols.into()], Feed::Floats(input)),
        };
        self.ports.insert(value, port);
        Ok(port)
    }

    fn known(&self, value: Value) -> Result<Known> {
        if let Some(tensor) = self.tensors.get(&value) {
            return Ok(Known::Constant(tensor.weight()?.words()?.into()));
        }
        let place = self.graph.inputs().position(|input| input == value);
        place.map(Known::Input).ok_or_else(|| Error::unsupported("the host needs a value that is computed"))
    }

    fn parameter(&mut self, element: Element, shape: [Extent; 2], feed: Feed) -> Port {
        self.plan.parameters.push(Parameter { element, shape, feed });
        self.plan.ir.parameter(element, self.plan.parameters.len() - 1)
    }
}

/// The steps that OpenVINO recognises as compressed weights, and moves into its matmul's kernel.
fn decompressed(ir: &Ir, Matrix { ty, layout, offsets: [codes, scales, zeros], .. }: &Matrix) -> Port {
    let floats = |element, shape: &[usize], offset| {
        let constant = ir.stored(element, shape, offset);
        if element == Element::F32 { constant } else { ir.decompress(constant) }
    };
    let (rows, cols) = (ty.rows.bound(), ty.cols);
    let Some(scaling) = layout.scaling else { return floats(layout.codes, &[rows, cols], *codes) };
    let groups = [rows, cols / scaling.group_len, 1];
    let codes = ir.widened(ir.stored(layout.codes, &[rows, groups[1], scaling.group_len], *codes));
    let levels = match scaling.zero {
        Zero::None => codes,
        Zero::Shared(zero) => ir.binary("Subtract", codes, ir.widened(ir.literal(Element::U8, &[1, 1, 1], &[zero]))),
        Zero::PerGroup => ir.binary("Subtract", codes, floats(Element::F32, &groups, *zeros)),
    };
    ir.reshape(ir.times(levels, floats(scaling.scales, &groups, *scales)), &[rows, cols])
}

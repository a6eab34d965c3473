//! The ops that treat each row alone.

use tensor_ir::op::{self, Function, NormKind, Pairing};
use tensor_ir::{Error, Op, Result};

use super::ops::{LAST, REST, SAME};
use crate::ir::{Element, Ir, Port};

/// The widest Hadamard matrix that is written out. A wider one is a Kronecker product of two.
const HADAMARD_SIDE: usize = 128;

/// Each operand comes with its columns.
pub(super) fn translate(ir: &Ir, op: Op, operands: &[(Port, usize)]) -> Result<Port> {
    let (x, cols) = operands[0];
    Ok(match op {
        Op::Add => combine(ir, "Add", operands[0], operands[1]),
        Op::Mul => combine(ir, "Multiply", operands[0], operands[1]),
        Op::Scale(op) => ir.scaled(x, op.factor),
        Op::Activate(op) => activate(ir, op.function, x)?,
        Op::Gated(op) => ir.times(activate(ir, op.function, x)?, operands[1].0),
        Op::ClampedSwiglu(op) => {
            let [gate, up] = [x, operands[1].0].map(|x| ir.binary("Minimum", x, ir.number(op.limit)));
            let up = ir.plus(ir.binary("Maximum", up, ir.number(-op.limit)), ir.number(1.0));
            ir.times(ir.op("Swish", 4, "", &[gate, ir.number(op.alpha)]), up)
        }
        Op::Norm(op) => norm(ir, op, x, cols, operands.get(1).map(|scale| scale.0))?,
        Op::Rope(op) => rope(ir, op, operands[0], operands[1])?,
        Op::Slice(op) => ir.in_runs(x, cols, op.period, |runs| {
            let [start, end, step, axis] = [op.offset, op.offset + op.width, 1, 2].map(|number| ir.list(&[number]));
            ir.op("Slice", 8, "", &[runs, start, end, step, axis])
        }),
        Op::Transpose(op) => {
            let parts = ir.reshape(x, &[SAME, op.outer, cols / op.outer / op.width, op.width]);
            ir.reshape(ir.transpose(parts, &[0, 2, 1, 3]), &[SAME, cols])
        }
        Op::Hadamard(op) => hadamard(ir, op.block, x, cols),
        _ => return Err(Error::unsupported("it isn't translated to OpenVINO")),
    })
}

fn combine(ir: &Ir, name: &'static str, (a, cols): (Port, usize), (b, groups): (Port, usize)) -> Port {
    if groups == cols || groups == 1 {
        return ir.binary(name, a, b);
    }
    ir.in_runs(a, cols, cols / groups, |runs| ir.binary(name, runs, ir.reshape(b, &[SAME, groups, 1])))
}

fn activate(ir: &Ir, function: Function, x: Port) -> Result<Port> {
    Ok(match function {
        Function::Silu => ir.op("Swish", 4, "", &[x]),
        Function::Gelu => ir.op("Gelu", 7, r#"approximation_mode="ERF""#, &[x]),
        Function::GeluTanh => ir.op("Gelu", 7, r#"approximation_mode="TANH""#, &[x]),
        Function::Sigmoid => ir.unary("Sigmoid", x),
        Function::Tanh => ir.unary("Tanh", x),
        Function::Softplus => ir.op("SoftPlus", 4, "", &[x]),
        _ => return Err(unknown(function)),
    })
}

/// The steps are those that OpenVINO recognises, and fuses into one.
fn norm(ir: &Ir, op: op::Norm, x: Port, cols: usize, scale: Option<Port>) -> Result<Port> {
    let (is_centred, reduction) = match op.kind {
        NormKind::Rms => (false, "ReduceMean"),
        NormKind::Layer => (true, "ReduceMean"),
        NormKind::L2 => (false, "ReduceSum"),
        kind => return Err(unknown(kind)),
    };
    // OpenVINO 2025.1 crashes in its fused norm if a run is a single value.
    let reduce = |x| if op.width == 1 { x } else { ir.op(reduction, 1, r#"keep_dims="true""#, &[x, ir.list(&[LAST])]) };
    let normalise = |x| {
        let x = if is_centred { ir.binary("Subtract", x, reduce(x)) } else { x };
        let squares = ir.plus(reduce(ir.binary("Power", x, ir.number(2.0))), ir.number(op.eps));
        let normed = ir.times(x, ir.binary("Power", ir.unary("Sqrt", squares), ir.number(-1.0)));
        scale.map_or(normed, |scale| ir.times(normed, scale))
    };
    Ok(if op.width == cols { normalise(x) } else { ir.in_runs(x, cols, op.width, normalise) })
}

/// Each value times a cosine, plus its partner times a sine. All layers share those factors.
fn rope(ir: &Ir, op: op::Rope, (x, cols): (Port, usize), (angles, turned): (Port, usize)) -> Result<Port> {
    let (pairs, mut partners, mut angle_of) = (turned / 2, Vec::from_iter(0..op.head_dim), vec![0; op.head_dim]);
    let mut signs = vec![0.0_f32; op.head_dim];
    for pair in 0..pairs {
        let (a, b) = match op.pairing {
            Pairing::Halves => (pair, pair + pairs),
            Pairing::Adjacent => (2 * pair, 2 * pair + 1),
            pairing => return Err(unknown(pairing)),
        };
        (partners[a], angle_of[a], signs[a]) = (b, pair, -1.0);
        (partners[b], angle_of[b], signs[b]) = (a, pair, 1.0);
    }
    let each = |of_sign: fn(f32) -> f32| {
        ir.literal(Element::F32, &[op.head_dim], &signs.iter().copied().map(of_sign).collect::<Vec<_>>())
    };
    let angles = ir.reshape(angles, &[SAME, 1, turned]);
    let spread = |first| ir.gather(angles, ir.list(&angle_of.iter().map(|pair| first + pair).collect::<Vec<_>>()), 2);
    // The values past the pairs get a cosine of one and a sine of zero.
    let cosines = ir.plus(ir.times(spread(0), each(f32::abs)), each(|sign| 1.0 - sign.abs()));
    let sines = ir.times(spread(pairs), each(|sign| sign));
    Ok(ir.in_runs(x, cols, op.head_dim, |heads| {
        ir.plus(ir.times(heads, cosines), ir.times(ir.gather(heads, ir.list(&partners), 2), sines))
    }))
}

fn hadamard(ir: &Ir, block: usize, x: Port, cols: usize) -> Port {
    let matrix = |side: usize| {
        let sign = |index: usize| if ((index / side) & index).count_ones().is_multiple_of(2) { 1.0 } else { -1.0 };
        let entries: Vec<f32> = (0..side * side).map(|index| sign(index) / (side as f32).sqrt()).collect();
        ir.literal(Element::F32, &[side, side], &entries)
    };
    let inner = block.min(HADAMARD_SIDE);
    let mut mixed = ir.dots(ir.reshape(x, &[REST, inner]), matrix(inner));
    if inner < block {
        mixed = ir.product(matrix(block / inner), ir.reshape(mixed, &[REST, block / inner, inner]));
    }
    ir.reshape(mixed, &[REST, cols])
}

fn unknown(what: impl std::fmt::Debug) -> Error {
    Error::unsupported(format!("{what:?} isn't translated to OpenVINO"))
}

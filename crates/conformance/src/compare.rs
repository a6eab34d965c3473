//! The two verdicts on a script: close to the interpreter, and the same in any batch.

use tensor_ir::{DType, Device, DeviceKind, Dim, Error, ErrorKind, Plugin, Result, Value};

use crate::Interpreter;
use crate::bounds::Reference;
use crate::play::{Batching, Outputs, play};
use crate::script::{Run, Script, Step};

pub(crate) fn with_interpreter(script: &Script, device: &Device) -> Result<()> {
    // Bounds depend on operands, which the device under test is free to fuse away.
    let mut exposed = script.graph.clone();
    for (value, node) in script.graph.nodes() {
        if !node.operands.is_empty() && node.ty.cols > 0 {
            exposed.output(value)?;
        }
    }
    let expected = play(script, &exposed, &Plugin::linked::<Interpreter>().open(0, &[])?, Batching::Whole)?;
    let actual = play(script, &script.graph, device, Batching::Whole)?;
    let has_f16_products = device.info().kind == DeviceKind::Npu;
    compare(script, &expected, &actual, |run, results, output| {
        Some(Reference { script, run, results, has_f16_products }.bounds(output))
    })
}

pub(crate) fn across_batchings(script: &Script, device: &Device, other: &Device) -> Result<()> {
    let graph = &script.graph;
    let per_token = graph.outputs().iter().all(|&output| graph.ty(output).rows == Dim::Symbol(script.tokens));
    let mut trials = vec![(other, "second", Batching::Whole)];
    if per_token {
        trials.extend([(other, "second", Batching::Reordered), (device, "first", Batching::Sequences)]);
    }
    if per_token && !script.looks_ahead {
        trials.extend([(other, "second", Batching::Chunks(1)), (device, "first", Batching::Chunks(11))]);
    }
    let expected = play(script, graph, device, Batching::Whole)?;
    for (device, which, batching) in trials {
        play(script, graph, device, batching)
            .and_then(|actual| compare(script, &expected, &actual, |_, _, _| None))
            .map_err(|error| Error::new(error.kind(), format!("as {batching:?} on the {which} device, {error}")))?;
    }
    Ok(())
}

/// A number that is out of bounds.
struct Miss {
    /// The error over its bound.
    ratio: f32,
    run: usize,
    output: Value,
    index: usize,
    bound: f32,
}

/// Fails with the worst miss. An output without bounds must have the same bits.
fn compare(
    script: &Script,
    expected: &[Outputs],
    actual: &[Outputs],
    bounds: impl Fn(&Run, &Outputs, Value) -> Option<Vec<f32>>,
) -> Result<()> {
    let runs = script.steps.iter().filter_map(|step| if let Step::Run(run) = step { Some(run) } else { None });
    let runs: Vec<&Run> = runs.collect();
    let mut misses = Vec::new();
    for (run, outputs) in actual.iter().enumerate() {
        for (&output, words) in outputs.iter().filter(|&(output, words)| *words != expected[run][output]) {
            let is_float = script.graph.ty(output).dtype == DType::F32;
            let bounds = bounds(runs[run], &expected[run], output).filter(|_| is_float);
            for (index, (&got, &wanted)) in words.iter().zip(&expected[run][&output]).enumerate() {
                let bound = bounds.as_ref().map_or(0.0, |bounds| bounds[index]);
                let error = (f32::from_bits(got) - f32::from_bits(wanted)).abs();
                // The smallest normal number is slack for devices that flush denormals.
                let close = bounds.is_some() && error <= bound + f32::MIN_POSITIVE;
                if got != wanted && !close {
                    misses.push(Miss { ratio: error / bound.max(1e-20), run, output, index, bound });
                }
            }
        }
    }
    let Some(&Miss { run, output, index, bound, .. }) =
        misses.iter().max_by(|a, b| a.ratio.abs().total_cmp(&b.ratio.abs()))
    else {
        return Ok(());
    };
    let node = script.graph.node(output);
    let [got, wanted] = [actual, expected].map(|results| match (node.ty.dtype, results[run][&output][index]) {
        (DType::I32, id) => id.to_string(),
        (_, bits) => format!("{:?}", f32::from_bits(bits)),
    });
    let (count, op, tokens) = (misses.len(), node.op, runs[run].sequences.len());
    let (node, row, col) = (output.index(), index / node.ty.cols, index % node.ty.cols);
    let message = format!(
        "{count} wrong, the worst being {got} for {wanted} ± {bound:.1e}, at row {row}, column {col} of node {node}, \
         {op:?}, in run {run} of {tokens} tokens"
    );
    Err(Error::new(ErrorKind::Failed, message))
}

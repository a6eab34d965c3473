//! Runs `y = x·Wᵀ + b` on the first device of a plugin, with no other crate than this one.
//!
//! ```text
//! cargo build -p tensor-ir --examples
//! target/debug/examples/own_graph target/debug/examples/libsmall_backend.so
//! ```

use std::path::Path;
use std::process::ExitCode;

use tensor_ir::{Bytes, DType, Graph, Op, Plugin, Result};

fn run(plugin: &Path) -> Result<()> {
    let mut graph = Graph::new();
    let rows = graph.symbol(8)?;
    let x = graph.input(DType::F32, rows, 3)?;
    let matrix = graph.weight(DType::F32, 2, 3)?;
    let bias = graph.weight(DType::F32, 1, 2)?;
    let product = graph.add(Op::MatMul, &[x, matrix])?;
    let y = graph.add(Op::Add, &[product, bias])?;
    graph.output(y)?;

    let device = Plugin::load(plugin)?.open(0, &[])?;
    graph.nodes().try_for_each(|(value, _)| device.supports(&graph, value))?;
    let weights = [Bytes::from_f32(&[1.0, 2.0, 3.0, 4.0, 5.0, 6.0]), Bytes::from_f32(&[0.5, -0.5])];
    let tensors = graph.tensors().zip(weights).map(|((_, spec), bytes)| device.upload(&spec, bytes));
    let mut program = device.compile(&graph, &tensors.collect::<Result<Vec<_>>>()?)?;

    println!("On {device}:");
    for batch in [&[[1.0, 0.0, 0.0]][..], &[[0.0, 1.0, 0.0], [1.0, 1.0, 1.0]]] {
        program.set(rows, batch.len())?;
        program.input::<f32>(x)?.copy_from_slice(batch.as_flattened());
        program.run()?;
        println!("{batch:?} gives {:?}", program.output::<f32>(y)?);
    }
    Ok(())
}

fn main() -> ExitCode {
    let Some(plugin) = std::env::args_os().nth(1) else {
        eprintln!("usage: own_graph PLUGIN_FILE");
        return ExitCode::from(2);
    };
    run(plugin.as_ref()).map_or_else(
        |error| {
            eprintln!("error: {error}");
            ExitCode::FAILURE
        },
        |()| ExitCode::SUCCESS,
    )
}

//! Programs whose speed matters, and whose results don't.

use tensor_ir::{Bytes, DType, Device, Graph, Program, Result, Tensor, TensorSpec, Usage};

/// Compiles a graph for timing. Its weights and F32 inputs hold ordinary, finite numbers, and each symbol is at its
/// bound. Ids are left to the caller.
pub fn compile_with_filler(device: &Device, graph: &Graph) -> Result<Program> {
    // These bytes read as sane scales in every type.
    let pattern: Vec<u8> = (0x20..0x37).collect();
    let tensor = |(_, spec): (_, TensorSpec)| {
        if spec.usage() == Usage::State {
            return written_state(device, &spec);
        }
        let mut bytes = pattern.repeat(spec.ty().bytes().div_ceil(pattern.len()));
        bytes.truncate(spec.ty().bytes());
        device.upload(&spec, Bytes::from(bytes))
    };
    let mut program = device.compile(graph, &graph.tensors().map(tensor).collect::<Result<Vec<_>>>()?)?;
    graph.symbols().iter().try_for_each(|&symbol| program.set(symbol, symbol.bound()))?;
    for input in graph.inputs().filter(|&input| graph.ty(input).dtype == DType::F32) {
        program.input::<f32>(input)?.iter_mut().enumerate().for_each(|(index, value)| *value = (index as f32).sin());
    }
    Ok(program)
}

/// Memory that was never written may all be one page of zeros, which would be read from a cache.
fn written_state(device: &Device, spec: &TensorSpec) -> Result<Tensor> {
    let state = device.allocate(spec)?;
    let zeros = vec![0; spec.ty().row_bytes()];
    for row in 0..spec.ty().rows.bound() {
        state.write_row(row, &zeros)?;
    }
    Ok(state)
}

//! Puts a kernel's WGSL together, and lays out its parameters.

use std::fmt::Write;

use brisq_gpu::format::TILE_ROWS;
use brisq_gpu::kernel::{Kernel, Kind, MAX_HADAMARD, MAX_TAPS, Struct};

/// What a device offers that changes the source.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Abilities {
    /// The threads that are sure to share a subgroup, up to 32. One if there are no subgroups.
    pub(crate) lanes: u32,
    pub(crate) f16: bool,
}

/// A kernel's workgroups.
pub(crate) struct Shape {
    threads: u32,
    /// How much of a launch's extent each covers.
    pub(crate) covered: [u32; 3],
}

macro_rules! files {
    ($($name:literal),*) => { concat!($(include_str!(concat!("kernels/", $name, ".wgsl"))),*) };
}

/// A kernel's own source, and its shape.
fn recipe(kernel: Kernel) -> (&'static str, Shape) {
    let (text, threads, width, height) = match kernel {
        Kernel::Map => (files!("results", "stages", "map"), 64, 256, 1),
        Kernel::Norm => (files!("results", "stages", "last_stage", "norm"), 256, 1, 1),
        Kernel::Hadamard => (files!("results", "hadamard"), 128, 1, 1),
        Kernel::Shuffle => (files!("shuffle"), 128, 128, 1),
        Kernel::Select => (files!("select"), 128, 128, 1),
        Kernel::Angles => (files!("angles"), 64, 64, 1),
        Kernel::Lookup(_) => (files!("unpack", "lookup"), 64, 256, 1),
        Kernel::Gemv { rows, .. } => (files!("unpack", "matmul", "gemv"), 256, TILE_ROWS as u32, rows as u32),
        Kernel::Gemm(_) => (files!("unpack", "matmul", "gemm"), 256, 64, 64),
        Kernel::TopK => (files!("top_k"), 128, 1, 1),
        Kernel::Route => (files!("route"), 256, 1, 1),
        Kernel::Mix => (files!("stages", "last_stage", "mix"), 128, 128, 1),
        Kernel::Heads => (files!("heads"), 32, 1, 1),
        Kernel::Attend { .. } => (files!("pool", "attend"), 128, 1, 1),
        Kernel::Merge => (files!("results", "merge"), 64, 256, 1),
        Kernel::Conv => (files!("stages", "last_stage", "conv"), 64, 64, 1),
        Kernel::DeltaNet { dim } => (files!("delta_net"), 128, 128 * 16 / dim as u32, 1),
        Kernel::Fused(_) => unreachable!("this backend's limits offer no fused kernels"),
    };
    (text, Shape { threads, covered: [width, height, 1] })
}

/// The whole module, whose entry point is `entry`. The parameters are binding 0, and the buffers follow.
pub(crate) fn module(kernel: Kernel, abilities: Abilities) -> (String, Shape) {
    let ((own, shape), signature) = (recipe(kernel), kernel.signature());
    let mut text = String::from(if abilities.f16 { files!("with_f16") } else { files!("without_f16") });
    text += if abilities.lanes > 1 { files!("with_subgroups") } else { files!("without_subgroups") };
    text += files!("common", "team", "entry");
    text += own;
    let mut fetch = files!("fetch");
    if kernel.format().is_some_and(|format| format.grid.is_some()) {
        text += files!("grids");
        fetch = files!("fetch_grid");
    }
    for weights in signature.bindings().filter(|name| name.starts_with("weights")) {
        text += &fetch.replace("WEIGHTS", weights);
    }
    for (binding, name) in (1..).zip(signature.bindings()) {
        let access = if signature.writes.contains(&name) { ", read_write" } else { "" };
        let declaration = format!("var<storage{access}> {name}: ");
        if text.contains(&format!("{declaration}array<f32>")) {
            let values = ["x", "y", "z", "w"].map(|lane| format!("{name}[i.{lane}]")).join(", ");
            let _ = writeln!(text, "fn {name}_quad(i: vec4u) -> vec4f {{ return vec4({values}); }}");
        }
        text = text.replace(&declaration, &format!("@group(0) @binding({binding}) {declaration}"));
    }
    let sizes = [("TILE_ROWS", TILE_ROWS), ("MAX_HADAMARD", MAX_HADAMARD), ("MAX_TAPS", MAX_TAPS)];
    let shared = [("THREADS", shape.threads), ("LANES", abilities.lanes)];
    for (name, value) in
        sizes.map(|(name, size)| (name, size as u32)).into_iter().chain(shared).chain(kernel.constants())
    {
        let _ = writeln!(text, "const {name} = {value}u;");
    }
    declare_parameters(signature.parameters, &mut text);
    (text, shape)
}

/// In a uniform buffer every struct is aligned to four words.
fn declare_parameters(parameters: Struct, text: &mut String) {
    let mut structs = Vec::new();
    parameters.collect(&mut structs);
    for Struct { name, fields, .. } in structs {
        let field = |(index, &(field, kind)): (usize, &(&str, Kind))| {
            let (ty, is_nested) = match kind {
                Kind::U32 => ("u32".into(), false),
                Kind::F32 => ("f32".into(), false),
                Kind::Struct(inner) => (inner.name.into(), true),
                Kind::Array(inner, len) => (format!("array<{}, {len}>", inner.name), true),
            };
            format!("{}{field}: {ty}, ", if index == 0 || is_nested { "@align(16) " } else { "" })
        };
        let _ = writeln!(text, "struct {name} {{ {}}}", fields.iter().enumerate().map(field).collect::<String>());
    }
    let _ = writeln!(text, "@group(0) @binding(0) var<uniform> p: {};", parameters.name);
}

/// Appends a struct's `words` with the padding that its declaration in WGSL has.
pub(crate) fn append_padded(parameters: Struct, words: &mut dyn Iterator<Item = u32>, padded: &mut Vec<u32>) {
    padded.resize(padded.len().next_multiple_of(4), 0);
    for &(_, kind) in parameters.fields {
        match kind {
            Kind::U32 | Kind::F32 => padded.extend(words.next()),
            Kind::Struct(inner) => append_padded(inner, words, padded),
            Kind::Array(inner, len) => (0..len).for_each(|_| append_padded(inner, words, padded)),
        }
    }
    padded.resize(padded.len().next_multiple_of(4), 0);
}

#[cfg(test)]
mod tests {
    use brisq_gpu::Limits;
    use wgpu::naga::{self, valid};

    use super::*;
    use crate::adapters::SHARED_BYTES;

    #[test]
    fn every_variant_is_valid_and_fits_in_shared_memory() {
        let abilities = [(1, false), (32, true)].map(|(lanes, f16)| Abilities { lanes, f16 });
        let mut faults = std::collections::BTreeMap::new();
        for (kernel, abilities) in Kernel::all(&Limits::default()).into_iter().flat_map(|k| abilities.map(|a| (k, a))) {
            if let Err(fault) = validate(kernel, abilities) {
                faults.entry(kernel.name()).or_insert_with(|| format!("{kernel} with {abilities:?}: {fault}\n"));
            }
        }
        assert!(faults.is_empty(), "{}", faults.into_values().collect::<String>());
    }

    fn validate(kernel: Kernel, abilities: Abilities) -> Result<(), String> {
        let (text, _) = module(kernel, abilities);
        let module = naga::front::wgsl::parse_str(&text).map_err(|error| error.emit_to_string(&text))?;
        let mut validator = valid::Validator::new(valid::ValidationFlags::all(), valid::Capabilities::all());
        validator.validate(&module).map_err(|error| error.emit_to_string(&text))?;
        let bytes = |space| -> u32 {
            let globals = module.global_variables.iter().filter(|(_, global)| global.space == space);
            globals.map(|(_, global)| module.types[global.ty].inner.size(module.to_ctx())).sum()
        };
        let mut padded = Vec::new();
        append_padded(kernel.signature().parameters, &mut std::iter::repeat(0), &mut padded);
        assert_eq!(bytes(naga::AddressSpace::Uniform) as usize, 4 * padded.len(), "{kernel}");
        assert!(bytes(naga::AddressSpace::WorkGroup) <= SHARED_BYTES, "{kernel}");
        Ok(())
    }
}

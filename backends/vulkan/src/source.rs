//! Puts a kernel's WGSL together.

use std::fmt::Write;

use brisq_gpu::format::TILE_ROWS;
use brisq_gpu::kernel::{Kernel, MAX_HADAMARD, MAX_TAPS};

use crate::recipe::{Recipe, files};
use crate::settings::Abilities;
use crate::{parameters, unroll};

/// The whole module, whose entry point is `entry`. The parameters are binding 0, and the buffers follow.
pub(crate) fn module(kernel: Kernel, recipe: &Recipe, abilities: Abilities) -> String {
    let signature = kernel.signature();
    let mut text = String::from(if recipe.has_matrices { files!("with_matrices") } else { "" });
    text += if abilities.f16 { files!("with_f16") } else { files!("without_f16") };
    text += if abilities.lanes > 1 { files!("with_subgroups") } else { files!("without_subgroups") };
    text += files!("common", "team", "entry");
    text += &recipe.text;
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
    let constants = constants(kernel, recipe, abilities);
    for (name, value) in &constants {
        let _ = writeln!(text, "const {name} = {value}u;");
    }
    parameters::declare(signature.parameters, &mut text);
    unroll::expand(&text, &constants)
}

fn constants(kernel: Kernel, recipe: &Recipe, abilities: Abilities) -> Vec<(&'static str, u32)> {
    let mut constants = vec![
        ("TILE_ROWS", TILE_ROWS as u32),
        ("MAX_HADAMARD", MAX_HADAMARD as u32),
        ("MAX_TAPS", MAX_TAPS as u32),
        ("THREADS", recipe.threads),
        ("MATRICES", recipe.has_matrices.into()),
        ("LANES", abilities.lanes),
        ("PACKED_DOTS", abilities.packed_dots.into()),
        ("KEEPS_SUBNORMALS", abilities.subnormals.into()),
    ];
    constants.extend(&recipe.constants);
    constants.extend(kernel.constants());
    constants
}

//! A launch's parameters in a uniform buffer, where every struct is aligned to four words. After the kernel's own come
//! `first_group` and `whole_grid`, which say where a dispatch is in its launch.

use std::fmt::Write;

use brisq_gpu::kernel::{Kind, Struct};

/// Declares them as `p`.
pub(crate) fn declare(parameters: Struct, text: &mut String) {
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
        let fields: String = fields.iter().enumerate().map(field).collect();
        let place = if name == parameters.name { "first_group: vec4u, whole_grid: vec4u " } else { "" };
        let _ = writeln!(text, "struct {name} {{ {fields}{place}}}");
    }
    let _ = writeln!(text, "@group(0) @binding(0) var<uniform> p: {};", parameters.name);
}

/// Appends a dispatch's parameters as they are declared.
pub(crate) fn append(parameters: Struct, words: &[u32], first_group: [u32; 3], grid: [u32; 3], padded: &mut Vec<u32>) {
    append_padded(parameters, &mut words.iter().copied(), padded);
    for [x, y, z] in [first_group, grid] {
        padded.extend([x, y, z, 0]);
    }
}

fn append_padded(parameters: Struct, words: &mut dyn Iterator<Item = u32>, padded: &mut Vec<u32>) {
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

/// The first word of the field with this name, among `words` that are laid out as C does.
pub(crate) fn first_word(parameters: Struct, words: &[u32], name: &str) -> u32 {
    let index = parameters.fields.iter().position(|field| field.0 == name).expect("the kernel has this parameter");
    words[len(&parameters.fields[..index])]
}

/// The words that fields take without padding.
pub(crate) fn len(fields: &[(&str, Kind)]) -> usize {
    let words = |&(_, kind): &(&str, Kind)| match kind {
        Kind::U32 | Kind::F32 => 1,
        Kind::Struct(inner) => len(inner.fields),
        Kind::Array(inner, count) => count * len(inner.fields),
    };
    fields.iter().map(words).sum()
}

//! Expands the repeated and optional lines of a kernel.
//!
//! WGSL can't ask for a loop to be unrolled, and a compiler that leaves one rolled keeps its arrays in memory.
//!
//! | Lines up to `#end` | Are written |
//! | --- | --- |
//! | `#for name in COUNT` | `COUNT` times, with `$name` as 0, 1 and so on. The count is a number or a constant |
//! | `#if NAME`, `#if !NAME` | Only if the constant isn't zero, or is |

use std::str::Lines;

/// Kernels are part of the program, so a mistake in one panics.
pub(crate) fn expand(text: &str, constants: &[(&str, u32)]) -> String {
    let value = |name: &str| {
        let constant = constants.iter().find(|constant| constant.0 == name).map(|constant| constant.1);
        constant.or(name.parse().ok()).unwrap_or_else(|| panic!("a kernel lacks the constant {name}"))
    };
    let mut expanded = String::new();
    let mut lines = text.lines();
    while let Some(line) = lines.next() {
        if let Some(header) = line.trim().strip_prefix("#for ") {
            let (name, count) = header.split_once(" in ").expect("#for has a count");
            let body = body(&mut lines);
            for index in 0..value(count) {
                expanded += &expand(&body.replace(&format!("${name}"), &index.to_string()), constants);
            }
        } else if let Some(condition) = line.trim().strip_prefix("#if ") {
            let body = body(&mut lines);
            let is_set = value(condition.trim_start_matches('!')) != 0;
            if is_set != condition.starts_with('!') {
                expanded += &expand(&body, constants);
            }
        } else {
            expanded.extend([line, "\n"]);
        }
    }
    expanded
}

/// Takes the lines up to the `#end` of the directive that was just read.
fn body(lines: &mut Lines<'_>) -> String {
    let mut body = String::new();
    let mut depth = 0;
    loop {
        let line = lines.next().expect("each directive has its #end");
        match line.trim() {
            "#end" if depth == 0 => return body,
            "#end" => depth -= 1,
            other if other.starts_with('#') => depth += 1,
            _ => {}
        }
        body.extend([line, "\n"]);
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn directives_nest() {
        let text = "a\n#for i in N\n  #for j in 2\ns_$i_$j\n  #end\n#if OFF\nno\n#end\n#end\n#if !OFF\nyes\n#end\n";
        assert_eq!(super::expand(text, &[("N", 2), ("OFF", 0)]), "a\ns_0_0\ns_0_1\ns_1_0\ns_1_1\nyes\n");
    }
}

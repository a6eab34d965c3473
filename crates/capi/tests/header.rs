//! Holds the header to what has been released. `cargo xtask capi` checks that it matches the code.

mod snapshot;

/// A line for each function, constant, type and field. A field's has its place, so a struct grows only at its end.
fn facts(header: &str) -> Vec<String> {
    let is_cpp = |line: &str| line.starts_with("extern \"C\"") || line.starts_with("}  // extern");
    let lines = header.lines().map(str::trim).filter(|line| !line.starts_with("//") && !is_cpp(line));
    let (directives, code): (Vec<_>, Vec<_>) = lines.partition(|line| line.starts_with('#'));
    let mut facts: Vec<String> =
        directives.into_iter().filter(|line| line.starts_with("#define")).map(Into::into).collect();
    let code = code.join(" ");
    let mut depth = 0;
    let ends_declaration = |sign| {
        depth += i32::from(sign == '{') - i32::from(sign == '}');
        sign == ';' && depth == 0
    };
    for declaration in code.split(ends_declaration).map(str::trim).filter(|declaration| !declaration.is_empty()) {
        let Some((members, name)) = declaration.split_once('{').and_then(|(_, rest)| rest.split_once('}')) else {
            facts.push(declaration.into());
            continue;
        };
        let members = members.split([';', ',']).map(str::trim).filter(|member| !member.is_empty());
        facts.extend(members.enumerate().map(|(place, member)| format!("{} {place:02}: {member}", name.trim())));
    }
    facts
}

#[test]
fn no_released_declaration_has_gone_or_changed() {
    snapshot::check("tests/released.txt", facts(include_str!("../include/brisq.h")));
}

#[test]
fn a_field_that_is_put_in_between_changes_the_facts_of_those_after_it() {
    let before = facts("#define N 1\ntypedef struct s {\n// One.\nint a;\nint b;\n} s;\nvoid f(int a,\n  int b);");
    assert_eq!(before, ["#define N 1", "s 00: int a", "s 01: int b", "void f(int a, int b)"]);
    assert!(!facts("typedef struct s { int a; int c; int b; } s;").contains(&before[2]));
}

//! Which crate may depend on which.

use crate::workspace::{Dependency, Package};

const BACKENDS: &str = "backends/*";

/// Every crate has a row, and depends only on the rows above its own.
const TABLE: &[&[&str]] = &[
    &["crates/tensor-ir"],
    &["crates/quant"],
    &["crates/conformance"],
    &["crates/gpu"],
    &["crates/simt", "crates/stand-in"],
    &[BACKENDS],
    &["crates/formats"],
    &["crates/image"],
    &["crates/text"],
    &["crates/grammar"],
    &["crates/models"],
    &["crates/runtime"],
    &["crates/hub"],
    &["crates/brisq"],
    &["crates/calibrate"],
    &["crates/tools", "crates/server", "crates/capi"],
    &["crates/cli", "crates/python"],
    &["xtask"],
];

pub(super) fn check(packages: &[Package]) -> Vec<String> {
    let mut problems = Vec::new();
    for package in packages {
        if row(package).is_none() {
            problems.push(format!("{}: give this crate a row in the table in {}", package.folder, file!()));
        }
        for dependency in &package.dependencies {
            let used = packages.iter().find(|used| used.name == dependency.name);
            if let Some(fault) = used.and_then(|used| fault(package, dependency, used)) {
                problems.push(format!("{} depends on {}: {fault}", package.folder, dependency.name));
            }
        }
    }
    problems
}

/// `tree` lists the packages in the command's `--no-default-features` build, each at the start of a line.
pub(super) fn check_bare_build(packages: &[Package], tree: &str) -> Vec<String> {
    let in_tree = |package: &&Package| tree.lines().any(|line| line.split(' ').next() == Some(&package.name));
    let linked = packages.iter().filter(|package| is_backend(package)).filter(in_tree);
    linked.map(|backend| format!("brisq-cli links {} even with --no-default-features", backend.name)).collect()
}

/// The README's first command is a plain `cargo run`, which refuses to choose between programs.
pub(super) fn check_cargo_run(packages: &[Package]) -> Option<String> {
    let programs: Vec<&String> = packages.iter().flat_map(|package| &package.default_programs).collect();
    (programs != ["brisq"])
        .then(|| format!("Cargo.toml: `cargo run` finds {programs:?}; set default-members so that it finds only brisq"))
}

fn fault(package: &Package, dependency: &Dependency, used: &Package) -> Option<&'static str> {
    if row(used)? >= row(package)? {
        Some("dependencies point only up the table of crates")
    } else if package.folder == "crates/models" && is_backend(used) && !dependency.only_for_tests {
        Some("models know no backend, except in tests")
    } else if used.has_default_features && dependency.uses_default_features {
        Some("set default-features = false, or its features can't be turned off")
    } else {
        None
    }
}

fn row(package: &Package) -> Option<usize> {
    let entry = if is_backend(package) { BACKENDS } else { &package.folder };
    TABLE.iter().position(|row| row.contains(&entry))
}

fn is_backend(package: &Package) -> bool {
    package.folder.starts_with("backends/")
}

#[cfg(test)]
mod tests {
    use super::*;

    fn package(folder: &str) -> Package {
        Package { name: folder.rsplit('/').next().unwrap().into(), folder: folder.into(), ..Package::default() }
    }

    /// The problems of a workspace in which `user` depends on `used`, and on a crate from outside.
    fn edge(user: &str, used: Package, only_for_tests: bool, uses_default_features: bool) -> String {
        let on = |name: &str| Dependency { name: name.into(), only_for_tests, uses_default_features };
        check(&[Package { dependencies: vec![on(&used.name), on("log")], ..package(user) }, used]).concat()
    }

    #[test]
    fn dependencies_point_up() {
        for (user, used) in [("crates/cli", "crates/tools"), ("backends/cuda", "crates/quant")] {
            assert_eq!(edge(user, package(used), false, true), "");
        }
        for (user, used) in [
            ("backends/cpu", "crates/formats"),
            ("backends/cpu", "crates/text"),
            ("backends/cpu", "crates/models"),
            ("backends/rocm", "backends/cuda"),
            ("crates/server", "crates/tools"),
        ] {
            for only_for_tests in [false, true] {
                assert!(edge(user, package(used), only_for_tests, true).contains("only up"), "{user} on {used}");
            }
        }
    }

    #[test]
    fn models_use_a_backend_only_in_tests() {
        assert!(edge("crates/models", package("backends/cpu"), false, true).contains("no backend"));
        assert_eq!(edge("crates/models", package("backends/cpu"), true, true), "");
    }

    #[test]
    fn a_new_crate_needs_a_row() {
        assert!(check(&[package("crates/new")]).concat().starts_with("crates/new: give"));
    }

    #[test]
    fn default_features_are_turned_off() {
        let library = || Package { has_default_features: true, ..package("crates/brisq") };
        assert!(edge("crates/cli", library(), false, true).contains("default-features = false"));
        assert_eq!(edge("crates/cli", library(), false, false), "");
    }

    #[test]
    fn the_bare_build_has_no_backend() {
        let packages = [package("backends/cpu"), package("crates/quant")];
        assert_eq!(check_bare_build(&packages, "quant v1.0.0\ncpufeatures v1.0.0\n").len(), 0);
        assert_eq!(check_bare_build(&packages, "quant v1.0.0\ncpu v1.0.0 (*)\n").len(), 1);
    }

    #[test]
    fn cargo_run_has_one_choice() {
        let program = |name: &str| Package { default_programs: vec![name.into()], ..Package::default() };
        assert_eq!(check_cargo_run(&[program("brisq"), package("xtask")]), None);
        assert!(check_cargo_run(&[program("brisq"), program("xtask")]).is_some());
    }
}

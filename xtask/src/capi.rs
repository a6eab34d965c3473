//! `cargo xtask capi`: the C header against the code, and C programs against the libraries, as installed.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, ensure};

use crate::downloads::cached;
use crate::shell::{Run, cargo, command, root};
use crate::workspace::Workspace;

const CBINDGEN: &str = "cbindgen@0.29.4";
const HEADER: &str = "crates/capi/include/brisq.h";
const TINY_MODEL: &str = "testdata/models/llama.gguf";
/// What Rust's standard library needs on Linux.
const NATIVE_LIBS: &str = "-lgcc_s -lutil -lrt -lpthread -lm -ldl -lc";

pub(crate) fn write_header() -> Result<()> {
    Ok(fs::write(root().join(HEADER), generated_header()?)?)
}

pub(crate) fn run() -> Result<()> {
    let is_current = fs::read_to_string(root().join(HEADER))? == generated_header()?;
    ensure!(is_current, "{HEADER} doesn't match the code; run `cargo xtask header`");
    command("c++").args(["-fsyntax-only", "-Wall", "-Wextra", "-Wpedantic", "-Werror", "-xc++", HEADER]).run()?;

    let scratch = tempfile::tempdir()?;
    let (prefix, build) = (scratch.path().join("prefix"), scratch.path().join("build"));
    install(&prefix)?;
    let mut configure = command("cmake");
    configure.args(["-S", "crates/capi/examples", "-DCMAKE_C_FLAGS=-std=c99 -Wall -Wextra -Wpedantic -Werror", "-B"]);
    configure.arg(&build).env("CMAKE_PREFIX_PATH", &prefix).read()?;
    command("cmake").arg("--build").arg(&build).read()?;

    let question = [TINY_MODEL, "Why?"];
    let (shared, linked) = (valgrind(&build.join("chat")).args(question).read()?, build.join("chat-static"));
    ensure!(!shared.trim().is_empty(), "the example printed no answer");
    ensure!(isolated(command(linked)).args(question).read()? == shared, "the two libraries answer differently");

    let mut pkg_config = command("pkg-config");
    let flags = pkg_config.args(["--cflags", "--libs", "brisq"]).env("PKG_CONFIG_PATH", prefix.join("lib/pkgconfig"));
    let mut compile = command("cc");
    compile.args(["-g", "-Wall", "-Werror", "-pthread", "crates/capi/tests/api.c", "-o"]).arg(build.join("api"));
    compile.args(flags.read()?.split_whitespace()).arg("-lm").run()?;
    valgrind(&build.join("api")).arg(TINY_MODEL).env("LD_LIBRARY_PATH", prefix.join("lib")).run()?;

    // The program is elsewhere, so only the library's own place can lead to these.
    for folder in ["lib", "lib/brisq"] {
        let plugin = c_plugin(&prefix.join(folder))?;
        let devices = isolated(command(build.join("chat"))).read()?;
        ensure!(devices.contains("first0: plain C"), "a plugin in {folder} wasn't found, only {devices}");
        fs::remove_file(plugin)?;
    }
    Ok(())
}

/// Compiles the plugin whose backend is `first` into a folder.
fn c_plugin(folder: &Path) -> Result<PathBuf> {
    fs::create_dir_all(folder)?;
    let plugin = folder.join("libbrisq_first.so");
    command("cc").args(["-shared", "-fPIC", "crates/tensor-ir/tests/plugins/first_abi.c", "-o"]).arg(&plugin).run()?;
    Ok(plugin)
}

/// Builds every crate's library, and gives their folder.
fn build_libraries() -> Result<PathBuf> {
    // These targets choose the features that the tests chose, so nothing else is compiled again.
    cargo("build --workspace --lib --examples").run()?;
    let folder = Workspace::read()?.target_folder.join("debug");
    // The backends' files have no entry point here, and the command beside them would warn of that.
    for entry in fs::read_dir(&folder)? {
        let name = entry?.file_name();
        if name.to_str().is_some_and(|name| name.starts_with("libbrisq_") && name.ends_with(".so")) {
            fs::remove_file(folder.join(name))?;
        }
    }
    Ok(folder)
}

fn generated_header() -> Result<String> {
    let folder = cached("cbindgen", CBINDGEN, |folder| {
        let mut install = cargo(&format!("install --quiet --locked --debug {CBINDGEN} --root"));
        install.arg(folder).env("CARGO_PROFILE_DEV_DEBUG", "false").run()
    })?;
    let mut cbindgen = command(folder.join("bin/cbindgen"));
    cbindgen.args(["--quiet", "--config", "crates/capi/cbindgen.toml", "crates/capi/src/lib.rs"]).read()
}

/// Lays the debug libraries out as an archive has them.
fn install(prefix: &Path) -> Result<()> {
    let built = build_libraries()?;
    describe(prefix, NATIVE_LIBS)?;
    for library in ["libbrisq.so", "libbrisq.a"] {
        fs::copy(built.join(library), prefix.join("lib").join(library)).context(library)?;
    }
    Ok(())
}

/// Writes the header, and the files for pkg-config and CMake. The static library needs `native_libs` beside it.
pub(crate) fn describe(prefix: &Path, native_libs: &str) -> Result<()> {
    fs::create_dir_all(prefix.join("include"))?;
    fs::copy(root().join(HEADER), prefix.join("include/brisq.h"))?;
    let (pkg_config, cmake) = (&prefix.join("lib/pkgconfig"), &prefix.join("lib/cmake/brisq"));
    for (folder, file) in [(pkg_config, "brisq.pc"), (cmake, "brisqConfig.cmake"), (cmake, "brisqConfigVersion.cmake")]
    {
        let template = fs::read_to_string(root().join(format!("crates/capi/package/{file}.in")))?;
        let text = template.replace("@VERSION@", env!("CARGO_PKG_VERSION")).replace("@NATIVE_LIBS@", native_libs);
        fs::create_dir_all(folder)?;
        fs::write(folder.join(file), text)?;
    }
    Ok(())
}

fn valgrind(program: &Path) -> Command {
    let mut valgrind = command("valgrind");
    // The CPU's threads spin, which would starve the others under the default scheduler.
    valgrind.args(["--quiet", "--error-exitcode=1", "--leak-check=full", "--fair-sched=yes"]);
    valgrind.args(["--num-callers=30", "--suppressions=crates/capi/valgrind.supp"]).arg(program);
    isolated(valgrind)
}

/// With no GPU, as a driver's leaks aren't brisq's, and without the libraries that cargo has put on the path.
fn isolated(mut program: Command) -> Command {
    program.env("VK_ICD_FILENAMES", "/dev/null").env_remove("BRISQ_BACKEND_DIR").env_remove("LD_LIBRARY_PATH");
    program
}

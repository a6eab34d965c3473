//! `cargo xtask ci`: every check, the cheap ones first.

use std::env::consts::EXE_SUFFIX;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, ensure};

use crate::downloads::{cached, llama_cpp_data, python};
use crate::shell::{Run, built_files, cargo, command, copy_into, root, step};
use crate::workspace::{Workspace, files};
use crate::{arm, avx512, capi, dist, no_cpu, opencl, openvino, outside, plugin, publishing, simt, sycl, tidy, vulkan};

const REAL_MODEL: &str = "HuggingFaceTB/SmolLM2-135M-Instruct";
const TINY_MODEL: &str = "testdata/models/qwen3-q1_0.gguf";
const VARIANTS_SCRIPT: &str = "ci/make_model_variants.py";
const VISION_SCRIPT: &str = "ci/make_vision_models.py";

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Tier {
    Quick,
    Full,
}

pub(crate) fn run(tier: Tier) -> Result<()> {
    step("rustfmt", || cargo("fmt --all --check").run())?;
    step("tidy", tidy::run)?;
    step("ruff and mypy", lint_python)?;
    step("cargo-deny", publishing::deny)?;
    step("actionlint", publishing::lint_workflow)?;
    step("clippy", || cargo("clippy --workspace --all-targets -- -D warnings").run())?;
    step("rustdoc", || cargo("doc --workspace --no-deps").env("RUSTDOCFLAGS", "-D warnings").run())?;
    step("tests", || strict_tests("")?.run())?;

    // The tests built the command. Another build would choose other features, and compile the kernels again.
    let scratch = tempfile::tempdir()?;
    let built = Workspace::read()?.target_folder.join(format!("debug/brisq{EXE_SUFFIX}"));
    let brisq = copy_into(&built, &scratch.path().join("default"))?;
    step("a real model", || answers_a_question(&brisq))?;
    step("the server's clients", || serves_clients(&brisq))?;
    step("the chat page", || python("page")?.args(["-B", "ci/check_page.py"]).arg(&brisq).run())?;
    step("the CPU plugin", || plugin_matches(&brisq, scratch.path()))?;
    if cfg!(all(target_os = "linux", target_arch = "x86_64")) {
        step("the C API", capi::run)?;
        step("OpenCL", || opencl::run(tier))?;
        step("OpenVINO", || openvino::run(tier))?;
        step("Vulkan", || vulkan::run(tier))?;
        if tier == Tier::Full {
            step("no CPU backend", no_cpu::run)?;
        }
        step("Arm under qemu", arm::run)?;
    }

    if tier == Tier::Full {
        step("cargo install", || installs(&scratch.path().join("installed")))?;
        step("Python and Ray", crate::python::run)?;
        step("AVX-512", || avx512::run(""))?;
        if cfg!(all(target_os = "linux", target_arch = "x86_64")) {
            step("SYCL", || sycl::run(tier))?;
        }
        step("slow tests", || {
            let mut tests = strict_tests("--tests -- --ignored")?;
            tests.env("BRISQ_TEST_HIPRTC", simt::hiprtc()?);
            tests.env("BRISQ_TEST_VARIANTS", generated("model-variants", VARIANTS_SCRIPT)?);
            tests.env("BRISQ_TEST_VISION", generated("vision-models", VISION_SCRIPT)?).run()
        })?;
        step("cargo package", publishing::package)?;
        step("cargo-semver-checks", publishing::semver)?;
        if cfg!(all(target_os = "linux", target_arch = "x86_64")) {
            step("projects outside the checkout", outside::run)?;
            step("the targets", || dist::prove::run(None))?;
        }
    }
    Ok(())
}

fn lint_python() -> Result<()> {
    let mut files = files(&["py", "pyi"])?;
    // Given no files, ruff would choose its own, and mypy would fail.
    if !files.is_empty() {
        python("lint")?.args(["-m", "ruff", "check", "--no-cache", "--config", "ci/ruff.toml"]).args(&files).run()?;
    }
    files.retain(|file| !file.contains("/tests/"));
    if !files.is_empty() {
        python("lint")?.args(["-m", "mypy", "--config-file", "ci/mypy.ini"]).args(&files).run()?;
    }
    Ok(())
}

/// The README's test command, with outside data at hand and no test allowed to skip.
fn strict_tests(arguments: &str) -> Result<Command> {
    let mut tests = cargo(&format!("test --workspace {arguments}"));
    // The tests that need a driver have steps of their own.
    tests.args((!arguments.contains(" -- ")).then_some("--")).args([
        "--skip",
        opencl::DEVICE_TESTS,
        "--skip",
        openvino::DEVICE_TESTS,
        "--skip",
        vulkan::DEVICE_TESTS,
        "--skip",
        sycl::DEVICE_TESTS,
    ]);
    tests.env("BRISQ_TEST_STRICT", "1").env("BRISQ_TEST_DOWNLOADS", "1").env("BRISQ_TEST_LLAMA_CPP", llama_cpp_data()?);
    simt::give_nvrtc(&mut tests)?;
    Ok(tests)
}

/// The folder of models that a script makes with transformers.
fn generated(name: &str, path: &'static str) -> Result<PathBuf> {
    let script = fs::read(root().join(path)).context(path)?;
    let mut python = python("variants")?;
    let recipe = (script, python.get_program().to_owned());
    cached(name, recipe, |folder| python.arg(path).arg(folder).run())
}

fn answers_a_question(brisq: &Path) -> Result<()> {
    answers_with(&mut run_command(brisq))
}

/// `run` is a [`run_command`].
pub(crate) fn answers_with(run: &mut Command) -> Result<()> {
    let question = "What is the capital of France?";
    let reply = run.args(["-hf", REAL_MODEL, "-p", question, "-n", "64"]).read()?;
    println!("{}", reply.trim());
    ensure!(reply.contains("Paris"), "{REAL_MODEL} didn't say Paris");
    Ok(())
}

fn serves_clients(brisq: &Path) -> Result<()> {
    python("clients")?.arg("ci/check_server.py").arg(brisq).args(["-hf", REAL_MODEL]).run()
}

/// A build with no backend says what to do, and with the plugin beside it says what the default build says.
fn plugin_matches(default: &Path, scratch: &Path) -> Result<()> {
    let generate = |brisq: &Path| {
        let mut run = run_command(brisq);
        run.arg("-m").arg(root().join(TINY_MODEL)).args(["--raw", "-p", "Once upon a time", "-n", "32"]);
        run
    };
    let folder = scratch.join("bare");
    let built = built_files(&mut cargo("build --package brisq-cli --no-default-features"))?;
    let bare = copy_into(built.first().context("cargo built no program")?, &folder)?;

    let refusal = generate(&bare).output()?;
    let message = String::from_utf8_lossy(&refusal.stderr);
    ensure!(refusal.status.code() == Some(1), "with no backend, brisq ended with {}: {message}", refusal.status);
    ensure!(message.contains("BRISQ_BACKEND_DIR"), "with no backend, brisq doesn't say where to put one: {message}");

    copy_into(&plugin::build("cpu", "dev")?, &folder)?;
    cpu_tools_are_only_in(default, &bare)?;
    let (linked, loaded) = (generate(default).args(["--device", "cpu"]).read()?, generate(&bare).read()?);
    ensure!(!linked.trim().is_empty(), "{TINY_MODEL} generated nothing");
    ensure!(loaded == linked, "the plugin generated {loaded:?}, but the linked backend {linked:?}");
    Ok(())
}

/// Even with the plugin beside it, a build without the CPU backend lacks its tools, and says why.
fn cpu_tools_are_only_in(default: &Path, bare: &Path) -> Result<()> {
    let help = |brisq: &Path| command(brisq).arg("--help").read();
    let (with, without) = (help(default)?, help(bare)?);
    for tool in ["export-lora", "cvector-generator"] {
        ensure!(with.contains(tool) && !without.contains(tool), "{tool} belongs in the help of CPU builds alone");
    }
    for words in [&["export-lora", "-m", "x"][..], &["help", "cvector-generator"], &["quantize", "--calibrate", "x"]] {
        let refusal = command(bare).args(words).output()?;
        let message = String::from_utf8_lossy(&refusal.stderr);
        ensure!(refusal.status.code() == Some(2) && message.contains("CPU backend"), "{words:?} got: {message}");
    }
    let code = fs::read(bare)?;
    let holds = |text: &str| String::from_utf8_lossy(&code).contains(text);
    ensure!(!holds("ggml-lora-merged") && !holds("controlvector.layer_count"), "a bare build holds the CPU's tools");
    Ok(())
}

/// Installs the last commit as a user would.
fn installs(prefix: &Path) -> Result<()> {
    let (url, commit) = outside::last_commit()?;
    let mut install = cargo("install --locked brisq-cli");
    install.args(["--git", &url, "--rev", &commit, "--root"]).arg(prefix).run()?;
    answers_a_question(&prefix.join(format!("bin/brisq{EXE_SUFFIX}")))
}

/// A greedy `brisq run`, away from the checkout and from any plugins of the user's.
pub(crate) fn run_command(brisq: &Path) -> Command {
    let mut run = command(brisq);
    run.current_dir(std::env::temp_dir()).env_remove("BRISQ_BACKEND_DIR").args(["run", "--temp", "0"]);
    run
}

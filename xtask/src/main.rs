//! The repository's chores, one file for each command. `docs/development.md` describes them.

mod arm;
mod avx512;
mod bench;
mod bochs;
mod capi;
mod chart;
mod ci;
mod cross;
mod cuda;
mod debian;
mod dist;
mod downloads;
mod gpu_kit;
mod no_cpu;
mod opencl;
mod openvino;
mod outside;
mod page;
mod performance;
mod plugin;
mod product;
mod publishing;
mod python;
mod semver;
mod shape_model;
mod shell;
mod simt;
mod sycl;
mod testing;
mod tidy;
mod types;
mod vulkan;
mod workspace;

use std::process::ExitCode;

use anyhow::{Result, bail};

const USAGE: &str = "\
usage: cargo xtask COMMAND

  ci [--full] [STEP...]    Runs every check, or just some; --full adds the slow ones
  tidy                     Checks dependencies, links and the length of files
  types FOLDER TEXT N      Measures a folder of GGUF files on N chunks, for docs/quantization.md
  performance FOLDER ...   Measures speed for docs/performance.md; see `performance --help`
  shape-model SHAPE TYPE FILE
                           Writes a model with published shapes and random weights, such as qwen3-8b Q4_K
  gpu-kit [--rehearse]     Packs a folder that checks, tunes and times a rented GPU, or tries it without one
  arm                      Tests the CPU backend's Arm kernels under qemu
  avx512 [FILTER]          Tests the AVX-512 and AVX-VNNI kernels under an emulator
  cuda [--full]            Assembles the CUDA kernels' PTX with ptxas, and counts their instructions
  opencl [--full]          Tests the OpenCL backend on Intel's CPU runtime and Oclgrind
  openvino [--full]        Tests the OpenVINO backend on the CPU device of PyPI's package
  vulkan [--full]          Tests the Vulkan backend on lavapipe, which micromamba installs
  capi                     Checks the C header, and builds and runs C programs on the libraries
  header                   Writes the C header again
  sycl [--full]            Tests the SYCL backend on Intel's CPU runtime, installing icpx if it is missing
  no-cpu                   Has a build without the CPU backend answer a question, on Vulkan and on OpenCL
  python                   Installs the Python package from the last commit, and tests it, also on Ray
  ptx                      Makes the CUDA kernels' PTX for a build to embed, and prints the file's path
  plugin NAME [--release]  Builds backends/NAME as a plugin, and prints the file's path
  dist [OPTIONS]           Builds an archive for a target, and prints its path; see `dist --help`
  platforms                Writes docs/platforms.md's table and the release workflow from the table of targets
  prove [TARGET]           Runs, links or type-checks every target, or one, as that table says
  outside                  Builds and runs new projects that depend on the last commit by its git URL
  deny                     Checks the dependencies' licences and sources with cargo-deny
  semver                   Checks with cargo-semver-checks that the last release's Rust API still holds";

fn main() -> ExitCode {
    let arguments: Vec<String> = std::env::args().skip(1).collect();
    match run(&arguments.iter().map(String::as_str).collect::<Vec<_>>()) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("error: {error:#}");
            ExitCode::FAILURE
        }
    }
}

fn run(arguments: &[&str]) -> Result<()> {
    match *arguments {
        ["ci", "--full", ref steps @ ..] => ci::run(ci::Tier::Full, steps)?,
        ["ci", ref steps @ ..] => ci::run(ci::Tier::Quick, steps)?,
        ["arm"] => arm::run()?,
        ["avx512"] => avx512::run("")?,
        ["avx512", filter] => avx512::run(filter)?,
        ["cuda"] => cuda::run(ci::Tier::Quick)?,
        ["cuda", "--full"] => cuda::run(ci::Tier::Full)?,
        ["opencl"] => opencl::run(ci::Tier::Quick)?,
        ["opencl", "--full"] => opencl::run(ci::Tier::Full)?,
        ["openvino"] => openvino::run(ci::Tier::Quick)?,
        ["openvino", "--full"] => openvino::run(ci::Tier::Full)?,
        ["vulkan"] => vulkan::run(ci::Tier::Quick)?,
        ["vulkan", "--full"] => vulkan::run(ci::Tier::Full)?,
        ["capi"] => capi::run()?,
        ["header"] => capi::write_header()?,
        ["sycl"] => sycl::run(ci::Tier::Quick)?,
        ["sycl", "--full"] => sycl::run(ci::Tier::Full)?,
        ["no-cpu"] => no_cpu::run()?,
        ["python"] => python::run()?,
        ["tidy"] => tidy::run()?,
        ["types", folder, text, chunks] => types::run(folder, text, chunks)?,
        ["performance", ref options @ ..] => performance::run(options)?,
        ["shape-model", shape, dtype, file] => shape_model::run(shape, dtype, file)?,
        ["gpu-kit"] => println!("{}", gpu_kit::pack()?.display()),
        ["gpu-kit", "--rehearse"] => gpu_kit::rehearse()?,
        ["ptx"] => println!("{}", simt::ptx()?.display()),
        ["plugin", name] => println!("{}", plugin::build(name, "dev")?.display()),
        ["plugin", name, "--release"] => println!("{}", plugin::build(name, "release")?.display()),
        ["dist", ref options @ ..] => dist::run(options)?,
        ["platforms"] => dist::generated::write()?,
        ["prove"] => dist::prove::run(None)?,
        ["prove", target] => dist::prove::run(Some(target))?,
        ["outside"] => outside::run()?,
        ["deny"] => publishing::deny()?,
        ["semver"] => semver::run()?,
        [] | ["help" | "--help" | "-h"] => println!("{USAGE}"),
        _ => bail!("`{}` is no command\n\n{USAGE}", arguments.join(" ")),
    }
    Ok(())
}

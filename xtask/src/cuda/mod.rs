//! `cargo xtask cuda`: does to the embedded PTX what a driver does, and counts the instructions that come of it.

mod sass;

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};

use self::sass::Loop;
use crate::ci::Tier;
use crate::shell::{Run, command, step};
use crate::simt::{make_ptx, ptx, tool};

/// What a kernel's main loop must show for sm_90.
enum Goal {
    /// So many multiply-adds for each instruction and thread, all on tensor cores. The loads of the next step start
    /// before the products.
    Products(f64),
    /// So many loads of weights in flight together, with no branch, and at most so many instructions for a weight.
    Loads(usize, f64),
}

const GOALS: [(&str, Goal); 11] = [
    ("gemm_Q1_0_wide_sm80", Goal::Products(10.0)),
    ("gemm_Q2_0_wide_sm80", Goal::Products(10.0)),
    ("gemm_Q4_K_wide_sm80", Goal::Products(6.0)),
    ("gemm_Q1_0_few_sm80", Goal::Products(6.0)),
    ("gemm_F16_wide_sm80", Goal::Products(10.0)),
    ("attend_128_64_0_0_sm80", Goal::Products(3.0)),
    ("gemv_Q1_0_1", Goal::Loads(2, 1.0)),
    ("gemv_Q2_0_1", Goal::Loads(4, 1.05)),
    ("norm_gemv_Q1_0_1", Goal::Loads(2, 1.0)),
    ("norm_gemv_Q2_0_1", Goal::Loads(4, 1.05)),
    ("norm_gemv_Q4_K_1", Goal::Loads(4, 1.55)),
];
/// With those, the quick tier meets every line of inline PTX.
const SAMPLE: [&str; 4] =
    ["gemm_Q6_K_few_sm80", "gemm_Q1_0_few_sm75", "attend_64_64_1_1_sm75", "store_attend_128_4_0_0"];

/// The GPU that instructions are counted for.
const COUNTED: u32 = 90;
const NEWEST: u32 = 120;
const ALL_GPUS: [u32; 7] = [75, 80, 86, 89, COUNTED, 100, NEWEST];

/// One kernel's PTX, in a file.
struct Kernel {
    name: String,
    file: PathBuf,
    /// The oldest compute capability that can run it.
    target: u32,
}

pub(crate) fn run(tier: Tier) -> Result<()> {
    let folder = tempfile::tempdir()?;
    let sample = folder.path().join("sample");
    step("NVRTC 13.0, found only by its path", || make_ptx("nvrtc-13.0", &sample, &["select"]))?;

    let bundle = if tier == Tier::Full {
        ptx()?
    } else {
        let names: Vec<&str> = GOALS.iter().map(|(name, _)| *name).chain(SAMPLE).collect();
        make_ptx("nvrtc-oldest", &sample, &names)?;
        sample
    };
    let kernels = unpack(&bundle, folder.path())?;
    step("ptxas", || assemble_all(&kernels, tier))?;
    step("instructions", || count(folder.path()))
}

/// Writes each of a bundle's kernels to a file, as the plugin gives it to the driver.
fn unpack(bundle: &Path, folder: &Path) -> Result<Vec<Kernel>> {
    let mut kernels = Vec::new();
    for entry in fs::read_to_string(bundle)?.split_terminator('\0') {
        let (heading, text) = entry.split_once('\n').context("a kernel's PTX has no heading")?;
        let name = heading.split(' ').find_map(|word| word.strip_prefix("brisq_")).context("a kernel has no name")?;
        let target = text.lines().find_map(|line| line.strip_prefix(".target sm_")?.parse().ok());
        let file = folder.join(format!("{name}.ptx"));
        fs::write(&file, text)?;
        kernels.push(Kernel { name: name.into(), file, target: target.context("a kernel has no target")? });
    }
    Ok(kernels)
}

fn assemble_all(kernels: &[Kernel], tier: Tier) -> Result<()> {
    let oldest = tool("ptxas-oldest", "ptxas")?;
    let newest = tool("ptxas-newest", "ptxas")?;
    let gpus: &[u32] = if tier == Tier::Full { &ALL_GPUS } else { &[COUNTED, NEWEST] };
    let mut faults = Vec::new();
    for kernel in kernels {
        // Later GPUs have tensor-core kernels of their own.
        let last = if kernel.name.ends_with("_sm75") { 75 } else { NEWEST };
        let served = gpus.iter().filter(|gpu| (kernel.target..=last).contains(gpu));
        for (ptxas, gpu) in [(&oldest, kernel.target)].into_iter().chain(served.map(|&gpu| (&newest, gpu))) {
            faults.extend(assemble(ptxas, kernel, gpu)?);
        }
    }
    ensure!(faults.is_empty(), "{}", faults.join("\n"));
    println!("{} kernels assemble, with no spills", kernels.len());
    Ok(())
}

/// Leaves the machine code beside the PTX. Gives what ptxas said, if it refused, warned or spilled registers.
fn assemble(ptxas: &Path, kernel: &Kernel, gpu: u32) -> Result<Option<String>> {
    let mut assemble = command(ptxas);
    assemble.args(["--warn-on-spills", "--warning-as-error", &format!("--gpu-name=sm_{gpu}")]).arg(&kernel.file);
    let output = assemble.arg("--output-file").arg(kernel.file.with_extension(format!("{gpu}.cubin"))).output()?;
    let said = String::from_utf8_lossy(&output.stderr);
    Ok((!output.status.success()).then(|| format!("{} for sm_{gpu}: {}", kernel.name, said.trim())))
}

fn count(folder: &Path) -> Result<()> {
    let nvdisasm = tool("ptxas-newest", "nvdisasm")?;
    let mut missed = Vec::new();
    for (name, goal) in &GOALS {
        let listing =
            command(&nvdisasm).arg("--print-code").arg(folder.join(format!("{name}.{COUNTED}.cubin"))).read()?;
        let main = Loop::main(&listing).with_context(|| format!("{name} has no loop that multiplies"))?;
        let (is_met, figures) = goal.judge(&main);
        println!("{name:24} {:4} instructions in its loop: {figures}", main.len());
        missed.extend((!is_met).then_some(*name));
    }
    ensure!(missed.is_empty(), "these kernels miss their goals in xtask/src/cuda/mod.rs: {}", missed.join(", "));
    Ok(())
}

impl Goal {
    /// Whether a loop meets it, and the loop's figures.
    fn judge(&self, main: &Loop<'_>) -> (bool, String) {
        match *self {
            Self::Products(least) => {
                let rate = main.tensor_multiply_adds() as f64 / main.len() as f64;
                let loads = if main.loads_before_products() { "" } else { ", but its loads come late" };
                (rate >= least && loads.is_empty(), format!("{rate:.2} multiply-adds for each, on tensor cores{loads}"))
            }
            Self::Loads(least, most) => {
                let cost = main.len() as f64 / main.multiply_adds() as f64;
                let (loads, branches) = (main.weight_loads_in_flight(), main.inner_branches());
                let figures =
                    format!("{cost:.2} for a weight, {loads} loads of weights in flight, {branches} branches");
                (loads >= least && cost <= most && branches == 0, figures)
            }
        }
    }
}

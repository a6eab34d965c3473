//! Choosing among a device's extensions. Drivers list some that their compilers lack, and what a subgroup's size will
//! be isn't listed at all, so each is tried in a small kernel first.

use tensor_ir::Result;

use crate::compiler::Compiler;
use crate::discovery::Found;
use crate::driver::{Arguments, Call, Queue, kernel_of};
use crate::settings::Settings;
use crate::source::{self, Source};

/// Ways to get one thing, the best first: the macro that the kernels test, and the extension that it needs.
type Ways = &'static [(&'static str, &'static str)];

const SUBGROUPS: Ways = &[("SUBGROUPS", "cl_khr_subgroups"), ("SUBGROUPS", "cl_intel_subgroups")];
const DOTS: Ways = &[
    ("KHR_DOTS", "cl_khr_integer_dot_product"),
    ("QCOM_DOTS", "cl_qcom_dot_product8"),
    ("ARM_DOTS", "cl_arm_integer_dot_product_accumulate_int8"),
    // Every NVIDIA driver lists this, and takes inline PTX.
    ("NVIDIA_DOTS", "cl_nv_device_attribute_query"),
];
const WAVES: Ways = &[
    ("QCOM_HALF_WAVES", "cl_qcom_reqd_sub_group_size"),
    ("QCOM_FULL_WAVES", "cl_qcom_reqd_sub_group_size"),
    ("INTEL_WAVES", "cl_intel_required_subgroup_size"),
];

/// The macros of the features that work.
pub(crate) fn choose(
    queue: &mut Queue,
    compiler: &Compiler,
    found: &Found,
    settings: Settings,
) -> Result<Vec<&'static str>> {
    let mut chosen = Vec::new();
    let has_subgroups = !crashes_on_subgroups(&found.identity);
    for (ways, is_wanted) in [(SUBGROUPS, has_subgroups), (DOTS, true), (WAVES, has_subgroups && settings.adreno)] {
        for &(feature, extension) in ways.iter().filter(|_| is_wanted && settings.extensions) {
            let is_listed = found.extensions.iter().any(|listed| listed == extension);
            if is_listed && works(queue, compiler, &[&chosen[..], &[feature]].concat(), settings.threads) {
                chosen.push(feature);
                break;
            }
        }
    }
    Ok(chosen)
}

/// llama.cpp's users found that Adreno's compilers before E031.38 crash on `sub_group_reduce_add`.
fn crashes_on_subgroups(identity: &str) -> bool {
    let release = identity.split_once("E031.").and_then(|(_, rest)| rest.split('.').next()?.parse::<u32>().ok());
    release.is_some_and(|release| release < 38)
}

/// A probe that fails or crashes the driver leaves its feature out for a day.
fn works(queue: &mut Queue, compiler: &Compiler, features: &[&'static str], threads: u32) -> bool {
    let source = source::probe(features, threads);
    let key = compiler.key("verdict", &source);
    let verdict = compiler.cache.get_or_build(&key, || {
        let works = compiler.cache.attempt(&key, "its probe", || probe(queue, compiler, &source, threads))?;
        Ok(vec![works.into()])
    });
    verdict
        .inspect_err(|error| log::info!("opencl: {features:?} can't be used: {error}"))
        .is_ok_and(|verdict| verdict == [1])
}

fn probe(queue: &mut Queue, compiler: &Compiler, source: &Source, threads: u32) -> Result<bool> {
    let Ok(program) = compiler.build(queue, source, threads).inspect_err(|error| log::debug!("{error}")) else {
        return Ok(false);
    };
    let len = 4 * threads as usize;
    let codes: Vec<u8> = (0..len).map(|index| (index * 29 % 128) as u8).collect();
    let x: Vec<i8> = (0..len).map(|index| (index * 53 % 251) as i8).collect();
    let products: i32 = codes.iter().zip(&x).map(|(&code, &x)| i32::from(code) * i32::from(x)).sum();

    let buffer = || queue.allocate(len, true, false);
    let buffers = [&buffer()?, &buffer()?, &buffer()?];
    queue.write(buffers[0], 0, &codes)?;
    queue.write(buffers[1], 0, bytemuck::cast_slice(&x))?;
    let arguments = Arguments { buffers: &buffers, parameters: &[], images: &[] };
    let call = Call::new(kernel_of(&program, &source.name)?, &arguments, threads, [1; 3])?;
    if queue.start(&[call]).inspect_err(|error| log::debug!("{error}")).is_err() {
        return Ok(false);
    }
    let mut results = vec![0_i32; threads as usize];
    queue.read(buffers[2], 0, bytemuck::cast_slice_mut(&mut results))?;
    // Each thread's sum starts at one.
    Ok(results.iter().all(|&result| result == products + threads.cast_signed()))
}

#[cfg(test)]
mod tests {
    use super::crashes_on_subgroups;

    #[test]
    fn only_old_adreno_compilers_do_without_subgroups() {
        assert!(crashes_on_subgroups("driver OpenCL 2.0 QUALCOMM build: commit unknown Compiler E031.37.12.01"));
        for driver in ["Compiler E031.38.11.14", "Compiler E031.45.02.00", "Compiler E17.51.00.00", "570.86.10"] {
            assert!(!crashes_on_subgroups(driver), "{driver}");
        }
    }
}

//! Tests that every kernel can be compiled for the GPUs that aren't here, as far as naga takes it.

use std::collections::BTreeMap;

use brisq_gpu::format::Format;
use brisq_gpu::kernel::{Kernel, LONE_QUERIES};
use brisq_gpu::{Limits, Tuning};
use naga::back::{msl, spv};
use naga::valid::{Capabilities, ModuleInfo, ValidationFlags, Validator};
use naga::{AddressSpace, Module};
use tensor_ir::DType;

use crate::adapters::{BUFFERS, SHARED_BYTES};
use crate::recipe::Recipe;
use crate::settings::{Abilities, Matrices, Settings, TUNABLES};
use crate::{parameters, source};

const APPLE: Abilities = Abilities {
    lanes: 32,
    f16: true,
    packed_dots: false,
    subnormals: true,
    matrices: Some(Matrices { side: 8, f32: true, widest_subgroup: 32 }),
};
/// The AMD or Intel GPU in an older Mac.
const OLD_MAC: Abilities = Abilities { lanes: 4, f16: true, packed_dots: false, subnormals: false, matrices: None };
/// NVIDIA's differ only in having no subgroups of 64.
const AMD: Abilities = Abilities {
    lanes: 32,
    f16: true,
    packed_dots: true,
    subnormals: false,
    matrices: Some(Matrices { side: 16, f32: false, widest_subgroup: 64 }),
};
const BARE: Abilities = Abilities { lanes: 1, f16: false, packed_dots: true, subnormals: false, matrices: None };
/// The first version with matrices, which macOS 11 and iOS 14 have.
const MSL_VERSION: (u8, u8) = (2, 3);
/// The most that every GPU with matrices takes.
const MAX_THREADS: u32 = 512;

struct Translated {
    module: Module,
    info: ModuleInfo,
}

fn settings(abilities: Abilities, tuning: &str) -> Settings {
    Settings { abilities, cores: 64, tuning: Tuning::parse(tuning, &TUNABLES).unwrap() }
}

/// Validates a kernel with no capability beyond those that wgpu gives a device opened with these settings.
fn translate(kernel: Kernel, settings: &Settings) -> Result<Translated, String> {
    let recipe = Recipe::new(kernel, settings);
    let text = source::module(kernel, &recipe, settings.abilities);
    let module = naga::front::wgsl::parse_str(&text).map_err(|error| error.emit_to_string(&text))?;
    let mut capabilities = Capabilities::empty();
    capabilities.set(Capabilities::SHADER_FLOAT16, settings.abilities.f16);
    capabilities.set(Capabilities::SUBGROUP, settings.abilities.lanes > 1);
    capabilities.set(Capabilities::COOPERATIVE_MATRIX, settings.abilities.matrices.is_some());
    let mut validator = Validator::new(ValidationFlags::all(), capabilities);
    let info = validator.validate(&module).map_err(|error| error.emit_to_string(&text))?;
    let translated = Translated { module, info };

    let declared = kernel.signature().parameters;
    let mut padded = Vec::new();
    parameters::append(declared, &vec![0; parameters::len(declared.fields)], [0; 3], [0; 3], &mut padded);
    assert_eq!(translated.bytes(AddressSpace::Uniform) as usize, 4 * padded.len(), "{kernel}");
    assert!(kernel.signature().bindings().count() <= BUFFERS as usize, "{kernel}");
    let shared = translated.bytes(AddressSpace::WorkGroup);
    if shared > SHARED_BYTES || recipe.threads > MAX_THREADS {
        return Err(format!("it needs {shared} bytes of shared memory and {} threads", recipe.threads));
    }
    Ok(translated)
}

impl Translated {
    /// Metal rounds each variable up to 16 bytes.
    fn bytes(&self, space: AddressSpace) -> u32 {
        let globals = self.module.global_variables.iter().filter(|(_, global)| global.space == space);
        globals
            .map(|(_, global)| self.module.types[global.ty].inner.size(self.module.to_ctx()).next_multiple_of(16))
            .sum()
    }

    /// With the buffers in the slots that wgpu gives them, and their sizes in the next.
    fn msl(&self) -> Result<String, String> {
        let mut entry = msl::EntryPointResources { sizes_buffer: Some(BUFFERS as u8 + 1), ..Default::default() };
        for binding in self.module.global_variables.iter().filter_map(|(_, global)| global.binding) {
            let target = msl::BindTarget { buffer: Some(binding.binding as u8), mutable: true, ..Default::default() };
            entry.resources.insert(binding, target);
        }
        let options = msl::Options {
            lang_version: MSL_VERSION,
            per_entry_point_map: [("entry".to_owned(), entry)].into(),
            fake_missing_bindings: false,
            zero_initialize_workgroup_memory: false,
            force_loop_bounding: false,
            emit_int_div_checks: false,
            ..Default::default()
        };
        let (text, written) = msl::write_string(&self.module, &self.info, &options, &Default::default())
            .map_err(|error| error.to_string())?;
        written.entry_point_names[0].as_ref().map_err(ToString::to_string)?;
        Ok(text)
    }

    fn spirv(&self) -> Result<Vec<u32>, String> {
        let options = spv::Options { lang_version: (1, 6), ..Default::default() };
        spv::write_vec(&self.module, &self.info, &options, None).map_err(|error| error.to_string())
    }
}

/// Fails with the first fault of each kernel.
fn each_passes(kernels: &[Kernel], settings: &Settings, check: impl Fn(Kernel, Translated) -> Result<(), String>) {
    let mut faults = BTreeMap::new();
    for &kernel in kernels {
        if let Err(fault) = translate(kernel, settings).and_then(|translated| check(kernel, translated)) {
            faults.entry(kernel.name()).or_insert_with(|| format!("{kernel} with {settings}: {fault}\n"));
        }
    }
    assert!(faults.is_empty(), "{}", faults.into_values().collect::<String>());
}

fn every_kernel() -> Vec<Kernel> {
    Kernel::all(&Limits::default())
}

fn is_for_prompts(kernel: Kernel) -> bool {
    matches!(kernel, Kernel::Gemm(_)) || matches!(kernel, Kernel::Attend { queries, .. } if queries > LONE_QUERIES)
}

/// naga writes a packed dot product as multiplies of `packed_char4`s in variables of this name.
fn lacks_packed_dots(msl: &str) -> Result<(), String> {
    if msl.contains("reinterpreted_packed_char4") { Err("it has packed dot products".into()) } else { Ok(()) }
}

#[test]
fn on_an_apple_gpu_every_kernel_becomes_msl_and_prompts_use_simdgroup_matrices() {
    each_passes(&every_kernel(), &settings(APPLE, ""), |kernel, translated| {
        let msl = translated.msl()?;
        let has_matrices = msl.contains("metal::simdgroup_float8x8") && msl.contains("simdgroup_multiply_accumulate");
        assert_eq!(has_matrices, is_for_prompts(kernel), "{kernel}");
        lacks_packed_dots(&msl)
    });
}

#[test]
fn on_an_older_mac_the_plain_kernels_for_prompts_become_msl() {
    let kernels = Vec::from_iter(every_kernel().into_iter().filter(|&kernel| is_for_prompts(kernel)));
    each_passes(&kernels, &settings(OLD_MAC, ""), |_, translated| lacks_packed_dots(&translated.msl()?));
}

#[test]
fn packed_dots_would_show_in_msl() {
    let kernel = Kernel::Gemv { format: Format::of(DType::Q1_0).unwrap(), rows: 1 };
    let msl = translate(kernel, &settings(AMD, "")).unwrap().msl().unwrap();
    lacks_packed_dots(&msl).unwrap_err();
}

#[test]
fn with_matrices_of_sixteen_the_kernels_for_prompts_become_spirv() {
    let kernels = Vec::from_iter(every_kernel().into_iter().filter(|&kernel| is_for_prompts(kernel)));
    each_passes(&kernels, &settings(AMD, ""), |_, translated| translated.spirv().map(drop));
}

#[test]
fn without_subgroups_or_f16_every_kernel_is_valid() {
    each_passes(&every_kernel(), &settings(BARE, ""), |_, _| Ok(()));
}

#[test]
fn every_tile_fits() {
    let allowed = |name| TUNABLES.iter().find(|tunable| tunable.name == name).unwrap().allowed;
    let kernels = [DType::Q4_K, DType::F16].map(|dtype| Kernel::Gemm(Format::of(dtype).unwrap()));
    for rows in allowed("gemm-rows") {
        for tokens in allowed("gemm-tokens") {
            for (abilities, subgroups) in [(APPLE, 4), (AMD, 8)] {
                let tuning = format!("gemm-rows={rows},gemm-tokens={tokens},gemm-subgroups={subgroups}");
                each_passes(&kernels, &settings(abilities, &tuning), |_, _| Ok(()));
            }
        }
    }
}

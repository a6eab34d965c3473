//! Compiling a kernel.

use brisq_gpu::KernelCache;
use brisq_gpu::kernel::Kernel;
use wgpu::{BindGroupLayoutEntry, BindingType, BufferBindingType};

use crate::recipe::Recipe;
use crate::settings::Settings;
use crate::source;

pub(crate) struct Pipeline {
    pub(crate) compiled: wgpu::ComputePipeline,
    pub(crate) layout: wgpu::BindGroupLayout,
    /// How much of a launch's extent a workgroup covers.
    pub(crate) covered: [u32; 3],
}

impl Pipeline {
    /// A failure goes to the device's error handler.
    #[allow(unsafe_code)]
    pub(crate) fn new(device: &wgpu::Device, identity: &str, kernel: Kernel, settings: &Settings) -> Self {
        let name = kernel.to_string();
        let recipe = Recipe::new(kernel, settings);
        let text = source::module(kernel, &recipe, settings.abilities);
        let label = Some(name.as_str());
        // A guard on every loop would keep drivers from unrolling any.
        let mut checks = wgpu::ShaderRuntimeChecks::checked();
        checks.force_loop_bounding = false;
        checks.int_div_checks = false;
        // These kernels are nearly all of the work, and a clamp costs as much as the load that it guards.
        checks.bounds_checks = !matches!(kernel, Kernel::Gemv { .. } | Kernel::Gemm(_) | Kernel::Attend { .. });
        let module = wgpu::ShaderModuleDescriptor { label, source: wgpu::ShaderSource::Wgsl(text.as_str().into()) };
        // SAFETY: loops run to sizes or along chains that the host has checked, and the divisors are sizes of a valid
        // graph, which are never zero. The kernels without clamps take their indices from those sizes and from ids and
        // pages that the host has checked, and repeat the last row or column where a tile reaches past it.
        let module = unsafe { device.create_shader_module_trusted(module, checks) };

        let disk = KernelCache::new("vulkan");
        let key = [identity, &text];
        let can_cache = device.features().contains(wgpu::Features::PIPELINE_CACHE);
        let stored = can_cache.then(|| disk.get(&key)).flatten();
        let cache = can_cache.then(|| {
            let descriptor = wgpu::PipelineCacheDescriptor { label, data: stored.as_deref(), fallback: true };
            // SAFETY: the data is what `get_data` gave below for this device and driver, as its checksum shows.
            unsafe { device.create_pipeline_cache(&descriptor) }
        });
        let layout = bindings(device, kernel);
        let layouts = wgpu::PipelineLayoutDescriptor { label, bind_group_layouts: &[Some(&layout)], immediate_size: 0 };
        let compiled = device.create_compute_pipeline(&wgpu::ComputePipelineDescriptor {
            label,
            layout: Some(&device.create_pipeline_layout(&layouts)),
            module: &module,
            entry_point: Some("entry"),
            compilation_options: wgpu::PipelineCompilationOptions {
                zero_initialize_workgroup_memory: false,
                ..Default::default()
            },
            cache: cache.as_ref(),
        });
        if let Some(data) = cache.filter(|_| stored.is_none()).and_then(|cache| cache.get_data()) {
            disk.put(&key, &data);
        }
        Self { compiled, layout, covered: recipe.covered }
    }
}

fn bindings(device: &wgpu::Device, kernel: Kernel) -> wgpu::BindGroupLayout {
    let signature = kernel.signature();
    let storage = |name| BufferBindingType::Storage { read_only: !signature.writes.contains(&name) };
    let entry = |(binding, ty)| BindGroupLayoutEntry {
        binding,
        visibility: wgpu::ShaderStages::COMPUTE,
        ty: BindingType::Buffer { ty, has_dynamic_offset: false, min_binding_size: None },
        count: None,
    };
    let types = [BufferBindingType::Uniform].into_iter().chain(signature.bindings().map(storage));
    let entries: Vec<_> = (0..).zip(types).map(entry).collect();
    device.create_bind_group_layout(&wgpu::BindGroupLayoutDescriptor { label: None, entries: &entries })
}

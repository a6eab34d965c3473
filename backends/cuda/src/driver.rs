//! CUDA's driver API as a [`Driver`].
// Each unsafe method only passes on what the trait asks of its caller.
#![allow(unsafe_code, unsafe_op_in_unsafe_fn)]

use std::ffi::{CStr, c_void};
use std::ptr::{from_ref, null, null_mut};

use brisq_gpu::option;
use brisq_simt::{Call, Compiler, Dialect, Driver, Handle, Resource, Source};
use cudarc::driver::sys::{CUDA_KERNEL_NODE_PARAMS, CUdeviceptr, CUstream_flags};
use tensor_ir::{DeviceInfo, Error, Result};

use crate::api::{self, call};
use crate::context::{Context, free_memory};
use crate::gpus::{self, Gpu, TURING};
use crate::{nvrtc, ptx};

/// The first compute capability whose tensor cores take matrices of 16 by 32 bytes.
const AMPERE: u32 = 80;

pub(crate) struct Cuda {
    gpu: Gpu,
    context: Context,
    version: (i32, i32),
    uses_tensor_cores: bool,
}

/// The GPU's NVRTC, even if it has embedded PTX. `need` says why it is wanted.
fn compiler_for(gpu: &Gpu, driver_major: i32, need: &str) -> Result<Compiler> {
    if let Some(compiler) = &gpu.compiler {
        return Ok(compiler.clone());
    }
    let found = nvrtc::find(driver_major, gpu.capability);
    found.map_err(|error| Error::unsupported(format!("{need}, but {error}; {}", nvrtc::ADVICE)))
}

impl Driver for Cuda {
    const NAME: &'static CStr = c"cuda";

    fn devices() -> Result<Vec<DeviceInfo>> {
        let with_memory = |mut gpu: Gpu| {
            // A GPU that is full, or that another process has to itself, gives no context.
            gpu.info.free_memory = free_memory(gpu.device).unwrap_or(0) as u64;
            gpu.info
        };
        Ok(gpus::usable()?.into_iter().map(with_memory).collect())
    }

    fn open(index: usize, options: &[(&str, &str)]) -> Result<Self> {
        let gpu = gpus::usable()?.into_iter().nth(index);
        let mut gpu = gpu.ok_or_else(|| Error::invalid(format!("there is no CUDA device {index}")))?;
        let has_tensor_cores = gpus::has_tensor_cores(&gpu.info.name, gpu.capability);
        let uses_tensor_cores = option(options, "tensor-cores", "true or false")?.unwrap_or(has_tensor_cores);
        if uses_tensor_cores && gpu.capability < TURING {
            return Err(Error::unsupported(format!("{} has no tensor cores for integers", gpu.info.name)));
        }
        let version = api::version()?;
        if option(options, "nvrtc", "true or false")? == Some(true) {
            gpu.compiler = Some(compiler_for(&gpu, version.0, "nvrtc=true was asked for")?);
        }
        Ok(Self { context: Context::retain(gpu.device)?, gpu, version, uses_tensor_cores })
    }

    fn identity(&self) -> String {
        let (Gpu { info, capability, compiler, .. }, (major, minor)) = (&self.gpu, self.version);
        let compiler = compiler.as_ref().map(|compiler| compiler.version());
        let kernels = compiler.map_or("embedded PTX".into(), |(major, minor)| format!("NVRTC {major}.{minor}"));
        let tensor_cores = if self.uses_tensor_cores { ", tensor cores" } else { "" };
        format!("{} (sm_{capability}), CUDA {major}.{minor}, {kernels}{tensor_cores}", info.name)
    }

    fn processors(&self) -> usize {
        self.gpu.processors
    }

    fn dialect(&self) -> Dialect {
        match self.gpu.capability {
            _ if !self.uses_tensor_cores => Dialect::Cuda,
            ..AMPERE => Dialect::CudaTuring,
            _ => Dialect::CudaTensorCores,
        }
    }

    fn prebuilt(&self, source: &Source) -> Option<Vec<u8>> {
        if self.gpu.compiler.is_some() { None } else { ptx::embedded(source) }
    }

    fn compile(&self, source: &Source) -> Result<Vec<u8>> {
        let need = format!("{} must be compiled, since it is tuned or this build's PTX is stale", source.name);
        nvrtc::compile(&compiler_for(&self.gpu, self.version.0, &need)?, source, self.gpu.capability)
    }

    fn enter<T>(&self, work: impl FnOnce() -> Result<T>) -> Result<T> {
        self.context.enter(work)
    }

    unsafe fn create(&self, resource: Resource) -> Result<Handle> {
        let mut handle = Handle::NULL;
        let out: *mut *mut c_void = &raw mut handle.0;
        match resource {
            Resource::Memory(bytes) => {
                let mut address = 0;
                return call!(cuMemAlloc_v2(&mut address, bytes)).map(|()| Handle(address as *mut c_void));
            }
            Resource::Pinned(bytes) => call!(cuMemHostAlloc(out, bytes, 0)),
            Resource::Stream => call!(cuStreamCreate(out.cast(), CUstream_flags::CU_STREAM_NON_BLOCKING as u32)),
            Resource::Graph => call!(cuGraphCreate(out.cast(), 0)),
            Resource::Executable { graph } => call!(cuGraphInstantiateWithFlags(out.cast(), graph.0.cast(), 0)),
            Resource::Module { code } => call!(cuModuleLoadData(out.cast(), code.0)),
        }?;
        Ok(handle)
    }

    unsafe fn destroy(&self, resource: Resource, Handle(handle): Handle) -> Result<()> {
        match resource {
            Resource::Memory(_) => call!(cuMemFree_v2(handle as CUdeviceptr)),
            Resource::Pinned(_) => call!(cuMemFreeHost(handle)),
            Resource::Stream => call!(cuStreamDestroy_v2(handle.cast())),
            Resource::Graph => call!(cuGraphDestroy(handle.cast())),
            Resource::Executable { .. } => call!(cuGraphExecDestroy(handle.cast())),
            Resource::Module { .. } => call!(cuModuleUnload(handle.cast())),
        }
    }

    unsafe fn function(&self, module: Handle, name: &CStr) -> Result<Handle> {
        let mut function = null_mut();
        call!(cuModuleGetFunction(&mut function, module.0.cast(), name.as_ptr())).map(|()| Handle(function.cast()))
    }

    unsafe fn add_node(&self, graph: Handle, after: Option<&Handle>, call: Call) -> Result<Handle> {
        let parameters = CUDA_KERNEL_NODE_PARAMS {
            func: call.function.0.cast(),
            gridDimX: call.grid[0],
            gridDimY: call.grid[1],
            gridDimZ: call.grid[2],
            blockDimX: call.threads,
            blockDimY: 1,
            blockDimZ: 1,
            sharedMemBytes: 0,
            kernelParams: call.arguments,
            extra: null_mut(),
            kern: null_mut(),
            ctx: null_mut(),
        };
        let (mut node, first) = (null_mut(), after.map_or(null(), from_ref));
        call!(cuGraphAddKernelNode_v2(&mut node, graph.0.cast(), first.cast(), after.iter().len(), &parameters))?;
        Ok(Handle(node.cast()))
    }

    unsafe fn launch(&self, stream: Handle, call: Call) -> Result<()> {
        let (function, [x, y, z]) = (call.function.0.cast(), call.grid);
        call!(cuLaunchKernel(function, x, y, z, call.threads, 1, 1, 0, stream.0.cast(), call.arguments, null_mut()))
    }

    unsafe fn launch_graph(&self, stream: Handle, executable: Handle) -> Result<()> {
        call!(cuGraphLaunch(executable.0.cast(), stream.0.cast()))
    }

    unsafe fn zero(&self, stream: Handle, device: Handle, bytes: usize) -> Result<()> {
        call!(cuMemsetD8Async(device.0 as CUdeviceptr, 0, bytes, stream.0.cast()))
    }

    unsafe fn upload(&self, stream: Handle, device: Handle, host: Handle, bytes: usize) -> Result<()> {
        call!(cuMemcpyHtoDAsync_v2(device.0 as CUdeviceptr, host.0, bytes, stream.0.cast()))
    }

    unsafe fn download(&self, stream: Handle, device: Handle, host: Handle, bytes: usize) -> Result<()> {
        call!(cuMemcpyDtoHAsync_v2(host.0, device.0 as CUdeviceptr, bytes, stream.0.cast()))
    }

    unsafe fn wait(&self, stream: Handle) -> Result<()> {
        call!(cuStreamSynchronize(stream.0.cast()))
    }
}

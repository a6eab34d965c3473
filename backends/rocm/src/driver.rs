//! HIP as a [`Driver`].
// Each unsafe method only passes on what the trait asks of its caller.
#![allow(unsafe_code, unsafe_op_in_unsafe_fn)]

use std::ffi::CStr;
use std::ptr::null_mut;

use brisq_simt::{Call, Compiler, Dialect, Driver, Handle, Resource, Source};
use tensor_ir::{DeviceInfo, DeviceKind, Error, Result};

use crate::api::{Hip, KernelNode, Properties, STREAM_NON_BLOCKING};
use crate::hiprtc;

pub(crate) struct Rocm {
    hip: &'static Hip,
    /// The major version, the minor one and the build.
    version: [i32; 3],
    compiler: Compiler,
    device: i32,
    /// Without its free memory.
    info: DeviceInfo,
    target: String,
    processors: usize,
}

impl Rocm {
    fn all() -> Result<Vec<Self>> {
        let (hip, mut count, mut number) = (Hip::get()?, 0, 0);
        // SAFETY: these only write numbers.
        unsafe { hip.hipGetDeviceCount(&mut count).and_then(|()| hip.hipRuntimeGetVersion(&mut number)) }
            .map_err(|error| Error::unsupported(error.to_string()))?;
        let version = [number / 10_000_000, number / 100_000 % 100, number % 100_000];
        let compiler = hiprtc::find(version[0])?;
        brisq_simt::usable((0..count).map(|device| {
            // SAFETY: the properties are only numbers, and have the size that this function writes.
            let properties = unsafe {
                let mut properties: Properties = std::mem::zeroed();
                hip.hipGetDevicePropertiesR0600(&mut properties, device).map(|()| properties)
            }?;
            let text = |bytes| CStr::from_bytes_until_nul(bytes).unwrap_or_default().to_string_lossy().into_owned();
            let kind = if properties.is_integrated == 0 { DeviceKind::Gpu } else { DeviceKind::IntegratedGpu };
            let mut info = DeviceInfo::new(text(&properties.name), kind);
            info.memory = properties.memory as u64;
            let (target, processors) = (text(&properties.target), properties.processors.max(1) as usize);
            Ok(Self { hip, version, compiler: compiler.clone(), device, info, target, processors })
        }))
    }
}

impl Driver for Rocm {
    const NAME: &'static CStr = c"rocm";

    fn devices() -> Result<Vec<DeviceInfo>> {
        let with_memory = |mut gpu: Self| {
            let (mut free, mut total) = (0, 0);
            // SAFETY: it only writes numbers.
            let asked = gpu.enter(|| unsafe { gpu.hip.hipMemGetInfo(&mut free, &mut total) });
            gpu.info.free_memory = asked.map_or(0, |()| free as u64);
            gpu.info
        };
        Ok(Self::all()?.into_iter().map(with_memory).collect())
    }

    fn open(index: usize, _options: &[(&str, &str)]) -> Result<Self> {
        Self::all()?.into_iter().nth(index).ok_or_else(|| Error::invalid(format!("there is no ROCm device {index}")))
    }

    fn identity(&self) -> String {
        let [major, minor, build] = self.version;
        format!("{} ({}), HIP {major}.{minor}.{build}", self.info.name, self.target)
    }

    fn processors(&self) -> usize {
        self.processors
    }

    fn dialect(&self) -> Dialect {
        Dialect::Hip
    }

    fn compile(&self, source: &Source) -> Result<Vec<u8>> {
        hiprtc::compile(&self.compiler, source, &self.target)
    }

    fn enter<T>(&self, work: impl FnOnce() -> Result<T>) -> Result<T> {
        let mut former = 0;
        // SAFETY: these only concern the calling thread.
        unsafe { self.hip.hipGetDevice(&mut former).and_then(|()| self.hip.hipSetDevice(self.device)) }?;
        let outcome = work();
        // SAFETY: as above. If it fails, so has the other device, whose next call reports that.
        let _ = unsafe { self.hip.hipSetDevice(former) };
        outcome
    }

    unsafe fn create(&self, resource: Resource) -> Result<Handle> {
        let (hip, mut handle) = (self.hip, Handle::NULL);
        match resource {
            Resource::Memory(bytes) => hip.hipMalloc(&mut handle, bytes),
            Resource::Pinned(bytes) => hip.hipHostMalloc(&mut handle, bytes, 0),
            Resource::Stream => hip.hipStreamCreateWithFlags(&mut handle, STREAM_NON_BLOCKING),
            Resource::Graph => hip.hipGraphCreate(&mut handle, 0),
            Resource::Executable { graph } => hip.hipGraphInstantiateWithFlags(&mut handle, graph, 0),
            Resource::Module { code } => hip.hipModuleLoadData(&mut handle, code),
        }?;
        Ok(handle)
    }

    unsafe fn destroy(&self, resource: Resource, handle: Handle) -> Result<()> {
        match resource {
            Resource::Memory(_) => self.hip.hipFree(handle),
            Resource::Pinned(_) => self.hip.hipHostFree(handle),
            Resource::Stream => self.hip.hipStreamDestroy(handle),
            Resource::Graph => self.hip.hipGraphDestroy(handle),
            Resource::Executable { .. } => self.hip.hipGraphExecDestroy(handle),
            Resource::Module { .. } => self.hip.hipModuleUnload(handle),
        }
    }

    unsafe fn function(&self, module: Handle, name: &CStr) -> Result<Handle> {
        let mut function = Handle::NULL;
        self.hip.hipModuleGetFunction(&mut function, module, name.as_ptr()).map(|()| function)
    }

    unsafe fn add_node(&self, graph: Handle, after: Option<&Handle>, call: Call) -> Result<Handle> {
        let Call { function, grid, threads, arguments, .. } = call;
        let kernel =
            KernelNode { block: [threads, 1, 1], extra: null_mut(), function, grid, arguments, shared_bytes: 0 };
        let mut node = Handle::NULL;
        self.hip.hipGraphAddKernelNode(&mut node, graph, after, after.iter().len(), &kernel).map(|()| node)
    }

    unsafe fn launch(&self, stream: Handle, call: Call) -> Result<()> {
        let Call { function, grid: [x, y, z], threads, arguments, .. } = call;
        self.hip.hipModuleLaunchKernel(function, x, y, z, threads, 1, 1, 0, stream, arguments, null_mut())
    }

    unsafe fn launch_graph(&self, stream: Handle, executable: Handle) -> Result<()> {
        self.hip.hipGraphLaunch(executable, stream)
    }

    unsafe fn zero(&self, stream: Handle, device: Handle, bytes: usize) -> Result<()> {
        self.hip.hipMemsetD8Async(device, 0, bytes, stream)
    }

    unsafe fn upload(&self, stream: Handle, device: Handle, host: Handle, bytes: usize) -> Result<()> {
        self.hip.hipMemcpyHtoDAsync(device, host, bytes, stream)
    }

    unsafe fn download(&self, stream: Handle, device: Handle, host: Handle, bytes: usize) -> Result<()> {
        self.hip.hipMemcpyDtoHAsync(host, device, bytes, stream)
    }

    unsafe fn wait(&self, stream: Handle) -> Result<()> {
        self.hip.hipStreamSynchronize(stream)
    }
}

//! The kernel library as a [`Driver`].
// Each unsafe method only passes on what the trait asks of its caller.
#![allow(unsafe_code, unsafe_op_in_unsafe_fn)]

use std::ffi::CStr;
use std::sync::RwLock;

use brisq_gpu::option;
use brisq_simt::{Call, Dialect, Driver, Handle, Resource, Source};
use tensor_ir::{DeviceInfo, Error, Result};

use crate::api::Api;
use crate::devices::{self, Found};

/// SYCL counts a GPU's vector engines, of which an Xe core has 8 or 16.
const ENGINES_PER_CORE: usize = 8;

/// All users of a kernel share its arguments. The runtime guards them in a launch, but not while it finishes a graph.
static ARGUMENTS: RwLock<()> = RwLock::new(());

pub(crate) struct Sycl {
    api: &'static Api,
    device: Found,
    dialect: Dialect,
    takes_graphs: bool,
}

impl Driver for Sycl {
    const NAME: &'static CStr = c"sycl";

    fn devices() -> Result<Vec<DeviceInfo>> {
        Ok(devices::all(Api::get()?)?.iter().map(Found::info).collect())
    }

    fn open(index: usize, options: &[(&str, &str)]) -> Result<Self> {
        let uses_halves = option(options, "f16", "true or false")?.unwrap_or(false);
        // SYCL's graphs are experimental, and the CPU runtime's can crash, so they are used only when asked for.
        let takes_graphs = option(options, "graphs", "true or false")?.unwrap_or(false);
        let api = Api::get()?;
        let device = devices::all(api)?.into_iter().nth(index);
        let device = device.ok_or_else(|| Error::invalid(format!("there is no SYCL device {index}")))?;
        if takes_graphs && !device.about.has_graphs {
            return Err(Error::unsupported(format!("{} has no SYCL graphs; leave out graphs=true", device.identity())));
        }
        Ok(Self { api, device, takes_graphs, dialect: if uses_halves { Dialect::SyclF16 } else { Dialect::Sycl } })
    }

    fn identity(&self) -> String {
        let mode = if self.dialect == Dialect::SyclF16 { "FP16" } else { "FP32" };
        format!("{}, kernels {:016x} in {mode} mode", self.device.identity(), self.api.contents.version)
    }

    fn processors(&self) -> usize {
        let units = (self.device.about.compute_units as usize).max(1);
        if self.device.about.is_gpu { units.div_ceil(ENGINES_PER_CORE) } else { units }
    }

    fn largest_buffer(&self) -> usize {
        self.device.about.largest_buffer.try_into().unwrap_or(usize::MAX)
    }

    fn takes_graphs(&self) -> bool {
        self.takes_graphs
    }

    fn dialect(&self) -> Dialect {
        self.dialect
    }

    /// The library holds every kernel as SPIR-V, so a module's code is only a name.
    fn prebuilt(&self, source: &Source) -> Option<Vec<u8>> {
        let name = self.api.contents.names.iter().find(|name| name.as_bytes() == source.name.as_bytes());
        name.map(|name| name.as_bytes_with_nul().to_vec())
    }

    fn compile(&self, source: &Source) -> Result<Vec<u8>> {
        Err(Error::unsupported(format!("SYCL's kernel library has no {}", source.name)))
    }

    fn enter<T>(&self, work: impl FnOnce() -> Result<T>) -> Result<T> {
        work()
    }

    unsafe fn create(&self, resource: Resource) -> Result<Handle> {
        let (api, device, mut handle) = (self.api, self.device.handle, Handle::NULL);
        match resource {
            Resource::Memory(bytes) => api.allocate(device, bytes, &mut handle),
            Resource::Pinned(bytes) => api.allocate_pinned(device, bytes, &mut handle),
            Resource::Stream => api.new_stream(device, &mut handle),
            Resource::Graph => api.new_graph(device, &mut handle),
            Resource::Executable { graph } => {
                let _alone = ARGUMENTS.write();
                api.new_executable(graph, &mut handle)
            }
            Resource::Module { code } => api.new_module(device, code, &mut handle),
        }?;
        Ok(handle)
    }

    unsafe fn destroy(&self, resource: Resource, handle: Handle) -> Result<()> {
        match resource {
            Resource::Memory(_) | Resource::Pinned(_) => self.api.free(self.device.handle, handle),
            Resource::Stream => self.api.delete_stream(handle),
            Resource::Graph => self.api.delete_graph(handle),
            Resource::Executable { .. } => self.api.delete_executable(handle),
            Resource::Module { .. } => self.api.delete_module(handle),
        }
    }

    /// A module has one kernel.
    unsafe fn function(&self, module: Handle, _name: &CStr) -> Result<Handle> {
        Ok(module)
    }

    /// Graphs are only ever chains, so a graph stands for its own last node.
    unsafe fn add_node(&self, graph: Handle, _after: Option<&Handle>, call: Call) -> Result<Handle> {
        self.api.append(graph, &call.into()).map(|()| graph)
    }

    unsafe fn launch(&self, stream: Handle, call: Call) -> Result<()> {
        let _shared = ARGUMENTS.read();
        self.api.launch(stream, &call.into())
    }

    unsafe fn launch_graph(&self, stream: Handle, executable: Handle) -> Result<()> {
        self.api.launch_graph(stream, executable)
    }

    unsafe fn zero(&self, stream: Handle, device: Handle, bytes: usize) -> Result<()> {
        self.api.zero(stream, device, bytes)
    }

    unsafe fn upload(&self, stream: Handle, device: Handle, host: Handle, bytes: usize) -> Result<()> {
        self.api.copy(stream, device, host, bytes)
    }

    unsafe fn download(&self, stream: Handle, device: Handle, host: Handle, bytes: usize) -> Result<()> {
        self.api.copy(stream, host, device, bytes)
    }

    unsafe fn wait(&self, stream: Handle) -> Result<()> {
        self.api.wait(stream)
    }
}

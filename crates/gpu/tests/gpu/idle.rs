//! A device that has memory and runs nothing, and notes what it is asked for.

use std::cell::RefCell;
use std::ffi::CStr;
use std::sync::{Arc, Mutex};

use brisq_gpu::kernel::Kernel;
use brisq_gpu::{Device, Gpu, Launch, Limits, Purpose};
use tensor_ir::{DeviceInfo, DeviceKind, Graph, Plugin, Program, Result};

type Memory = Arc<Mutex<Vec<u8>>>;

thread_local! {
    /// The names of the calls on this thread.
    pub(crate) static CALLS: RefCell<Vec<&'static str>> = const { RefCell::new(Vec::new()) };
    /// The kernels that were recorded on this thread.
    pub(crate) static RECORDED: RefCell<Vec<Kernel>> = const { RefCell::new(Vec::new()) };
    /// The buffers made on this thread.
    pub(crate) static BUFFERS: RefCell<Vec<Memory>> = const { RefCell::new(Vec::new()) };
}

pub(crate) struct Idle {
    fuses: bool,
}

pub(crate) fn open(options: &[(&str, &str)]) -> tensor_ir::Device {
    Plugin::linked::<Gpu<Idle>>().open(0, &[&[("self-check", "false")], options].concat()).unwrap()
}

/// Compiles a graph with weights of zeros.
pub(crate) fn compile(device: &tensor_ir::Device, graph: &Graph) -> Result<Program> {
    let tensors = graph.tensors().map(|(_, spec)| match spec.usage() {
        tensor_ir::Usage::State => device.allocate(&spec),
        _ => device.upload(&spec, vec![0; spec.ty().bytes()].into()),
    });
    device.compile(graph, &tensors.collect::<Result<Vec<_>>>()?)
}

fn note(call: &'static str) -> Result<()> {
    CALLS.with_borrow_mut(|calls| calls.push(call));
    Ok(())
}

impl Device for Idle {
    const NAME: &'static CStr = c"idle";
    type Buffer = Memory;
    type Built = ();
    type Recording = ();

    fn devices() -> Result<Vec<DeviceInfo>> {
        let mut full = DeviceInfo::new("full", DeviceKind::Gpu);
        (full.memory, full.free_memory) = (8 << 30, 1 << 20);
        Ok(vec![DeviceInfo::new("nothing", DeviceKind::Gpu), full])
    }

    fn open(_: usize, options: &[(&str, &str)]) -> Result<Self> {
        Ok(Self { fuses: options.contains(&("fuses", "true")) })
    }

    fn identity(&self) -> String {
        "nothing".into()
    }

    fn limits(&self) -> Limits {
        let mut limits = Limits::default();
        limits.fuses = self.fuses;
        limits
    }

    fn allocate(&mut self, bytes: usize, _: Purpose) -> Result<Memory> {
        let memory = Arc::new(Mutex::new(vec![0; bytes]));
        BUFFERS.with_borrow_mut(|buffers| buffers.push(Arc::clone(&memory)));
        note("allocate").map(|()| memory)
    }

    fn write(&mut self, buffer: &Memory, offset: usize, bytes: &[u8]) -> Result<()> {
        buffer.lock().unwrap()[offset..][..bytes.len()].copy_from_slice(bytes);
        note("write")
    }

    fn read(&mut self, buffer: &Memory, offset: usize, bytes: &mut [u8]) -> Result<()> {
        bytes.copy_from_slice(&buffer.lock().unwrap()[offset..][..bytes.len()]);
        note("read")
    }

    fn wait(&mut self) -> Result<()> {
        note("wait")
    }

    fn build(&mut self, kernel: Kernel) -> Result<()> {
        assert!(Kernel::all(&self.limits()).contains(&kernel), "{kernel} isn't listed");
        note("build")
    }

    fn record(&mut self, launches: &[Launch<'_, Self>]) -> Result<()> {
        for Launch { kernel, buffers, .. } in launches {
            let (reads, writes) = buffers.split_at(kernel.signature().reads.len());
            assert!(!reads.iter().any(|read| writes.iter().any(|write| Arc::ptr_eq(read, write))), "{kernel} aliases");
            RECORDED.with_borrow_mut(|recorded| recorded.push(*kernel));
        }
        note("record")
    }

    fn replay(&mut self, (): &mut ()) -> Result<()> {
        note("replay")
    }
}

//! A plugin that computes nothing, keeps its weights, and panics in the call that its `panic` option names.

use std::cell::Cell;
use std::ffi::CStr;
use std::sync::Arc;

use tensor_ir::backend::{Backend, Frame};
use tensor_ir::{Bytes, DeviceInfo, DeviceKind, Error, ErrorKind, Graph, Node, Result, TensorSpec};

tensor_ir::export_backend!(always Fragile);

thread_local! {
    /// Listing devices takes no options, so opening one arms it.
    static PANIC_IN_DEVICES: Cell<bool> = const { Cell::new(false) };
}

#[derive(Clone)]
struct Fragile(String);

impl Fragile {
    fn enter(&self, call: &str) -> Result<()> {
        assert!(self.0 != call, "broken in {call}");
        Ok(())
    }
}

impl Drop for Fragile {
    fn drop(&mut self) {
        let _ = self.enter("drop");
    }
}

impl Backend for Fragile {
    const NAME: &'static CStr = c"fragile";
    type Tensor = (Fragile, Option<Bytes>);
    type Program = (Fragile, Vec<Arc<Self::Tensor>>);

    fn devices() -> Result<Vec<DeviceInfo>> {
        assert!(!PANIC_IN_DEVICES.take(), "broken in devices");
        let mut card = DeviceInfo::new("Kärtchen", DeviceKind::IntegratedGpu);
        (card.memory, card.free_memory, card.batch_rows) = (5 << 32, 3 << 32, 64);
        Ok(vec![card, DeviceInfo::new("full", DeviceKind::Npu)])
    }

    fn open(index: usize, options: &[(&str, &str)]) -> Result<Self> {
        if index == 1 {
            return Err(Error::new(ErrorKind::OutOfMemory, "no room"));
        }
        log::warn!("opened with {options:?}");
        log::trace!("more than the host asked for");
        let call = options.iter().find(|(name, _)| *name == "panic").map_or("", |(_, call)| call);
        PANIC_IN_DEVICES.set(call == "devices");
        let device = Self(call.into());
        device.enter("open").map(|()| device)
    }

    fn supports(&self, _: &Graph, _: &Node) -> Result<()> {
        self.enter("supports")
    }

    fn upload(&mut self, _: &TensorSpec, bytes: Bytes) -> Result<Self::Tensor> {
        self.enter("upload").map(|()| (self.clone(), Some(bytes)))
    }

    fn allocate(&mut self, _: &TensorSpec) -> Result<Self::Tensor> {
        self.enter("allocate").map(|()| (self.clone(), None))
    }

    fn read_row(&mut self, _: &Self::Tensor, _: usize, _: &mut [u8]) -> Result<()> {
        self.enter("read_row")
    }

    fn write_row(&mut self, _: &Self::Tensor, _: usize, _: &[u8]) -> Result<()> {
        self.enter("write_row")
    }

    fn compile(&mut self, _: &Graph, tensors: &[Arc<Self::Tensor>]) -> Result<Self::Program> {
        self.enter("compile").map(|()| (self.clone(), tensors.to_vec()))
    }

    fn run(&mut self, _: &mut Self::Program, _: &mut Frame<'_>) -> Result<()> {
        self.enter("run")
    }
}

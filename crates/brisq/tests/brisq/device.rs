//! The interpreter as a CPU, as two cards or as Vulkan's integrated GPUs, with `FREE` bytes of memory. Options can
//! make it misbehave.
//!
//! Tests run at the same time and share the ledger of memory, so one that fills a device needs a `FREE` of its own.

use std::cell::Cell;
use std::ffi::CStr;
use std::sync::Arc;
use std::thread::{self, ThreadId};
use std::time::Duration;

use brisq_conformance::Interpreter;
use tensor_ir::backend::{Backend, Frame};
use tensor_ir::{Bytes, DeviceInfo, DeviceKind, Error, ErrorKind, Graph, Node, Result, TensorSpec};

pub(crate) const PLENTY: u64 = 1 << 32;

type Tensor = <Interpreter as Backend>::Tensor;

thread_local! {
    /// The bytes of weights and states that the first card, the second and the CPU have been given.
    pub(crate) static HELD: Cell<[usize; 3]> = const { Cell::new([0; 3]) };
    /// How often a card has refused to open.
    pub(crate) static FAILED_OPENINGS: Cell<usize> = const { Cell::new(0) };
    /// How often a device has been opened, and how often one has been closed.
    pub(crate) static OPENINGS: Cell<usize> = const { Cell::new(0) };
    pub(crate) static CLOSINGS: Cell<usize> = const { Cell::new(0) };
    /// The size of the latest weight of the graph that is being uploaded.
    static LAST_UPLOAD: Cell<usize> = const { Cell::new(usize::MAX) };
}

pub(crate) struct TestDevice<const FREE: u64, const IS_CARD: bool = false, const IS_INTEGRATED: bool = false> {
    /// Its place in [`HELD`].
    place: usize,
    interpreter: Interpreter,
    /// The option `refuse`, or for a card `card-refuse`: an op's name, `open`, `open-first` or `compile`.
    refused: String,
    /// The option `fail`: the number of a run, from one. It fails after it has changed the states.
    failing_run: usize,
    runs: usize,
    /// The option `one-uploader`: uploads are slow, and fail if another thread's graph isn't compiled yet.
    wants_one_uploader: bool,
    uploader: Option<ThreadId>,
}

impl<const FREE: u64, const IS_CARD: bool, const IS_INTEGRATED: bool> TestDevice<FREE, IS_CARD, IS_INTEGRATED> {
    fn hold(&self, spec: &TensorSpec) {
        let mut held = HELD.get();
        held[self.place] += spec.ty().bytes();
        HELD.set(held);
    }
}

impl<const FREE: u64, const IS_CARD: bool, const IS_INTEGRATED: bool> Drop
    for TestDevice<FREE, IS_CARD, IS_INTEGRATED>
{
    fn drop(&mut self) {
        CLOSINGS.set(CLOSINGS.get() + 1);
    }
}

impl<const FREE: u64, const IS_CARD: bool, const IS_INTEGRATED: bool> Backend
    for TestDevice<FREE, IS_CARD, IS_INTEGRATED>
{
    const NAME: &'static CStr = if IS_INTEGRATED {
        c"vulkan"
    } else if IS_CARD {
        c"card"
    } else {
        c"test"
    };
    type Tensor = Tensor;
    type Program = <Interpreter as Backend>::Program;

    fn devices() -> Result<Vec<DeviceInfo>> {
        let gpu = if IS_INTEGRATED { DeviceKind::IntegratedGpu } else { DeviceKind::Gpu };
        let mut info = DeviceInfo::new("bench", if IS_CARD { gpu } else { DeviceKind::Cpu });
        info.memory = PLENTY;
        info.free_memory = FREE;
        info.batch_rows = 48;
        Ok(vec![info; if IS_CARD { 2 } else { 1 }])
    }

    fn open(index: usize, options: &[(&str, &str)]) -> Result<Self> {
        let option = |name| options.iter().find(|option| option.0 == name).map_or("", |option| option.1);
        if option("repack") != option("expect-repack") {
            return Err(Error::invalid(format!("repack is {:?}", option("repack"))));
        }
        let refused = option(if IS_CARD { "card-refuse" } else { "refuse" }).to_owned();
        let failing_run = option("fail").parse().unwrap_or(0);
        if IS_CARD && (refused == "open" || refused == "open-first" && index == 0) {
            FAILED_OPENINGS.set(FAILED_OPENINGS.get() + 1);
            return Err(Error::unsupported("it fails its self-check"));
        }
        OPENINGS.set(OPENINGS.get() + 1);
        let place = if IS_CARD { index } else { 2 };
        let interpreter = Interpreter::open(index, &[])?;
        let wants_one_uploader = option("one-uploader") == "true";
        Ok(Self { place, interpreter, refused, failing_run, runs: 0, wants_one_uploader, uploader: None })
    }

    fn supports(&self, _: &Graph, node: &Node) -> Result<()> {
        if node.op.name() == self.refused { Err(Error::unsupported("it has no such kernel")) } else { Ok(()) }
    }

    fn upload(&mut self, spec: &TensorSpec, bytes: Bytes) -> Result<Tensor> {
        assert!(bytes.len() <= LAST_UPLOAD.replace(bytes.len()), "the largest weights come first");
        if self.wants_one_uploader {
            let this_thread = thread::current().id();
            if *self.uploader.get_or_insert(this_thread) != this_thread {
                return Err(Error::invalid("two models are being uploaded at once"));
            }
            thread::sleep(Duration::from_millis(5));
        }
        self.hold(spec);
        self.interpreter.upload(spec, bytes)
    }

    fn allocate(&mut self, spec: &TensorSpec) -> Result<Tensor> {
        self.hold(spec);
        self.interpreter.allocate(spec)
    }

    fn read_row(&mut self, state: &Tensor, row: usize, bytes: &mut [u8]) -> Result<()> {
        self.interpreter.read_row(state, row, bytes)
    }

    fn write_row(&mut self, state: &Tensor, row: usize, bytes: &[u8]) -> Result<()> {
        self.interpreter.write_row(state, row, bytes)
    }

    fn compile(&mut self, graph: &Graph, tensors: &[Arc<Tensor>]) -> Result<Self::Program> {
        LAST_UPLOAD.set(usize::MAX);
        self.uploader = None;
        if self.refused == "compile" {
            return Err(Error::new(ErrorKind::Failed, "the compiler failed"));
        }
        self.interpreter.compile(graph, tensors)
    }

    fn run(&mut self, program: &mut Self::Program, frame: &mut Frame<'_>) -> Result<()> {
        self.interpreter.run(program, frame)?;
        self.runs += 1;
        if self.runs == self.failing_run {
            return Err(Error::new(ErrorKind::Failed, "the device was lost"));
        }
        Ok(())
    }
}

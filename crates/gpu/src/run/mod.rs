//! A compiled graph: its buffers, and a recording for each class of sizes that it has met.

mod host;

use std::sync::Arc;

use tensor_ir::backend::Frame;
use tensor_ir::{Dim, Graph, Result};

use self::host::Host;
pub(crate) use self::host::{Check, Ids, Table, shares_tiles};
use crate::built::Kernels;
use crate::kernel::GEMV_ROWS;
use crate::plan::{Call, Class, Home, Place, Plan, Source, class_of, uniform_class};
use crate::tensor::{Layout, Tensor, allocate};
use crate::{Device, Launch, Limits, Purpose};

/// How many recordings a program keeps. A server meets about a dozen classes often.
const MAX_RECORDINGS: usize = 32;

/// A graph compiled for a GPU.
pub struct Program<D: Device> {
    /// The one used last comes first. They are dropped before the buffers.
    recordings: Vec<(Vec<usize>, Option<D::Recording>)>,
    graph: Graph,
    limits: Limits,
    layouts: Vec<Layout>,
    /// Without its calls.
    plan: Plan,
    buffers: Buffers<D>,
    /// For each symbol, whether any launch's rows depend on it.
    counts_rows: Vec<bool>,
    run_words: Vec<u32>,
    class: Vec<usize>,
    scratch: Vec<u32>,
}

struct Buffers<D: Device> {
    tensors: Vec<Arc<Tensor<D>>>,
    run: D::Buffer,
    sink: D::Buffer,
    working: Vec<D::Buffer>,
    /// For each slot, the working buffer of each part.
    slots: Vec<Vec<usize>>,
}

impl<D: Device> Buffers<D> {
    fn get(&self, source: Source) -> &D::Buffer {
        match source {
            Source::Run => &self.run,
            Source::Sink => &self.sink,
            Source::Slot(slot, part) => &self.working[self.slots[slot][part]],
            Source::Tensor(tensor, part) => &self.tensors[tensor].parts[part],
        }
    }
}

impl<D: Device> Program<D> {
    pub(crate) fn new(
        device: &mut D,
        kernels: &mut Kernels<D>,
        graph: &Graph,
        tensors: &[Arc<Tensor<D>>],
        limits: Limits,
    ) -> Result<Self> {
        let layouts: Vec<Layout> = tensors.iter().map(|tensor| tensor.layout).collect();
        let mut plan = Plan::default();
        // Between them these classes use every kernel, so no run waits for a compiler or fails in one.
        for rows in [1, GEMV_ROWS.min(limits.gemv_rows), usize::MAX] {
            plan = Plan::new(graph, &layouts, &limits, &uniform_class(graph, rows))?;
            build(device, kernels, &std::mem::take(&mut plan.calls))?;
        }
        let (sizes, slots) = plan.memory.share_out();
        log::debug!("{} bytes of working memory, in {} buffers", sizes.iter().sum::<usize>(), sizes.len());
        let mut buffer = |bytes| allocate(device, bytes, Purpose::Working);
        let (run, sink) = (buffer(4 * plan.memory.run_words)?, buffer(0)?);
        let working = sizes.into_iter().map(buffer).collect::<Result<_>>()?;
        let counts = |symbol| graph.nodes().any(|(_, node)| !node.operands.is_empty() && node.ty.rows == symbol);
        Ok(Self {
            recordings: Vec::with_capacity(MAX_RECORDINGS),
            counts_rows: graph.symbols().iter().map(|&symbol| counts(symbol.into())).collect(),
            run_words: vec![0; plan.memory.run_words],
            buffers: Buffers { tensors: tensors.to_vec(), run, sink, working, slots },
            graph: graph.clone(),
            limits,
            layouts,
            plan,
            class: Vec::new(),
            scratch: Vec::new(),
        })
    }

    pub(crate) fn run(&mut self, device: &mut D, kernels: &mut Kernels<D>, frame: &mut Frame<'_>) -> Result<()> {
        self.prepare(frame)?;
        match self.recordings.iter().position(|(class, _)| *class == self.class) {
            Some(index) => self.recordings[..=index].rotate_right(1),
            None => {
                self.recordings.truncate(MAX_RECORDINGS - 1);
                let recording = self.record(device, kernels, &self.class)?;
                self.recordings.insert(0, (self.class.clone(), recording));
            }
        }
        self.upload(device, frame)?;
        if let Some(recording) = &mut self.recordings[0].1 {
            device.replay(recording)?;
        }
        let mut has_waited = false;
        for (index, &place) in self.plan.outputs.iter().enumerate() {
            for (part, bytes) in frame.output::<u8>(index).chunks_mut(self.part_bytes(place)).enumerate() {
                device.read(self.buffers.get(place.home.part(part)), 0, bytes)?;
                has_waited = true;
            }
        }
        if has_waited { Ok(()) } else { device.wait() }
    }

    /// Checks the run's ids, fills its tables, and finds its class.
    fn prepare(&mut self, frame: &Frame<'_>) -> Result<()> {
        let tensors = &self.buffers.tensors;
        let ids = |ids| match ids {
            Ids::Input(index) => frame.input(index),
            Ids::Tensor(index) => tensors[index].ids.as_slice(),
        };
        let host = Host { frame, ids: &ids };
        self.plan.checks.iter().try_for_each(|check| check.verify(&host, &mut self.scratch))?;
        self.class.clear();
        for (&symbol, &counts) in self.graph.symbols().iter().zip(&self.counts_rows) {
            self.class.push(if counts { row_class(frame, symbol.into()) } else { 0 });
        }
        for &(table, at) in &self.plan.tables {
            self.class.push(table.fill(&host, &mut self.run_words[at..][..table.words()]));
        }
        Ok(())
    }

    fn upload(&mut self, device: &mut D, frame: &Frame<'_>) -> Result<()> {
        for (index, &place) in self.plan.inputs.iter().enumerate() {
            if place.home == Home::Run {
                let words = frame.input(index);
                self.run_words[place.at..][..words.len()].copy_from_slice(words);
                continue;
            }
            for (part, bytes) in frame.input::<u8>(index).chunks(self.part_bytes(place)).enumerate() {
                device.write(self.buffers.get(place.home.part(part)), 0, bytes)?;
            }
        }
        if self.run_words.is_empty() {
            return Ok(());
        }
        device.write(&self.buffers.run, 0, bytemuck::cast_slice(&self.run_words))
    }

    fn part_bytes(&self, place: Place) -> usize {
        let Home::Slot(slot) = place.home else { return usize::MAX };
        self.plan.memory.slots[slot].part_rows.saturating_mul(4 * place.stride)
    }

    fn record(&self, device: &mut D, kernels: &mut Kernels<D>, class: &Class) -> Result<Option<D::Recording>> {
        let Plan { calls, tables, memory, .. } = Plan::new(&self.graph, &self.layouts, &self.limits, class)?;
        assert!(tables == self.plan.tables && memory == self.plan.memory, "a class changed a program's memory");
        build(device, kernels, &calls)?;
        log::debug!("{} launches for sizes up to {:?}", calls.len(), &class[..self.counts_rows.len()]);
        let launches = calls.iter().map(|call| Launch {
            kernel: call.kernel,
            built: kernels.get(call.kernel),
            buffers: call.sources.iter().map(|&source| self.buffers.get(source)).collect(),
            parameters: &call.parameters,
            extent: call.extent,
        });
        (!calls.is_empty()).then(|| device.record(&launches.collect::<Vec<_>>())).transpose()
    }
}

fn build<D: Device>(device: &mut D, kernels: &mut Kernels<D>, calls: &[Call]) -> Result<()> {
    calls.iter().try_for_each(|call| kernels.build(device, call.kernel))
}

/// The bound on a row count in this run's class.
fn row_class(frame: &Frame<'_>, rows: Dim) -> usize {
    class_of(frame.rows(rows), rows)
}

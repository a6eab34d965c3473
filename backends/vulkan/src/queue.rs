//! The device's queue: writes, replays and reads in the order of their calls.
//!
//! # Receipts
//! When Metal gives up on a command buffer, because it timed out or lacked memory, wgpu reports it as done. So every
//! submission ends with a dispatch that adds one to a counter, and every wait reads that back. If the counter is behind,
//! the device counts as lost.

use std::sync::{Arc, Weak};

use tensor_ir::Result;
use wgpu::BufferUsages;

use crate::buffer;
use crate::faults::{Faults, failure};
use crate::recording::{Dispatch, Recording, encode};
use crate::staging::Staging;

/// wgpu keeps a copy of what is written until the queue has run. It is made to run after this much.
const MAX_PENDING_BYTES: usize = 32 << 20;
/// Larger reads are done in pieces.
const MAX_READ_BYTES: usize = 32 << 20;
/// The room for the counter, before what is read.
const COUNTER_BYTES: usize = 16;

pub(crate) struct Queue {
    device: wgpu::Device,
    queue: wgpu::Queue,
    faults: Faults,
    staging: Staging,
    pending_bytes: usize,
    /// What the host can map. It grows to the largest read.
    read_back: wgpu::Buffer,
    counter: wgpu::Buffer,
    receipt: Dispatch,
    /// What the counter will be once the queue has run.
    submitted: u32,
    /// The recording that was replayed since the last wait.
    replayed: Weak<Recording>,
}

impl Queue {
    pub(crate) fn new(device: wgpu::Device, queue: wgpu::Queue) -> Self {
        let faults = Faults::watch(&device);
        let counter = buffer(&device, COUNTER_BYTES, BufferUsages::STORAGE | BufferUsages::COPY_SRC);
        Self {
            faults,
            staging: Staging::new(&device),
            pending_bytes: 0,
            read_back: buffer(&device, COUNTER_BYTES, BufferUsages::MAP_READ),
            receipt: receipt(&device, &counter),
            counter,
            submitted: 0,
            replayed: Weak::new(),
            device,
            queue,
        }
    }

    pub(crate) fn device(&self) -> &wgpu::Device {
        &self.device
    }

    /// The dispatch that must end each of a recording's submissions.
    pub(crate) fn receipt(&self) -> Dispatch {
        self.receipt.clone()
    }

    /// Fails if anything went wrong since the last check, and for good once the device is lost.
    pub(crate) fn check(&self) -> Result<()> {
        self.faults.check()
    }

    /// A failure shows at the next check.
    pub(crate) fn write(&mut self, target: &wgpu::Buffer, offset: usize, bytes: &[u8]) {
        if self.staging.write(&self.device, target, offset, bytes) {
            return;
        }
        // wgpu's own writes run before the next submission's commands, so they would overtake the staged ones.
        if self.staging.has_writes() {
            self.submit(encode(&self.device, std::slice::from_ref(&self.receipt)).finish());
        }
        self.queue.write_buffer(target, offset as u64, bytes);
        self.pending_bytes += bytes.len();
        if self.pending_bytes > MAX_PENDING_BYTES
            && let Err(error) = self.wait()
        {
            self.faults.note(error);
        }
    }

    pub(crate) fn replay(&mut self, recording: &Arc<Recording>) {
        recording.for_each(&self.device.clone(), |commands| self.submit(commands));
        self.replayed = Arc::downgrade(recording);
    }

    pub(crate) fn read(&mut self, source: &wgpu::Buffer, offset: usize, bytes: &mut [u8]) -> Result<()> {
        let mut pieces = (offset..).step_by(MAX_READ_BYTES).zip(bytes.chunks_mut(MAX_READ_BYTES));
        pieces.try_for_each(|(offset, piece)| self.read_piece(Some((source, offset)), piece))
    }

    pub(crate) fn wait(&mut self) -> Result<()> {
        self.read_piece(None, &mut [])
    }

    /// Submits commands that hold one receipt, after the writes that are waiting.
    fn submit(&mut self, commands: wgpu::CommandBuffer) {
        self.queue.submit(self.staging.take_writes().into_iter().chain([commands]));
        self.submitted = self.submitted.wrapping_add(1);
    }

    fn read_piece(&mut self, source: Option<(&wgpu::Buffer, usize)>, bytes: &mut [u8]) -> Result<()> {
        let len = (COUNTER_BYTES + bytes.len()) as u64;
        if self.read_back.size() < len {
            let larger = buffer(&self.device, COUNTER_BYTES + bytes.len().next_power_of_two(), BufferUsages::MAP_READ);
            self.faults.check()?;
            self.read_back = larger;
        }
        let mut encoder = encode(&self.device, std::slice::from_ref(&self.receipt));
        if let Some((source, offset)) = source {
            encoder.copy_buffer_to_buffer(
                source,
                offset as u64,
                &self.read_back,
                COUNTER_BYTES as u64,
                bytes.len() as u64,
            );
        }
        encoder.copy_buffer_to_buffer(&self.counter, 0, &self.read_back, 0, 4);
        self.submit(encoder.finish());
        let faults = self.faults.clone();
        self.read_back.map_async(wgpu::MapMode::Read, ..len, move |outcome| {
            outcome.unwrap_or_else(|error| faults.note(failure(error)));
        });
        let copied = self.finish().and_then(|()| self.copy_out(bytes));
        self.read_back.unmap();
        copied.and(self.faults.check())
    }

    /// Waits for what has been submitted.
    fn finish(&mut self) -> Result<()> {
        self.pending_bytes = 0;
        self.staging.reclaim();
        // The GPU has all its work by now, so this delays nothing.
        if let Some(recording) = std::mem::take(&mut self.replayed).upgrade() {
            recording.prepare(&self.device);
        }
        self.faults.wait(&self.device, &self.queue)
    }

    fn copy_out(&self, bytes: &mut [u8]) -> Result<()> {
        let mapped = self.read_back.get_mapped_range(..(COUNTER_BYTES + bytes.len()) as u64).map_err(failure)?;
        if mapped[..4] != self.submitted.to_le_bytes() {
            self.faults.lose("it left work undone");
        }
        bytes.copy_from_slice(&mapped[COUNTER_BYTES..]);
        Ok(())
    }
}

fn receipt(device: &wgpu::Device, counter: &wgpu::Buffer) -> Dispatch {
    let pipeline = device.create_compute_pipeline(&wgpu::ComputePipelineDescriptor {
        label: Some("receipt"),
        layout: None,
        module: &device.create_shader_module(wgpu::include_wgsl!("kernels/receipt.wgsl")),
        entry_point: None,
        compilation_options: Default::default(),
        cache: None,
    });
    let bindings = device.create_bind_group(&wgpu::BindGroupDescriptor {
        label: None,
        layout: &pipeline.get_bind_group_layout(0),
        entries: &[wgpu::BindGroupEntry { binding: 0, resource: counter.as_entire_binding() }],
    });
    Dispatch { pipeline, bindings, groups: [1; 3] }
}

//! A list of launches, ready to submit.

use std::sync::{Mutex, MutexGuard, PoisonError};

use brisq_gpu::Launch;
use wgpu::{BindGroupEntry, BindingResource, BufferUsages};

use crate::work::{self, Bounds, Slice};
use crate::{Vulkan, parameters};

/// The most submissions that a recording keeps encoded. Metal limits the command buffers that a queue has open.
const MAX_ENCODED: usize = 4;

#[derive(Clone)]
pub(crate) struct Dispatch {
    pub(crate) pipeline: wgpu::ComputePipeline,
    pub(crate) bindings: wgpu::BindGroup,
    pub(crate) groups: [u32; 3],
}

pub(crate) struct Recording {
    /// Each ends with the queue's receipt.
    submissions: Vec<Vec<Dispatch>>,
    /// wgpu submits a command buffer only once. So the first submissions are encoded again while the GPU works.
    encoded: Mutex<Vec<wgpu::CommandBuffer>>,
}

/// A slice of a launch, and where its parameters are in their buffer.
struct Part<'a> {
    launch: &'a Launch<'a, Vulkan>,
    slice: Slice,
    offset: u64,
    size: u64,
}

impl Recording {
    pub(crate) fn new(queue: &mut crate::Queue, launches: &[Launch<'_, Vulkan>], bounds: Bounds) -> Self {
        let alignment = queue.device().limits().min_uniform_buffer_offset_alignment.div_ceil(4) as usize;
        let mut words = Vec::new();
        let mut parts = Vec::new();
        for launch in launches {
            let grid = launch.grid(launch.built.covered);
            let flop = work::flop(launch.kernel, launch.parameters, launch.extent);
            for slice in bounds.slices(Slice { first: [0; 3], groups: grid, flop }) {
                let start = words.len().next_multiple_of(alignment);
                words.resize(start, 0);
                let declared = launch.kernel.signature().parameters;
                parameters::append(declared, launch.parameters, slice.first, grid, &mut words);
                parts.push(Part { launch, slice, offset: 4 * start as u64, size: 4 * (words.len() - start) as u64 });
            }
        }
        let uniforms = crate::buffer(queue.device(), 4 * words.len(), BufferUsages::UNIFORM);
        queue.write(&uniforms, 0, bytemuck::cast_slice(&words));

        let submission = |parts: Vec<Part<'_>>| {
            let dispatches = parts.iter().map(|part| part.dispatch(queue.device(), &uniforms));
            dispatches.chain([queue.receipt()]).collect()
        };
        let submissions = bounds.submissions(parts, |part| part.slice.flop).into_iter().map(submission).collect();
        Self { submissions, encoded: Mutex::default() }
    }

    /// Gives each submission's commands to `submit` as soon as they are ready.
    pub(crate) fn for_each(&self, device: &wgpu::Device, mut submit: impl FnMut(wgpu::CommandBuffer)) {
        let mut encoded = self.encoded();
        let mut ready = encoded.drain(..);
        for dispatches in &self.submissions {
            submit(ready.next().unwrap_or_else(|| encode(device, dispatches).finish()));
        }
    }

    /// Encodes the start of the next replay.
    pub(crate) fn prepare(&self, device: &wgpu::Device) {
        let mut encoded = self.encoded();
        let missing = self.submissions.iter().take(MAX_ENCODED).skip(encoded.len());
        encoded.extend(missing.map(|dispatches| encode(device, dispatches).finish()));
    }

    fn encoded(&self) -> MutexGuard<'_, Vec<wgpu::CommandBuffer>> {
        self.encoded.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Part<'_> {
    fn dispatch(&self, device: &wgpu::Device, uniforms: &wgpu::Buffer) -> Dispatch {
        let own = wgpu::BufferBinding { buffer: uniforms, offset: self.offset, size: self.size.try_into().ok() };
        let buffers = self.launch.buffers.iter().map(|buffer| buffer.as_entire_binding());
        let resources = [BindingResource::Buffer(own)].into_iter().chain(buffers);
        let entries: Vec<_> =
            (0..).zip(resources).map(|(binding, resource)| BindGroupEntry { binding, resource }).collect();
        let built = self.launch.built;
        let descriptor = wgpu::BindGroupDescriptor { label: None, layout: &built.layout, entries: &entries };
        Dispatch {
            pipeline: built.compiled.clone(),
            bindings: device.create_bind_group(&descriptor),
            groups: self.slice.groups,
        }
    }
}

/// An encoder that holds the dispatches, in one pass.
pub(crate) fn encode(device: &wgpu::Device, dispatches: &[Dispatch]) -> wgpu::CommandEncoder {
    let mut encoder = device.create_command_encoder(&Default::default());
    let mut pass = encoder.begin_compute_pass(&Default::default());
    for dispatch in dispatches {
        let [x, y, z] = dispatch.groups;
        pass.set_pipeline(&dispatch.pipeline);
        pass.set_bind_group(0, &dispatch.bindings, &[]);
        pass.dispatch_workgroups(x, y, z);
    }
    drop(pass);
    encoder
}

//! A list of launches, ready to submit.

use brisq_gpu::Launch;
use brisq_gpu::kernel::Kernel;
use tensor_ir::{Error, Result};
use wgpu::{BindGroupEntry, BindingResource, BufferUsages};

use crate::Vulkan;
use crate::source::append_padded;

/// A prompt is submitted in pieces of this many launches, since systems reset a GPU that one piece keeps for seconds.
const PROMPT_LAUNCHES: usize = 20;

struct Dispatch {
    pipeline: wgpu::ComputePipeline,
    bindings: wgpu::BindGroup,
    grid: [u32; 3],
}

pub(crate) struct Recording {
    dispatches: Vec<Dispatch>,
    is_prompt: bool,
    /// wgpu submits a command buffer only once. So the next is encoded while the GPU works on this one.
    next: Option<wgpu::CommandBuffer>,
}

impl Recording {
    pub(crate) fn new(device: &wgpu::Device, queue: &wgpu::Queue, launches: &[Launch<'_, Vulkan>]) -> Result<Self> {
        let limits = device.limits();
        let (mut words, mut ranges) = (Vec::new(), Vec::new());
        for launch in launches {
            let start = words.len().next_multiple_of(limits.min_uniform_buffer_offset_alignment.div_ceil(4) as usize);
            words.resize(start, 0);
            append_padded(launch.kernel.signature().parameters, &mut launch.parameters.iter().copied(), &mut words);
            ranges.push((4 * start as u64, 4 * (words.len() - start) as u64));
        }
        let parameters = crate::buffer(device, 4 * words.len(), BufferUsages::UNIFORM);
        queue.write_buffer(&parameters, 0, bytemuck::cast_slice(&words));

        let dispatch = |(launch, (offset, size)): (&Launch<'_, Vulkan>, (u64, u64))| {
            let (grid, most) = (launch.grid(launch.built.shape.covered), limits.max_compute_workgroups_per_dimension);
            if grid.iter().any(|&groups| groups > most) {
                let message = format!("{} needs over {most} workgroups in a row; use smaller batches", launch.kernel);
                return Err(Error::unsupported(message));
            }
            let own = wgpu::BufferBinding { buffer: &parameters, offset, size: size.try_into().ok() };
            let buffers = launch.buffers.iter().map(|buffer| buffer.as_entire_binding());
            let resources = [BindingResource::Buffer(own)].into_iter().chain(buffers);
            let entries: Vec<_> =
                (0..).zip(resources).map(|(binding, resource)| BindGroupEntry { binding, resource }).collect();
            let descriptor = wgpu::BindGroupDescriptor { label: None, layout: &launch.built.layout, entries: &entries };
            Ok(Dispatch {
                pipeline: launch.built.compiled.clone(),
                bindings: device.create_bind_group(&descriptor),
                grid,
            })
        };
        let dispatches = launches.iter().zip(ranges).map(dispatch).collect::<Result<_>>()?;
        let is_prompt = launches.iter().any(|launch| matches!(launch.kernel, Kernel::Gemm(_)));
        Ok(Self { dispatches, is_prompt, next: None })
    }

    pub(crate) fn submit(&mut self, device: &wgpu::Device, queue: &wgpu::Queue) {
        if self.is_prompt {
            for piece in self.dispatches.chunks(PROMPT_LAUNCHES) {
                queue.submit([encode(device, piece)]);
            }
        } else {
            queue.submit([self.next.take().unwrap_or_else(|| encode(device, &self.dispatches))]);
            self.next = Some(encode(device, &self.dispatches));
        }
    }
}

fn encode(device: &wgpu::Device, dispatches: &[Dispatch]) -> wgpu::CommandBuffer {
    let mut encoder = device.create_command_encoder(&Default::default());
    let mut pass = encoder.begin_compute_pass(&Default::default());
    for Dispatch { pipeline, bindings, grid: [x, y, z] } in dispatches {
        pass.set_pipeline(pipeline);
        pass.set_bind_group(0, bindings, &[]);
        pass.dispatch_workgroups(*x, *y, *z);
    }
    drop(pass);
    encoder.finish()
}

//! A fixed list of launches.
//!
//! Its graph is built node by node. Capturing a stream would fail if another thread of the app waited for the device.
#![allow(unsafe_code)]

use std::ffi::c_void;
use std::sync::Arc;

use tensor_ir::Result;

use crate::grid::Grid;
use crate::queue::{Owned, Queue};
use crate::{Call, Driver, Handle, Resource};

/// The most blocks in a grid's second and third dimensions.
const MAX_BLOCKS: u32 = 65535;
/// More than any kernel takes.
const MAX_ARGUMENTS: usize = 16;

/// A launch that owns its arguments.
pub(crate) struct Step {
    function: Handle,
    grid: [u32; 3],
    threads: u32,
    buffers: Vec<Handle>,
    parameters: Vec<u32>,
    origin: [u32; 2],
}

impl Step {
    /// One step, unless the grid is too large for a launch.
    pub(crate) fn all(function: Handle, grid: &Grid, buffers: &[Handle], parameters: &[u32]) -> Vec<Self> {
        let [x, y, z] = grid.blocks;
        let starts = |blocks| (0..blocks).step_by(MAX_BLOCKS as usize);
        let origins = starts(z).flat_map(|first_z| starts(y).map(move |first_y| [first_y, first_z]));
        let step = |origin: [u32; 2]| Self {
            function,
            grid: [x, MAX_BLOCKS.min(y - origin[0]), MAX_BLOCKS.min(z - origin[1])],
            threads: grid.threads,
            buffers: buffers.to_vec(),
            parameters: parameters.to_vec(),
            origin,
        };
        origins.map(step).collect()
    }

    fn with_call<T>(&self, work: impl FnOnce(Call) -> T) -> T {
        let mut arguments = [std::ptr::null_mut::<c_void>(); MAX_ARGUMENTS];
        let buffers = self.buffers.iter().map(|buffer| std::ptr::from_ref(buffer).cast());
        for (index, address) in buffers.chain([self.parameters.as_ptr(), self.origin.as_ptr()]).enumerate() {
            arguments[index] = address.cast_mut().cast();
        }
        work(Call {
            function: self.function,
            grid: self.grid,
            threads: self.threads,
            arguments: arguments.as_mut_ptr(),
        })
    }
}

/// Launches that can be queued again and again.
pub struct Recording<D: Driver> {
    /// If there is one, there are no steps.
    executable: Option<Owned<D>>,
    steps: Vec<Step>,
}

impl<D: Driver> Recording<D> {
    pub(crate) fn new(queue: &Arc<Queue<D>>, steps: Vec<Step>, as_graph: bool) -> Result<Self> {
        if !as_graph {
            return Ok(Self { executable: None, steps });
        }
        // SAFETY: the graph is this queue's. Each step has the arguments of its kernel, which outlives the recording.
        let executable = unsafe {
            let graph = queue.create(Resource::Graph)?;
            queue.enter(|driver, _| {
                steps.iter().try_fold(None, |last: Option<Handle>, step| {
                    step.with_call(|call| driver.add_node(graph.handle(), last.as_ref(), call)).map(Some)
                })
            })?;
            queue.create(Resource::Executable { graph: graph.handle() })?
        };
        Ok(Self { executable: Some(executable), steps: Vec::new() })
    }

    pub(crate) fn replay(&self, queue: &Queue<D>) -> Result<()> {
        // SAFETY: the buffers outlive the recording, and the planner has checked all that kernels index them with.
        queue.enter(|driver, stream| unsafe {
            match &self.executable {
                Some(executable) => driver.launch_graph(stream, executable.handle()),
                None => self.steps.iter().try_for_each(|step| step.with_call(|call| driver.launch(stream, call))),
            }
        })
    }
}

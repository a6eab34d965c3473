//! A compiled graph: a list of stages, each one job for the thread pool.
//!
//! Stages share memory through raw pointers. That is sound because of three things. The memory plan keeps a stage's
//! operands and results apart. Each task writes only its own part of a result or a state. And stages run one at a time.
#![allow(unsafe_code)]

mod attention;
mod cache;
mod fetch;
mod guess;
mod index;
mod matmul;
mod recurrent;
mod rows;
mod schedule;
mod values;

use std::sync::Arc;

use tensor_ir::backend::Frame;
use tensor_ir::{Error, Graph, MemoryPlan, Result};

use self::fetch::Fetcher;
pub(crate) use self::schedule::kind_of;
use self::values::Values;
use crate::level::Level;
use crate::memory::{LINE, Region};
use crate::pool::Pool;
use crate::tensor::Tensor;

/// A compiled graph with its working memory.
pub(crate) struct Program {
    stages: Vec<Box<dyn Stage>>,
    values: Values,
    /// The activations that the next matmuls take, in their kernels' forms.
    prepared: Region,
    /// Nothing if no matmul's weights are in a cache.
    fetcher: Option<Fetcher>,
    /// For each stage and thread, the address of the weights that the thread will read next, or zero.
    next_reads: Vec<usize>,
}

trait Stage: Send {
    fn run(&mut self, context: Context<'_>, pool: &mut Pool) -> Result<()>;

    /// The scratch that one of its tasks takes, beside that of a weight.
    fn scratch_bytes(&self) -> usize {
        0
    }

    fn prepared_bytes(&self) -> usize {
        0
    }

    /// Where each thread will start to read weights for one token, if that is known beforehand.
    fn first_read(&self, _thread: usize, _threads: usize) -> Option<*const u8> {
        None
    }
}

#[derive(Clone, Copy)]
struct Context<'a> {
    level: &'a dyn Level,
    values: &'a Values,
    prepared: &'a Region,
}

impl Program {
    pub(crate) fn new(graph: &Graph, tensors: &[Arc<Tensor>], threads: usize) -> Result<Self> {
        let steps = schedule::steps(graph)?;
        let mut step_of = vec![0; graph.nodes().len()];
        for (index, step) in steps.iter().enumerate() {
            for value in step.nodes.iter() {
                step_of[value.index()] = index;
            }
        }
        let values = Values::new(graph, tensors, &MemoryPlan::new(graph, LINE, |value| step_of[value.index()]))?;
        let stages = schedule::stages(graph, &values, &steps);
        let prepared = Region::dense(stages.iter().map(|stage| stage.prepared_bytes()).max().unwrap_or(0))?;
        assert_eq!(stages.len(), steps.len(), "the fetcher counts stages by their steps");
        let fetcher = Fetcher::new(graph, &values, &steps, &step_of)?;
        let mut next_reads = Vec::new();
        for next in 1..=stages.len() {
            for thread in 0..threads {
                let read = stages[next..].iter().take(2).find_map(|stage| stage.first_read(thread, threads));
                next_reads.push(read.unwrap_or_default().addr());
            }
        }
        Ok(Self { stages, values, prepared, fetcher, next_reads })
    }

    pub(crate) fn scratch_bytes(&self) -> usize {
        self.stages.iter().map(|stage| stage.scratch_bytes()).max().unwrap_or(0)
    }

    pub(crate) fn run(&mut self, level: &dyn Level, pool: &mut Pool, frame: &mut Frame<'_>) -> Result<()> {
        self.values.bind(frame);
        let context = Context { level, values: &self.values, prepared: &self.prepared };
        let next_reads = self.next_reads.chunks_exact(pool.threads());
        let _run = self.fetcher.as_mut().map(Fetcher::begin_run);
        for (step, (stage, next_reads)) in self.stages.iter_mut().zip(next_reads).enumerate() {
            if let Some(fetcher) = &mut self.fetcher {
                fetcher.before_step(step, context.values, pool)?;
            }
            // One token's row stages run on one thread. The others keep the memory busy meanwhile.
            pool.set_idle_prefetch(|thread| std::ptr::without_provenance(next_reads[thread]));
            stage.run(context, pool)?;
        }
        Ok(())
    }

    pub(crate) fn release_memory(&mut self) {
        self.values.release_memory();
        self.prepared.discard_all();
        if let Some(fetcher) = &self.fetcher {
            fetcher.cache.release_memory();
        }
    }
}

fn check_ids(op: &str, ids: &[u32], limit: usize) -> Result<()> {
    match ids.iter().find(|&&id| id as usize >= limit) {
        Some(id) => Err(Error::invalid(format!("{op} got id {id}, and its ids must be below {limit}"))),
        None => Ok(()),
    }
}

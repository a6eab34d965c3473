//! One program for each stretch of a graph, used as if they were one.

use std::collections::HashMap;

use brisq_formats::MappedFiles;
use brisq_models::Inputs;
use tensor_ir::{Element, Error, Program, Result, Symbol, Value};

use super::cut::Stretch;

/// It has [`Program`]'s methods, and takes the whole graph's values. On one device it copies nothing.
pub(crate) struct Pipeline {
    stages: Vec<Stage>,
    /// Where each value first is: the host's inputs, and the results that leave their stretch.
    buffers: HashMap<Value, Buffer>,
    /// The files that the programs read weights from as they run.
    files: MappedFiles,
}

struct Stage {
    program: Program,
    /// The inputs that come from earlier stages.
    copies: Vec<(Buffer, Value)>,
}

#[derive(Clone, Copy)]
struct Buffer {
    stage: usize,
    local: Value,
    is_input: bool,
}

impl Pipeline {
    pub(super) fn new(stretches: &[Stretch], programs: Vec<Program>, files: MappedFiles) -> Self {
        let (mut stages, mut buffers) = (Vec::new(), HashMap::new());
        for (stage, (stretch, program)) in stretches.iter().zip(programs).enumerate() {
            let mut copies = Vec::new();
            for (value, local) in stretch.inputs() {
                let first = *buffers.entry(value).or_insert(Buffer { stage, local, is_input: true });
                copies.extend((first.stage != stage).then_some((first, local)));
            }
            buffers.extend(stretch.outputs().map(|(value, local)| (value, Buffer { stage, local, is_input: false })));
            stages.push(Stage { program, copies });
        }
        Self { stages, buffers, files }
    }

    pub(crate) fn files(&self) -> &MappedFiles {
        &self.files
    }

    pub(crate) fn output<T: Element>(&self, value: Value) -> Result<&[T]> {
        let Buffer { stage, local, .. } = self.buffer(value)?;
        self.stages[stage].program.output(local)
    }

    /// The files are checked after the run, so that a change in the middle of it is noticed too.
    pub(crate) fn run(&mut self) -> crate::Result<()> {
        let outcome = self.run_stages();
        self.files.check()?;
        Ok(outcome?)
    }

    fn run_stages(&mut self) -> Result<()> {
        for index in 0..self.stages.len() {
            let (earlier, rest) = self.stages.split_at_mut(index);
            let Stage { program, copies } = &mut rest[0];
            for &(Buffer { stage, local, is_input }, target) in &*copies {
                let source = &mut earlier[stage].program;
                let words: &[u32] = if is_input { source.input(local)? } else { source.output(local)? };
                program.input(target)?.copy_from_slice(words);
            }
            program.run()?;
        }
        Ok(())
    }

    fn buffer(&self, value: Value) -> Result<Buffer> {
        let missing = || Error::invalid(format!("value {} is neither an input nor an output", value.index()));
        self.buffers.get(&value).copied().ok_or_else(missing)
    }
}

impl Inputs for Pipeline {
    fn set(&mut self, symbol: Symbol, rows: usize) -> Result<()> {
        self.stages.iter_mut().try_for_each(|stage| stage.program.set(symbol, rows))
    }

    fn input<T: Element>(&mut self, value: Value) -> Result<&mut [T]> {
        let Buffer { stage, local, .. } = self.buffer(value)?;
        self.stages[stage].program.input(local)
    }
}

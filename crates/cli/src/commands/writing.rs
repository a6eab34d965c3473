//! What the commands that write a model share: progress, Ctrl-C and the last word.

use std::ops::ControlFlow;
use std::path::Path;

use anyhow::Result;
use brisq_tools::{Event, Summary};
use indicatif::BinaryBytes;

use crate::console;
use crate::interrupt::Interrupt;

type Listener<'a> = &'a mut dyn FnMut(Event<'_>) -> ControlFlow<()>;

/// Runs a tool, and prints the path of what it wrote. Ctrl-C lets the tool remove its unfinished file.
pub(super) fn write(output: &Path, tool: impl FnOnce(Listener<'_>) -> brisq_tools::Result<Summary>) -> Result<()> {
    console::outlast_reader();
    let interrupt = Interrupt::catch_while_writing();
    let bar = console::Progress::new();
    let mut long_task: Option<console::LongTask> = None;
    let summary = tool(&mut |event| {
        match event {
            Event::Notice(notice) => log::warn!("{notice}"),
            Event::Task { task, done, total, .. } => {
                long_task.take_if(|shown| shown.name() != task.to_string());
                long_task.get_or_insert_with(|| console::LongTask::new(task.to_string(), done)).show(done, total);
            }
            Event::Progress(progress) => {
                long_task = None;
                log::info!("{}: {} to {}", progress.tensor, progress.from, progress.to);
                bar.show(progress.tensor, progress.done_bytes, progress.total_bytes);
            }
            _ => {}
        }
        if interrupt.happened() { ControlFlow::Break(()) } else { ControlFlow::Continue(()) }
    })?;
    drop(bar);
    let [before, after] = [summary.input_bytes, summary.output_bytes].map(BinaryBytes);
    log::info!("{before} became {after}, at {:.2} bits a weight", summary.bits_per_weight);
    console::print_line(output.display())
}

//! A device's working memory and captures. Its programs share them, since they run one at a time.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use tensor_ir::{Error, ErrorKind, Result};

use super::Host;
use super::shape::Shape;
use crate::acl::{Buffer, Capture, Context, Pinned, Stream};
use crate::lower::Plan;
use crate::view::Place;

/// The most short runs that are remembered. Each capture takes streams, of which a device has about a thousand.
const MOST_KNOWN: usize = 128;

#[derive(Clone)]
pub(crate) struct Runner(Arc<Mutex<Inner>>);

pub(super) struct Inner {
    /// The latest is last. Captures go before the buffers that they use, here and whenever one is replaced.
    known: Vec<Known>,
    context: Arc<Context>,
    arena: Buffer,
    tables: Buffer,
    workspace: Buffer,
    /// The tables, and after them the outputs.
    staging: Pinned,
    captures: bool,
    programs: u64,
}

struct Known {
    program: u64,
    shape: Shape,
    plan: Arc<Plan>,
    capture: Option<Capture>,
}

impl Runner {
    pub(crate) fn new(context: &Arc<Context>, captures: bool) -> Result<Self> {
        let empty = || Buffer::new(context, 0);
        let (arena, tables, workspace, staging) = (empty()?, empty()?, empty()?, Pinned::new(context, 0)?);
        let context = Arc::clone(context);
        let inner = Inner { known: Vec::new(), context, arena, tables, workspace, staging, captures, programs: 0 };
        Ok(Self(Arc::new(Mutex::new(inner))))
    }

    pub(super) fn lock(&self) -> MutexGuard<'_, Inner> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Inner {
    /// Makes room for a program's largest run, and gives the program a number.
    pub(super) fn admit(&mut self, largest: &Plan) -> Result<u64> {
        self.make_room(largest)?;
        self.programs += 1;
        Ok(self.programs)
    }

    pub(super) fn forget(&mut self, program: u64) {
        self.known.retain(|known| known.program != program);
    }

    /// Gives each output's bytes. A short run is launched the first time, which finds its workspace and loads its
    /// kernels, and captured the second.
    pub(super) fn run(
        &mut self,
        program: u64,
        host: &Host<'_>,
        shape: Shape,
    ) -> Result<impl Iterator<Item = &[u8]> + use<'_>> {
        let place = self.known.iter().rposition(|known| known.program == program && known.shape == shape);
        let mut known = match place {
            Some(place) => self.known.remove(place),
            None => {
                let plan = Arc::new(host.model.lower(&shape));
                log::debug!("ascend: a run of a new shape takes {} operators", plan.calls.len());
                Known { program, shape, plan, capture: None }
            }
        };
        let plan = Arc::clone(&known.plan);
        if !plan.calls.is_empty() || plan.download_bytes > 0 {
            self.make_room(&plan)?;
            plan.tables.iter().for_each(|(table, range)| table.fill(host, &mut self.staging[range.clone()]));
            Arc::clone(&self.context).submit(|stream| self.queue(stream, host, &mut known, place.is_some()))?;
        }
        if known.shape.is_short {
            self.known.drain(..self.known.len().saturating_sub(MOST_KNOWN - 1));
            self.known.push(known);
        }
        let downloaded = &self.staging[plan.table_bytes..];
        Ok((0..plan.outputs.len()).map(move |index| &downloaded[plan.outputs[index].1.clone()]))
    }

    fn queue(&mut self, stream: &Stream<'_>, host: &Host<'_>, known: &mut Known, is_repeat: bool) -> Result<()> {
        let plan = &known.plan;
        if self.captures && is_repeat && known.capture.is_none() && !plan.calls.is_empty() {
            match stream.capture(|| self.launch(stream, host, plan, true)) {
                Ok(capture) => known.capture = Some(capture),
                Err(error) => {
                    log::warn!("ACL Graph can't capture a run, so operators are launched one by one: {error}");
                    self.captures = false;
                }
            }
        }
        if plan.table_bytes > 0 {
            stream.upload(&self.staging, &self.tables, plan.table_bytes)?;
        }
        match &known.capture {
            Some(capture) => stream.replay(capture)?,
            None => self.launch(stream, host, plan, false)?,
        }
        plan.outputs.iter().filter(|(_, range)| !range.is_empty()).try_for_each(|(start, range)| {
            stream.download((&self.arena, *start), (&mut self.staging, plan.table_bytes + range.start), range.len())
        })
    }

    fn launch(&mut self, stream: &Stream<'_>, host: &Host<'_>, plan: &Plan, is_capturing: bool) -> Result<()> {
        let Self { known, context, arena, tables, workspace, .. } = self;
        let buffers = |place| match place {
            Place::Arena => &*arena,
            Place::Tables => &*tables,
            Place::Tensor(index) => &host.model.tensors[index].buffer,
        };
        let mut grow = |workspace: &mut Buffer, bytes: usize| {
            if is_capturing {
                return Err(Error::new(ErrorKind::Failed, "an operator wants more workspace than before"));
            }
            stream.wait()?;
            replace(context, known, workspace, bytes + bytes / 2)
        };
        plan.calls.iter().try_for_each(|call| stream.launch(call, &buffers, workspace, &mut grow))
    }

    fn make_room(&mut self, plan: &Plan) -> Result<()> {
        for (buffer, bytes) in [(&mut self.arena, plan.arena_bytes), (&mut self.tables, plan.table_bytes)] {
            if bytes > buffer.len() {
                replace(&self.context, &mut self.known, buffer, bytes)?;
            }
        }
        if plan.table_bytes + plan.download_bytes > self.staging.len() {
            self.staging = Pinned::new(&self.context, plan.table_bytes + plan.download_bytes)?;
        }
        Ok(())
    }
}

/// Frees a buffer before it makes the larger one, as both may not fit.
fn replace(context: &Arc<Context>, known: &mut Vec<Known>, buffer: &mut Buffer, bytes: usize) -> Result<()> {
    known.clear();
    *buffer = Buffer::new(context, 0)?;
    *buffer = Buffer::new(context, bytes)?;
    Ok(())
}

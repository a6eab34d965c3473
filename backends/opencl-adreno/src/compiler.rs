//! From source to programs, by way of the cache.

use brisq_gpu::KernelCache;
use opencl3::program::Program;
use tensor_ir::{Error, ErrorKind, Result};

use crate::discovery::Found;
use crate::driver::{Queue, Status, kernel_of};
use crate::source::Source;

/// How much of a compiler's log goes into an error.
const LOG_LINES: usize = 12;

pub(crate) struct Compiler {
    pub(crate) cache: KernelCache,
    identity: String,
    options: String,
}

impl Compiler {
    pub(crate) fn new(found: &Found) -> Self {
        // No fast-math option: rope needs true sines, and a NaN should show.
        let options = format!("{} -w", found.standard);
        Self { cache: KernelCache::new("opencl"), identity: found.identity.clone(), options }
    }

    /// What to cache something under that came of this source.
    pub(crate) fn key<'a>(&'a self, what: &'a str, source: &'a Source) -> [&'a str; 4] {
        [what, &self.identity, &self.options, &source.text]
    }

    /// Builds a program, whose kernel must be able to run in workgroups of `threads`.
    pub(crate) fn build(&self, queue: &Queue, source: &Source, threads: u32) -> Result<Program> {
        let key = self.key("binary", source);
        // A driver may refuse its own binary after an update that kept its version.
        let load = |binary: Vec<u8>| Program::create_and_build_from_binary(&queue.context, &[&binary], &self.options);
        let program = match self.cache.get(&key).map(load) {
            Some(Ok(program)) => program,
            _ => {
                let program = self.compile(queue, source)?;
                let binaries = program.get_binaries().unwrap_or_default();
                binaries.iter().filter(|binary| !binary.is_empty()).for_each(|binary| self.cache.put(&key, binary));
                program
            }
        };

        // A kernel's own limit is below the device's when it takes many registers.
        let (name, device) = (&source.name, &queue.device);
        let (kernel, ask) = (kernel_of(&program, name)?, "describe a kernel");
        let most = kernel.get_work_group_size(device.id()).or_fail(ask)?;
        if most < threads as usize {
            return Err(Error::unsupported(format!("{name} needs {threads} threads, but the device gives it {most}")));
        }
        let (bytes, room) =
            (kernel.get_local_mem_size(device.id()).or_fail(ask)?, device.local_mem_size().or_fail(ask)?);
        if bytes > room {
            return Err(Error::unsupported(format!("{name} needs {bytes} bytes of local memory, not {room}")));
        }
        Ok(program)
    }

    fn compile(&self, queue: &Queue, source: &Source) -> Result<Program> {
        log::debug!("compiling {}", source.name);
        let action = format!("compile {}", source.name);
        let mut program = Program::create_from_source(&queue.context, &source.text).or_fail(&action)?;
        program.build(queue.context.devices(), &self.options).or_fail(&action).map_err(|error| {
            let log = program.get_build_log(queue.device.id()).unwrap_or_default();
            let lines: Vec<&str> = log.lines().filter(|line| !line.trim().is_empty()).take(LOG_LINES).collect();
            // Adreno's compiler reports its own faults as a lack of memory.
            Error::new(ErrorKind::Failed, format!("{error}\n{}", lines.join("\n")))
        })?;
        Ok(program)
    }
}

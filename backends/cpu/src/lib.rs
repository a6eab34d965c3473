//! The CPU backend. One build holds kernels for several instruction sets and picks the best at run time.
//!
//! A row's results are bit-identical whatever the batch and the number of threads, provided that the calling thread
//! leaves the floating-point modes at their defaults.
//!
//! | Option | Meaning |
//! | --- | --- |
//! | `threads` | How many threads compute. The default is one for each physical core that the process may use |
//! | `level` | One of [`levels`]. The default is `BRISQ_CPU_LEVEL`, or else the best |
//! | `repack` | `false` keeps matrices where the host has them, such as in a mapped file, at a cost in speed |
//! | `mlock` | `true` locks the weights in memory. If that fails, there is a warning |
//! | `prompt_kernel` | `dot`, `tables` or `sme`: the kernel for many tokens, where a matrix has it. The default is the fastest |

mod level;
mod lock;
mod machine;
mod matmul;
mod matrices;
mod memory;
mod ops;
mod pool;
mod program;
mod simd;
mod source;
mod tensor;
mod tuning;
mod weight_cache;

use std::ffi::CStr;
use std::ops::Range;
use std::sync::{Arc, Weak};

use tensor_ir::backend::{Backend, Frame};
use tensor_ir::{Bytes, DType, DeviceInfo, DeviceKind, Error, Graph, Node, Op, Plugin, Result};
use tensor_ir::{StoredWeight, TensorSpec, Usage};

use crate::level::Level;
use crate::matrices::Matrices;
use crate::memory::{LINE, Region, Slabs};
use crate::ops::cache;
use crate::pool::Pool;
use crate::program::Program;
use crate::source::Source;
use crate::tensor::{Storage, Tensor};
use crate::tuning::Tuner;
use crate::weight_cache::WeightCache;

/// More rows than this gain nothing, and their working values would leave the last-level cache.
const BATCH_ROWS: usize = 128;
const MAX_THREADS: usize = 1024;

/// Private, because its kernels rely on the checks that a [`Plugin`]'s host makes.
struct Cpu {
    level: Arc<dyn Level>,
    pool: Pool,
    slabs: Slabs,
    repack: bool,
    /// Turned off by the first failure, so that it warns once.
    locks_weights: bool,
    tuner: Tuner,
    /// The cache of the weights that have been streamed since the last compile.
    weight_cache: Weak<WeightCache>,
}

tensor_ir::export_backend!(Cpu);

/// The backend, linked in.
pub fn plugin() -> Plugin {
    Plugin::linked::<Cpu>()
}

/// The names of the instruction-set levels that this processor has, best first.
pub fn levels() -> Vec<&'static str> {
    level::available().into_iter().map(|(name, _)| name).collect()
}

impl Cpu {
    fn unpacked(&mut self, spec: &TensorSpec, count: usize, source: Source) -> Result<Matrices> {
        Matrices::unpacked(&*self.level, &mut self.pool, spec.ty(), count, source)
    }

    fn packed(&mut self, spec: &TensorSpec, count: usize, source: Source) -> Result<Matrices> {
        let mut matrices = self.unpacked(spec, count, source)?.repack(&mut self.slabs, &mut self.pool)?;
        // An expert gets too few of a batch's tokens for a prompt kernel.
        if count == 1 {
            matrices.prompt_kernel = self.tuner.choose(&*self.level, &mut self.pool, &matrices)?;
        }
        Ok(matrices)
    }
}

impl Backend for Cpu {
    const NAME: &'static CStr = c"cpu";
    const STREAMS: bool = true;
    type Tensor = Tensor;
    type Program = Program;

    fn devices() -> Result<Vec<DeviceInfo>> {
        // A wrong `BRISQ_CPU_LEVEL` is for `open` to report, where an option may override it.
        let (level, _) = level::choose(None).or_else(|_| level::choose(Some("")))?;
        let mut info = DeviceInfo::new(format!("{} ({level})", machine::processor_name()), DeviceKind::Cpu);
        (info.memory, info.free_memory) = machine::memory();
        info.batch_rows = BATCH_ROWS;
        Ok(vec![info])
    }

    fn open(_index: usize, options: &[(&str, &str)]) -> Result<Self> {
        let option = |name: &str| options.iter().rfind(|option| option.0 == name).map(|option| option.1);
        let threads = match option("threads") {
            None => machine::default_threads(),
            Some(text) => text.parse().ok().filter(|threads| (1..=MAX_THREADS).contains(threads)).ok_or_else(|| {
                Error::invalid(format!("the number of threads must be from 1 to {MAX_THREADS}, not {text:?}"))
            })?,
        };
        let switch = |name: &str, default: bool| {
            let value = option(name).map_or(Ok(default), str::parse);
            value.map_err(|_| Error::invalid(format!("the option {name} must be true or false")))
        };
        let repack = switch("repack", true)?;
        let locks_weights = switch("mlock", false)?;
        let tuner = Tuner::new(option("prompt_kernel"))?;
        let (name, level) = level::choose(option("level"))?;
        log::info!("cpu: {name} kernels on {threads} threads");
        let pool = Pool::new(threads)?;
        Ok(Self { level, pool, slabs: Slabs::default(), repack, locks_weights, tuner, weight_cache: Weak::new() })
    }

    fn supports(&self, graph: &Graph, node: &Node) -> Result<()> {
        match node.op {
            Op::Gather => self.level.matmul(graph.ty(node.operands[0]).dtype, 1).map(drop),
            Op::MatMul | Op::ExpertMatMul(_) => self.level.matmul(graph.ty(node.operands[1]).dtype, 1).map(drop),
            Op::StoreKv(op) => {
                node.operands[..2].iter().try_for_each(|&pool| cache::check(graph.ty(pool), op.kv_heads))
            }
            Op::Attention(op) => {
                node.operands[1..3].iter().try_for_each(|&pool| cache::check(graph.ty(pool), op.kv_heads))
            }
            Op::TieredAttention(op) => {
                [1, 2, 5, 6].into_iter().try_for_each(|pool| cache::check(graph.ty(node.operands[pool]), op.kv_heads))
            }
            Op::LatentAttention(_) if graph.ty(node.operands[2]).dtype == tensor_ir::DType::Q3_0 => {
                Err(Error::unsupported("latent attention takes no Q3_0 values"))
            }
            Op::LatentAttention(_) => node.operands[1..3].iter().try_for_each(|&pool| cache::check(graph.ty(pool), 1)),
            Op::SparseAttention(op) => {
                node.operands[1..3].iter().try_for_each(|&pool| cache::check(graph.ty(pool), op.kv_heads))
            }
            op => program::kind_of(&op).map(drop),
        }
    }

    fn upload(&mut self, spec: &TensorSpec, bytes: Bytes) -> Result<Tensor> {
        let ty = spec.ty();
        let storage = match spec.usage() {
            Usage::Matrices(count) if self.repack => {
                Storage::Matrices(self.packed(spec, count, Source::Memory(bytes))?)
            }
            Usage::Matrices(count) => Storage::Matrices(self.unpacked(spec, count, Source::Memory(bytes))?),
            _ => Storage::plain(ty.dtype, bytes, &mut self.slabs)?,
        };
        if self.locks_weights
            && let Err(error) = lock::lock(storage.weight_bytes())
        {
            log::warn!("the weights aren't locked in memory: {error}");
            self.locks_weights = false;
        }
        Ok(Tensor { ty, storage })
    }

    fn stream(&mut self, spec: &TensorSpec, weight: StoredWeight) -> Result<Tensor> {
        let ty = spec.ty();
        let fits = weight.resident_bytes >= ty.bytes() as u64;
        let source = Source::File(weight.reader.clone());
        let storage = match spec.usage() {
            // The first token needs all of a single matrix, but only a few of several.
            Usage::Matrices(1) if fits => Storage::Matrices(self.packed(spec, 1, source)?),
            Usage::Matrices(count) => {
                let cache = self.weight_cache.upgrade().unwrap_or_default();
                self.weight_cache = Arc::downgrade(&cache);
                Storage::Cached(cache.add(self.unpacked(spec, count, source)?, &weight, fits))
            }
            _ if fits || ty.dtype == DType::I32 => {
                Storage::plain(ty.dtype, source::read_all(&weight.reader)?, &mut self.slabs)?
            }
            _ => Storage::Table(source),
        };
        Ok(Tensor { ty, storage })
    }

    fn allocate(&mut self, spec: &TensorSpec) -> Result<Tensor> {
        let ty = spec.ty();
        Ok(Tensor { ty, storage: Storage::State(Region::growing(ty.bytes(), ty.row_bytes())?) })
    }

    #[allow(unsafe_code)]
    fn read_row(&mut self, state: &Tensor, row: usize, bytes: &mut [u8]) -> Result<()> {
        // SAFETY: only calls on this device touch its states, and `&mut self` keeps them apart.
        bytes.copy_from_slice(unsafe { state.state().part(row * bytes.len(), bytes.len()) });
        Ok(())
    }

    #[allow(unsafe_code)]
    fn write_row(&mut self, state: &Tensor, row: usize, bytes: &[u8]) -> Result<()> {
        // SAFETY: as in `read_row`.
        unsafe { state.state().part_mut(row * bytes.len(), bytes.len()) }.copy_from_slice(bytes);
        state.state().filled(row * bytes.len()..(row + 1) * bytes.len());
        Ok(())
    }

    #[allow(unsafe_code)]
    fn discard_rows(&mut self, state: &Tensor, rows: Range<usize>) -> Result<()> {
        let row_bytes = state.ty.row_bytes();
        // SAFETY: as in `read_row`.
        unsafe { state.state().discard(rows.start * row_bytes..rows.end * row_bytes) };
        Ok(())
    }

    fn compile(&mut self, graph: &Graph, tensors: &[Arc<Tensor>]) -> Result<Program> {
        // The next model's weights start a new slab, so that dropping this model returns all of its own.
        self.slabs = Slabs::default();
        self.weight_cache = Weak::new();
        let program = Program::new(graph, tensors, self.pool.threads())?;
        let for_weights = tensors.iter().map(|tensor| tensor.scratch_bytes()).max().unwrap_or(0);
        self.pool.reserve_scratch((program.scratch_bytes() + for_weights).next_multiple_of(LINE))?;
        Ok(program)
    }

    fn run(&mut self, program: &mut Program, frame: &mut Frame<'_>) -> Result<()> {
        program.run(&*self.level, &mut self.pool, frame)
    }

    fn release_memory(&mut self, program: &mut Program) -> Result<()> {
        program.release_memory();
        Ok(())
    }
}

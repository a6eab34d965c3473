//! What a backend implements.

use std::ffi::CStr;

use tensor_ir::{DeviceInfo, Result};

use crate::format::{Format, Planes, TILE_ROWS};
use crate::kernel::Kernel;

/// One open GPU with one queue. Writes, replays and reads take effect in the order of the calls.
///
/// Calls never overlap, but may come from any thread. So may the drops of buffers and recordings, which come before
/// the device's. Lack of memory is [`tensor_ir::ErrorKind::OutOfMemory`], and a lost device is `Failed`.
pub trait Device: Sized + Send + 'static {
    /// The name that users select the backend by, in lower case.
    const NAME: &'static CStr;
    /// Whether the backend has passed the conformance suite on real hardware. If not, opening such a device checks it.
    const PROVEN: bool = false;
    /// Memory on the device, which is freed when it is dropped.
    type Buffer: Send + Sync + 'static;
    /// A kernel that is ready to launch.
    type Built: Send + 'static;
    /// A fixed list of launches, such as a CUDA graph. It is dropped before the buffers that it uses.
    type Recording: Send + 'static;

    /// The devices present, or why there can be none.
    fn devices() -> Result<Vec<DeviceInfo>>;

    /// Opens one of [`Device::devices`]. Options are `(name, value)` pairs, and unknown names are ignored.
    fn open(index: usize, options: &[(&str, &str)]) -> Result<Self>;

    /// Text that changes with whatever could change the results: the product, the driver's version and the settings.
    fn identity(&self) -> String;

    /// An option that gives up what a driver is likeliest to get wrong, such as `("tensor-cores", "false")`, unless
    /// this device already does without. A device that fails its check is opened again with it, and is asked again.
    fn plainer_option(&self) -> Option<(&'static str, &'static str)> {
        None
    }

    /// What plans must keep to.
    fn limits(&self) -> Limits;

    /// The rows in a tile of weights: 16, 32 or 64.
    fn tile_rows(&self, _format: Format) -> usize {
        TILE_ROWS
    }

    /// A function that reorders each packed tile in place, if this device's kernels want a layout of their own.
    fn rearrangement(&self, _format: Format) -> Option<fn(&Planes, &mut [u8])> {
        None
    }

    /// Makes a buffer, whose size is a multiple of 16. A [`Purpose::State`] must start as zeros.
    fn allocate(&mut self, bytes: usize, purpose: Purpose) -> Result<Self::Buffer>;

    /// Queues a write, and is done with `bytes` when it returns. The offset and the length are multiples of 4.
    fn write(&mut self, buffer: &Self::Buffer, offset: usize, bytes: &[u8]) -> Result<()>;

    /// Waits for the queue, and copies part of a buffer out. The offset and the length are multiples of 4.
    fn read(&mut self, buffer: &Self::Buffer, offset: usize, bytes: &mut [u8]) -> Result<()>;

    /// Waits for the queue.
    fn wait(&mut self) -> Result<()>;

    /// Compiles a kernel. It is asked for each only once, and keeps it until the device closes.
    fn build(&mut self, kernel: Kernel) -> Result<Self::Built>;

    /// Compiles a kernel without what [`Device::plainer_option`] gives up, but for this device's limits and tiles. It
    /// takes the place of [`Device::build`] for a type whose own kernels fail their check.
    fn build_plain(&mut self, kernel: Kernel) -> Result<Self::Built> {
        self.build(kernel)
    }

    /// Prepares launches, at least one. Each must see what the earlier ones wrote.
    fn record(&mut self, launches: &[Launch<'_, Self>]) -> Result<Self::Recording>;

    /// Queues a recording's launches.
    fn replay(&mut self, recording: &mut Self::Recording) -> Result<()>;
}

/// What a buffer is for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Purpose {
    /// Whole tiles of weights in this format, written once.
    Tiles(Format),
    /// A weight of plain words, written once.
    Constant,
    /// A KV pool or a recurrent state.
    State,
    /// Values within a run, its inputs and outputs among them.
    Working,
}

/// What a device can take, and the sizes that suit it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Limits {
    /// The largest buffer that a kernel can bind. Plans keep below 4 GiB in any case.
    pub buffer_bytes: usize,
    /// How many workgroups keep the device busy. Attention is split along the context to make as many.
    pub workgroups: usize,
    /// The most rows of activations for which [`Kernel::Gemv`] beats [`Kernel::Gemm`].
    pub gemv_rows: usize,
    /// The `queries` of [`Kernel::Attend`] for prompts, with heads of up to 128 values. Wider heads get fewer.
    pub prompt_queries: usize,
    /// The size of the blocks of memory that smaller buffers share. A larger buffer takes whole pages of 2 MiB.
    pub block_bytes: usize,
    /// Whether the device has the [fused](crate::kernel::Fused) kernels, with which a token needs fewer launches.
    pub fuses: bool,
}

/// What the drivers of graphics cards map their memory in.
const PAGE_BYTES: usize = 2 << 20;

impl Limits {
    /// The memory that a buffer takes, among many of its size.
    pub(crate) fn taken_by(&self, bytes: usize) -> usize {
        match self.block_bytes / bytes.next_multiple_of(512).max(1) {
            0 => bytes.next_multiple_of(PAGE_BYTES),
            sharers => self.block_bytes / sharers,
        }
    }
}

impl Default for Limits {
    /// A desktop GPU's.
    fn default() -> Self {
        Self {
            buffer_bytes: i32::MAX as usize,
            workgroups: 256,
            gemv_rows: 8,
            prompt_queries: 32,
            block_bytes: PAGE_BYTES,
            fuses: false,
        }
    }
}

/// One call of a kernel.
#[non_exhaustive]
pub struct Launch<'a, D: Device> {
    /// Which one.
    pub kernel: Kernel,
    /// What [`Device::build`] made of it.
    pub built: &'a D::Built,
    /// A whole buffer for each of [`Signature::bindings`](crate::kernel::Signature::bindings). One that the kernel
    /// writes is never among those that it only reads.
    pub buffers: Vec<&'a D::Buffer>,
    /// Its parameters, laid out as C does.
    pub parameters: &'a [u32],
    /// The work in three dimensions, none of them zero. Each kernel says what they count.
    pub extent: [u32; 3],
}

impl<D: Device> Launch<'_, D> {
    /// The workgroups in each dimension, if one covers this much of the extent.
    pub fn grid(&self, covered: [u32; 3]) -> [u32; 3] {
        std::array::from_fn(|axis| self.extent[axis].div_ceil(covered[axis]))
    }
}

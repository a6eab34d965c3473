//! Weights and states on a device, each in as many buffers as it needs.

use std::num::NonZero;
use std::ops::Range;

use tensor_ir::{Bytes, DType, Error, Result, TensorSpec, Type, Usage};

use crate::format::{Format, Planes, pack};
use crate::{Device, Purpose};

/// What every buffer has after its content, so that a kernel may read whole vectors.
pub(crate) const SPARE_BYTES: usize = 16;
/// How much is packed before it is handed to the device.
const BATCH_BYTES: usize = 16 << 20;
/// Less than this isn't worth a thread.
const THREAD_BYTES: usize = 1 << 18;

/// How a tensor is held.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Layout {
    pub(crate) ty: Type,
    /// Nothing for rows of plain words.
    pub(crate) planes: Option<Planes>,
    /// The rows of each matrix, which is padded to whole tiles.
    pub(crate) expert_rows: usize,
    /// The rows in each buffer but the last.
    pub(crate) part_rows: usize,
}

/// The sizes past which tensors are split.
#[derive(Clone, Copy)]
pub(crate) struct Splitting {
    /// The limit.
    pub(crate) must: usize,
    /// A wish, for matrices and states.
    pub(crate) should: usize,
}

impl Layout {
    pub(crate) fn new(spec: &TensorSpec, splitting: Splitting, tile_rows: impl Fn(Format) -> usize) -> Result<Self> {
        let (ty, usage) = (spec.ty(), spec.usage());
        let is_words = usage == Usage::Plain && matches!(ty.dtype, DType::F32 | DType::I32);
        let planes = if is_words || usage == Usage::State {
            None
        } else {
            let format = Format::of(ty.dtype).ok_or_else(|| Error::unsupported(format!("{ty} has no GPU format")))?;
            Some(Planes::new(format, ty.cols, tile_rows(format)))
        };
        let experts = if let Usage::Matrices(count) = usage { count } else { 1 };
        let mut layout = Self { ty, planes, expert_rows: ty.rows.bound() / experts, part_rows: 0 };

        let unit = if experts > 1 { layout.expert_rows } else { planes.map_or(1, |planes| planes.tile_rows) };
        let codebook_bytes = layout.bytes(0);
        let unit_bytes = layout.bytes(unit) - codebook_bytes;
        if codebook_bytes + unit_bytes > splitting.must {
            let message = format!("{ty} can't be split into the device's buffers of {} bytes", splitting.must);
            return Err(Error::unsupported(message));
        }
        let most = if is_words { splitting.must } else { splitting.should.min(splitting.must) };
        let units = (most.saturating_sub(codebook_bytes) / unit_bytes).max(1);
        layout.part_rows = (unit * units).min(ty.rows.bound());
        Ok(layout)
    }

    /// The rows in each buffer.
    pub(crate) fn parts(&self) -> impl ExactSizeIterator<Item = Range<usize>> + use<> {
        let (rows, part_rows) = (self.ty.rows.bound(), self.part_rows);
        (0..rows).step_by(part_rows).map(move |first| first..rows.min(first + part_rows))
    }

    /// The size of a part with so many rows.
    pub(crate) fn bytes(&self, rows: usize) -> usize {
        let Some(planes) = self.planes else { return rows * self.ty.row_bytes() };
        let tiles = |rows: usize| rows.div_ceil(planes.tile_rows);
        let tiles = rows / self.expert_rows * tiles(self.expert_rows) + tiles(rows % self.expert_rows);
        planes.first_tile() + tiles * planes.tile_bytes
    }
}

/// A weight or a state on a GPU.
pub struct Tensor<D: Device> {
    pub(crate) layout: Layout,
    pub(crate) parts: Vec<D::Buffer>,
    /// The content of a weight of ids, which runs check.
    pub(crate) ids: Vec<u32>,
}

impl<D: Device> Tensor<D> {
    pub(crate) fn allocate(device: &mut D, layout: Layout, purpose: Purpose) -> Result<Self> {
        let buffer = |rows: Range<usize>| allocate(device, layout.bytes(rows.len()), purpose);
        Ok(Self { layout, parts: layout.parts().map(buffer).collect::<Result<_>>()?, ids: Vec::new() })
    }

    pub(crate) fn upload(device: &mut D, layout: Layout, bytes: &Bytes) -> Result<Self> {
        let purpose = layout.planes.map_or(Purpose::Constant, |planes| Purpose::Tiles(planes.format));
        let mut tensor = Self::allocate(device, layout, purpose)?;
        if layout.ty.dtype == DType::I32 {
            tensor.ids = bytes.as_chunks().0.iter().copied().map(u32::from_le_bytes).collect();
        }
        let row_bytes = layout.ty.row_bytes();
        for (rows, buffer) in layout.parts().zip(&tensor.parts) {
            let part = &bytes[rows.start * row_bytes..rows.end * row_bytes];
            match layout.planes {
                Some(planes) => write_tiles(device, &layout, &planes, part, buffer)?,
                None => (0..)
                    .step_by(BATCH_BYTES)
                    .zip(part.chunks(BATCH_BYTES))
                    .try_for_each(|(offset, batch)| device.write(buffer, offset, batch))?,
            }
        }
        Ok(tensor)
    }

    /// The buffer and the offset of a state's row.
    pub(crate) fn row(&self, row: usize) -> Result<(&D::Buffer, usize)> {
        let Layout { ty, part_rows, .. } = self.layout;
        if !ty.row_bytes().is_multiple_of(4) {
            return Err(Error::unsupported(format!("the rows of {ty} are no whole number of words")));
        }
        Ok((&self.parts[row / part_rows], row % part_rows * ty.row_bytes()))
    }
}

pub(crate) fn allocate<D: Device>(device: &mut D, bytes: usize, purpose: Purpose) -> Result<D::Buffer> {
    device.allocate(bytes.next_multiple_of(16) + SPARE_BYTES, purpose)
}

fn write_tiles<D: Device>(
    device: &mut D,
    layout: &Layout,
    planes: &Planes,
    part: &[u8],
    buffer: &D::Buffer,
) -> Result<()> {
    let row_bytes = layout.ty.row_bytes();
    let matrices = part.chunks(layout.expert_rows * row_bytes);
    let sources: Vec<&[u8]> = matrices.flat_map(|matrix| matrix.chunks(planes.tile_rows * row_bytes)).collect();
    if let Some(grid) = planes.format.grid {
        device.write(buffer, 0, &grid.codebook())?;
    }
    let rearrange = device.rearrangement(planes.format);
    let mut tiles = Vec::new();
    let mut offset = planes.first_tile();
    for batch in sources.chunks(BATCH_BYTES.div_ceil(planes.tile_bytes)) {
        tiles.clear();
        tiles.resize(batch.len() * planes.tile_bytes, 0);
        in_parallel(batch, &mut tiles, &|rows, tile| {
            pack(layout.ty.dtype, planes, row_bytes, rows, tile);
            rearrange.inspect(|rearrange| rearrange(planes, tile));
        });
        device.write(buffer, offset, &tiles)?;
        offset += tiles.len();
    }
    Ok(())
}

/// Calls `fill` with each source and its equal share of `tiles`.
fn in_parallel(sources: &[&[u8]], tiles: &mut [u8], fill: &(dyn Fn(&[u8], &mut [u8]) + Sync)) {
    let (tile_bytes, wanted) = (tiles.len() / sources.len(), tiles.len() / THREAD_BYTES);
    let jobs = std::sync::Mutex::new(sources.iter().zip(tiles.chunks_mut(tile_bytes)));
    let work = || {
        while let Some((rows, tile)) = jobs.lock().ok().and_then(|mut jobs| jobs.next()) {
            fill(rows, tile);
        }
    };
    let threads = if wanted > 1 { std::thread::available_parallelism().map_or(1, NonZero::get).min(wanted) } else { 1 };
    std::thread::scope(|scope| {
        // A thread that can't be started leaves its share to the others.
        (1..threads).for_each(|_| drop(std::thread::Builder::new().spawn_scoped(scope, work)));
        work();
    });
}

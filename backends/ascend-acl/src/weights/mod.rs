//! Weights and states on the device.

mod layout;
mod pack;

use std::sync::Arc;

use tensor_ir::{DType, Result, TensorSpec, Type};

pub(crate) use self::layout::Layout;
use crate::acl::{Buffer, Context};
use crate::chip::Target;
use crate::view::Place;

/// The most bytes of F32 weights that the host keeps too, in case they are rope's frequencies.
const MOST_HOST_BYTES: usize = 1 << 13;

pub(crate) struct Tensor {
    pub(crate) buffer: Buffer,
    pub(crate) layout: Layout,
    pub(crate) row_bytes: usize,
    /// A power of two by which activations are divided, so that products with large weights stay within F16.
    pub(crate) headroom: f32,
    /// Its words, if it [is on the host](is_on_host) too.
    pub(crate) words: Vec<u32>,
}

/// Whether the host may need a weight of this type to make a run's tables.
pub(crate) fn is_on_host(ty: Type) -> bool {
    ty.dtype == DType::I32 || (ty.dtype == DType::F32 && ty.bytes() <= MOST_HOST_BYTES)
}

impl Tensor {
    pub(crate) fn zeros(context: &Arc<Context>, target: Target, spec: &TensorSpec) -> Result<Self> {
        let (buffer, layout) = (Buffer::new(context, spec.ty().bytes())?, Layout::new(target, spec));
        buffer.clear()?;
        Ok(Self { buffer, layout, row_bytes: spec.ty().row_bytes(), headroom: 1.0, words: Vec::new() })
    }

    pub(crate) fn upload(context: &Arc<Context>, target: Target, spec: &TensorSpec, bytes: &[u8]) -> Result<Self> {
        let (ty, layout) = (spec.ty(), Layout::new(target, spec));
        let mut buffer = Buffer::new(context, layout.bytes())?;
        let mut largest = 0.0_f32;
        for (first, rows) in layout.pieces() {
            let packed = pack::pack(ty, &layout, &bytes[first * ty.row_bytes()..][..rows * ty.row_bytes()])?;
            buffer.write(layout.start_of(first), &packed.elements)?;
            if !packed.scales.is_empty() {
                buffer.write(layout.start_of_scales(first), &packed.scales)?;
            }
            if layout.is_tiled {
                buffer.tile(layout.piece(Place::Tensor(0), (first, rows)))?;
            }
            largest = largest.max(packed.largest);
        }
        let headroom = ((largest / 2.0).ceil() as u32).next_power_of_two() as f32;
        let words = if is_on_host(ty) { bytemuck::pod_collect_to_vec(bytes) } else { Vec::new() };
        Ok(Self { buffer, layout, row_bytes: ty.row_bytes(), headroom, words })
    }
}

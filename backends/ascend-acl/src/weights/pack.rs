//! Rewriting GGUF's blocks as a [`Layout`]'s elements and scales.

use std::borrow::Cow;
use std::thread;

use half::f16;
use half::slice::HalfFloatSliceExt;
use tensor_ir::{DType, Error, Result, Type};

use super::Layout;
use super::layout::codes_of;
use crate::view::Element;

/// The values that are worth a thread.
const VALUES_FOR_A_THREAD: usize = 1 << 20;

pub(super) struct Packed<'a> {
    pub(super) elements: Cow<'a, [u8]>,
    pub(super) scales: Vec<u8>,
    /// The size of the largest element, if they are F16.
    pub(super) largest: f32,
}

/// Packs whole rows.
pub(super) fn pack<'a>(ty: Type, layout: &Layout, bytes: &'a [u8]) -> Result<Packed<'a>> {
    let (dtype, element) = (ty.dtype, layout.element);
    if matches!(element, Element::F32 | Element::I32) {
        return Ok(Packed { elements: bytes.into(), scales: Vec::new(), largest: 0.0 });
    }
    let scale_at = codes_of(dtype).filter(|_| layout.group > 0).map(|(_, place)| place);
    let blocks = || bytes.chunks(dtype.block_bytes());
    let scales = scale_at.into_iter().flat_map(|at| blocks().flat_map(move |block| [block[at], block[at + 1]]));

    let (rows, packed_row) = (bytes.len() / ty.row_bytes(), element.bytes(ty.cols));
    let threads = thread::available_parallelism().map_or(1, usize::from);
    let share = rows.div_ceil(threads).max(VALUES_FOR_A_THREAD.div_ceil(ty.cols));
    let mut elements = vec![0; rows * packed_row];
    let largest = thread::scope(|scope| {
        let parts = bytes.chunks(share * ty.row_bytes()).zip(elements.chunks_mut(share * packed_row));
        let workers = Vec::from_iter(parts.map(|(from, to)| {
            scope.spawn(move || match scale_at {
                Some(at) => to_codes(ty, at, element, from, to).map(|()| 0.0),
                None => to_halves(ty, from, to),
            })
        }));
        workers.into_iter().try_fold(0.0_f32, |largest, worker| {
            worker.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)).map(|part| largest.max(part))
        })
    })?;
    if largest > f16::MAX.to_f32() {
        return Err(Error::unsupported(format!("a weight of {ty} is {largest}, past F16's range; use another device")));
    }
    Ok(Packed { elements: elements.into(), scales: scales.collect(), largest })
}

/// With a scale of one, a block decodes to its integers.
fn to_codes(ty: Type, scale_at: usize, element: Element, from: &[u8], to: &mut [u8]) -> Result<()> {
    let (mut unscaled, mut values) = (vec![0; ty.row_bytes()], vec![0.0; ty.cols]);
    for (from, to) in from.chunks(ty.row_bytes()).zip(to.chunks_mut(element.bytes(ty.cols))) {
        unscaled.copy_from_slice(from);
        for block in unscaled.chunks_mut(ty.dtype.block_bytes()) {
            block[scale_at..][..2].copy_from_slice(&f16::ONE.to_le_bytes());
        }
        decode(ty.dtype, &unscaled, &mut values)?;
        let code = |value: f32| (value as i8).cast_unsigned();
        if element == Element::I4 {
            to.iter_mut().zip(values.as_chunks().0).for_each(|(to, &[a, b])| *to = code(a) & 0xF | code(b) << 4);
        } else {
            to.iter_mut().zip(&values).for_each(|(to, &value)| *to = code(value));
        }
    }
    Ok(())
}

/// Gives the largest size.
fn to_halves(ty: Type, from: &[u8], to: &mut [u8]) -> Result<f32> {
    let (mut values, mut halves, mut largest) = (vec![0.0; ty.cols], vec![f16::ZERO; ty.cols], 0.0_f32);
    for (from, to) in from.chunks(ty.row_bytes()).zip(to.chunks_mut(2 * ty.cols)) {
        decode(ty.dtype, from, &mut values)?;
        largest = values.iter().fold(largest, |largest, value| largest.max(value.abs()));
        halves.convert_from_f32_slice(&values);
        to.copy_from_slice(bytemuck::cast_slice(&halves));
    }
    Ok(largest)
}

fn decode(dtype: DType, bytes: &[u8], values: &mut [f32]) -> Result<()> {
    brisq_quant::decode(dtype, bytes, values).map_err(|error| Error::unsupported(error.to_string()))
}

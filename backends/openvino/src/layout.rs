//! Each type of weight in the one compressed form that OpenVINO's matmuls know: `(code − zero)·scale`, with a scale
//! and perhaps a zero for each group. Codes, scales and zeros lie in separate planes.

use brisq_gpu::format::{Format, Groups, Levels, Scale, Subscales};
use half::f16;
use tensor_ir::{DType, Error, Result};

use crate::ir::Element;

#[derive(Clone, Copy, Debug)]
pub(crate) struct Layout {
    dtype: DType,
    /// For a type of floats, they are the values themselves.
    pub(crate) codes: Element,
    pub(crate) scaling: Option<Scaling>,
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Scaling {
    pub(crate) group_len: usize,
    pub(crate) scales: Element,
    pub(crate) zero: Zero,
    levels: Levels,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Zero {
    /// The codes are signed.
    None,
    /// The same for all, as there is no signed type of two bits.
    Shared(u8),
    /// An F32 for each group.
    PerGroup,
}

/// Codes, scales and zeros.
pub(crate) type Planes<T> = [T; 3];

impl Layout {
    /// No code is narrower than `least_bits`. OpenVINO has a type of one bit too, but expands it to F32.
    pub(crate) fn new(dtype: DType, least_bits: usize) -> Result<Self> {
        let format = Format::of(dtype).ok_or_else(|| Error::unsupported(format!("there is no matrix of {dtype}")))?;
        let floats = |codes| Ok(Self { dtype, codes, scaling: None });
        let (codes, zero) = match format.levels {
            Levels::F32 => return floats(Element::F32),
            Levels::F16 => return floats(Element::F16),
            Levels::BF16 => return floats(Element::BF16),
            Levels::Table(_) => (Element::I8, Zero::None),
            Levels::Linear { zero, .. } => {
                let bits = (format.low_bits + format.high_bits).max(least_bits).next_power_of_two();
                match (bits, format.scale == Scale::HalfWithMin) {
                    (2, false) => (Element::U2, Zero::Shared(zero)),
                    (4, false) => (Element::I4, Zero::None),
                    (_, false) => (Element::I8, Zero::None),
                    (2, true) => (Element::U2, Zero::PerGroup),
                    (4, true) => (Element::U4, Zero::PerGroup),
                    (_, true) => (Element::U8, Zero::PerGroup),
                }
            }
        };
        let is_half = matches!(format.scale, Scale::Half | Scale::HalfWithMin) && format.subscales == Subscales::None;
        let scales = if is_half { Element::F16 } else { Element::F32 };
        let scaling = Scaling { group_len: format.group_len(), scales, zero, levels: format.levels };
        Ok(Self { dtype, codes, scaling: Some(scaling) })
    }

    pub(crate) fn plane_bytes(&self, values: usize) -> Planes<usize> {
        let [scales, zeros] = self.scaling.map_or([0, 0], |Scaling { group_len, scales, zero, .. }| {
            [scales.bytes(values / group_len), if zero == Zero::PerGroup { 4 * (values / group_len) } else { 0 }]
        });
        [self.codes.bytes(values), scales, zeros]
    }

    pub(crate) fn bytes(&self, values: usize) -> usize {
        self.plane_bytes(values).iter().sum()
    }

    /// The planes of whole blocks in GGUF's layout.
    pub(crate) fn pack(&self, blocks: &[u8]) -> Planes<Vec<u8>> {
        let Some((scaling, Groups { mut codes, mut scales, mins, .. })) =
            self.scaling.zip(Groups::new(self.dtype, blocks))
        else {
            return [blocks.to_vec(), Vec::new(), Vec::new()];
        };
        let mut zeros = Vec::new();
        for ((codes, scale), min) in codes.chunks_mut(scaling.group_len).zip(&mut scales).zip(mins) {
            // With no scale, a group is its min alone.
            if *scale == 0.0 {
                codes.fill(0);
                *scale = 1.0;
            }
            zeros.extend((min / *scale).to_le_bytes());
        }
        match scaling.levels {
            Levels::Linear { step, zero } => {
                let zero = if scaling.zero == Zero::None { zero } else { 0 };
                codes.iter_mut().for_each(|code| *code = code.wrapping_mul(step).wrapping_sub(zero));
            }
            Levels::Table(table) => codes.iter_mut().for_each(|code| *code = table[usize::from(*code & 15)] as u8),
            _ => {}
        }
        let codes = match self.codes.bits() {
            2 => codes.as_chunks().0.iter().map(|&[a, b, c, d]| a | b << 2 | c << 4 | d << 6).collect(),
            4 => codes.as_chunks().0.iter().map(|&[low, high]| low & 15 | high << 4).collect(),
            _ => codes,
        };
        let scales = match scaling.scales {
            Element::F16 => scales.iter().flat_map(|&scale| f16::from_f32(scale).to_le_bytes()).collect(),
            _ => bytemuck::cast_slice(&scales).to_vec(),
        };
        [codes, scales, zeros]
    }

    /// The values that [`Layout::pack`] was given.
    pub(crate) fn unpack(&self, [codes, scales, zeros]: &Planes<Vec<u8>>, values: &mut [f32]) {
        for (index, value) in values.iter_mut().enumerate() {
            *value = number(self.codes, codes, index);
            if let Some(scaling) = self.scaling {
                let group = index / scaling.group_len;
                let zero = match scaling.zero {
                    Zero::None => 0.0,
                    Zero::Shared(zero) => zero.into(),
                    Zero::PerGroup => number(Element::F32, zeros, group),
                };
                *value = (*value - zero) * number(scaling.scales, scales, group);
            }
        }
    }
}

fn number(element: Element, plane: &[u8], index: usize) -> f32 {
    let (bits, start) = (element.bits(), index * element.bits());
    let bytes = &plane[start / 8..][..bits.div_ceil(8)];
    // At the top of a word, a sign bit is in its place.
    let top = bytes.iter().rfold(0, |word, &byte| word << 8 | u32::from(byte)) >> (start % 8) << (32 - bits);
    match element {
        Element::F32 | Element::BF16 => f32::from_bits(top),
        Element::F16 => f16::from_bits((top >> 16) as u16).to_f32(),
        Element::I4 | Element::I8 | Element::I32 => (top.cast_signed() >> (32 - bits)) as f32,
        Element::U2 | Element::U4 | Element::U8 => (top >> (32 - bits)) as f32,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn random_blocks_of_every_type_keep_their_values_at_every_width() {
        let mut state = 1_u64;
        let mut random = || {
            state = state.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1);
            // Without bit 6, no scale is infinite.
            (state >> 56) as u8 & 0xBF
        };
        for &dtype in DType::ALL.iter().filter(|&&dtype| dtype != DType::I32) {
            for least_bits in [2, 4, 8].repeat(8) {
                let blocks: Vec<u8> = (0..dtype.bytes_for(256).unwrap()).map(|_| random()).collect();
                let expected = brisq_quant::decode_to_vec(dtype, &blocks).unwrap();
                let (layout, mut values) = (Layout::new(dtype, least_bits).unwrap(), [0.0; 256]);
                let planes = layout.pack(&blocks);
                assert_eq!(planes.each_ref().map(Vec::len), layout.plane_bytes(256), "{dtype}");
                layout.unpack(&planes, &mut values);
                let bound = 1e-6 * expected.iter().fold(0.0, |most, value| value.abs().max(most));
                for (got, wanted) in values.iter().zip(&expected).filter(|(_, wanted)| wanted.is_finite()) {
                    assert!((got - wanted).abs() <= bound, "{dtype} at {least_bits} bits: {got} for {wanted}");
                }
            }
        }
    }
}

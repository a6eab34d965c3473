//! The packings that the formats share.

use half::f16;

/// Codes of `BITS` bits in bytes, lowest bits first. `STRIDE` consecutive codes lie in consecutive bytes, and the
/// next `STRIDE` codes in the next bits of the same bytes, so that one shift and mask unpacks a vector of them.
/// A stride of 1 is plain packing.
pub(crate) struct Packed<const BITS: usize, const STRIDE: usize>;

impl<const BITS: usize, const STRIDE: usize> Packed<BITS, STRIDE> {
    const PER_BYTE: usize = 8 / BITS;

    #[inline(always)]
    fn locate(index: usize) -> (usize, usize) {
        let run = index / STRIDE;
        (run / Self::PER_BYTE * STRIDE + index % STRIDE, run % Self::PER_BYTE * BITS)
    }

    #[inline(always)]
    pub(crate) fn get(bytes: &[u8], index: usize) -> u8 {
        let (byte, shift) = Self::locate(index);
        (bytes[byte] >> shift) & ((1 << BITS) - 1)
    }

    /// Fills `bytes` with the code of each value.
    #[inline]
    pub(crate) fn write<T: Copy>(bytes: &mut [u8], values: &[T], code: impl Fn(T) -> u8) {
        bytes.fill(0);
        for (index, &value) in values.iter().enumerate() {
            let (byte, shift) = Self::locate(index);
            bytes[byte] |= code(value) << shift;
        }
    }

    /// Fills `bytes` with the `BITS` bits of each code from bit `lowest` up.
    #[inline]
    pub(crate) fn write_bits(bytes: &mut [u8], codes: &[u8], lowest: u32) {
        Self::write(bytes, codes, |code| (code >> lowest) & ((1 << BITS) - 1));
    }
}

#[inline(always)]
pub(crate) fn u16_at(bytes: &[u8], at: usize) -> u16 {
    u16::from_le_bytes([bytes[at], bytes[at + 1]])
}

#[inline(always)]
pub(crate) fn u32_at(bytes: &[u8], at: usize) -> u32 {
    u32::from(u16_at(bytes, at)) | u32::from(u16_at(bytes, at + 2)) << 16
}

#[inline]
pub(crate) fn f16_at(bytes: &[u8], at: usize) -> f32 {
    f16::from_bits(u16_at(bytes, at)).to_f32()
}

/// Stores an f16 scale at the start of `block`, and returns the bytes after it.
#[inline]
pub(crate) fn write_scale(block: &mut [u8], scale: f32) -> &mut [u8] {
    let (head, codes) = block.split_at_mut(2);
    head.copy_from_slice(&f16::from_f32(scale).to_le_bytes());
    codes
}

/// `1 / scale`, or 0 for a block of zeros.
#[inline]
pub(crate) fn inverse(scale: f32) -> f32 {
    if scale == 0.0 { 0.0 } else { 1.0 / scale }
}

/// The first value of the largest magnitude, with its sign.
#[inline]
pub(crate) fn first_extreme(values: &[f32]) -> f32 {
    values.iter().fold(0.0, |extreme, &value| if value.abs() > extreme.abs() { value } else { extreme })
}

#[inline(always)]
pub(crate) fn fill(values: &mut [f32], value_at: impl Fn(usize) -> f32) {
    for (index, value) in values.iter_mut().enumerate() {
        *value = value_at(index);
    }
}

/// Scales a grid's entry, negating each value whose bit of `signs` is set.
#[inline]
pub(crate) fn fill_signed(values: &mut [f32], scale: f32, entry: &[i8], signs: u8) {
    fill(values, |i| scale * f32::from(entry[i]) * if signs >> i & 1 == 1 { -1.0 } else { 1.0 });
}

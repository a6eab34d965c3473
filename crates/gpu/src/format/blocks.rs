//! Each type's blocks, taken apart into planes. The codecs of `brisq_quant` state their layouts.

use brisq_quant::tables::nvfp4_half_scale;
use half::f16;
use tensor_ir::DType;

use super::pack::Row;

/// Appends a row of whole blocks.
pub(super) fn unpack(dtype: DType, bytes: &[u8], row: &mut Row) {
    match dtype {
        DType::F32 | DType::F16 | DType::BF16 => row.low.extend_from_slice(bytes),
        DType::Q1_0 => each(bytes, row, |block: &[u8; 18], row| plain::<1, 1>(block, row)),
        DType::Q2_0 => each(bytes, row, |block: &[u8; 18], row| plain::<2, 1>(block, row)),
        DType::PQ2_0 => each(bytes, row, |block: &[u8; 34], row| plain::<2, 1>(block, row)),
        DType::Q4_0 | DType::IQ4_NL => each(bytes, row, |block: &[u8; 18], row| plain::<4, 16>(block, row)),
        DType::Q8_0 => each(bytes, row, |block: &[u8; 34], row| plain::<8, 4>(block, row)),
        DType::Q4_1 => each(bytes, row, nibbles::<20, 4>),
        DType::Q5_0 => each(bytes, row, nibbles::<22, 2>),
        DType::Q5_1 => each(bytes, row, nibbles::<24, 4>),
        DType::MXFP4 => each(bytes, row, nibbles::<17, 1>),
        DType::NVFP4 => each(bytes, row, nvfp4),
        DType::Q2_K => each(bytes, row, q2_k),
        DType::Q3_K => each(bytes, row, q3_k),
        DType::Q4_K => each(bytes, row, with_mins::<144>),
        DType::Q5_K => each(bytes, row, with_mins::<176>),
        DType::Q6_K => each(bytes, row, q6_k),
        DType::IQ4_XS => each(bytes, row, iq4_xs),
        DType::PTQ1_0 => each(bytes, row, ptq1_0),
        DType::TQ1_0 => each(bytes, row, tq1_0),
        DType::TQ2_0 => each(bytes, row, tq2_0),
        _ => unreachable!("{dtype} has a grid, or no format"),
    }
}

#[inline(always)]
fn each<const BYTES: usize>(bytes: &[u8], row: &mut Row, unpack: impl Fn(&[u8; BYTES], &mut Row)) {
    bytes.as_chunks().0.iter().for_each(|block| unpack(block, row));
}

#[inline(always)]
pub(super) fn word(bytes: &[u8], at: usize) -> u32 {
    u32::from_le_bytes([bytes[at], bytes[at + 1], bytes[at + 2], bytes[at + 3]])
}

/// Field `index` of `BITS` bits, in plain packing.
#[inline(always)]
pub(super) fn field<const BITS: usize>(bytes: &[u8], index: usize) -> u8 {
    (bytes[index * BITS / 8] >> (index * BITS % 8)) & ((1 << BITS) - 1)
}

/// Four codes as bytes, from a packing in which `STRIDE` consecutive codes lie in consecutive bytes.
#[inline(always)]
fn quad<const BITS: usize, const STRIDE: usize>(bytes: &[u8], index: usize) -> u32 {
    let mask = ((1 << BITS) - 1) * 0x0101_0101;
    if STRIDE == 1 {
        let bits = u32::from(bytes[index * BITS / 2] >> (4 * index * BITS % 8)) & ((1 << (4 * BITS)) - 1);
        return (bits | bits << (8 - BITS) | bits << (16 - 2 * BITS) | bits << (24 - 3 * BITS)) & mask;
    }
    let run = 4 * index / STRIDE;
    (word(bytes, run * BITS / 8 * STRIDE + 4 * index % STRIDE) >> (run * BITS % 8)) & mask
}

/// An F16 scale, and then codes.
#[inline(always)]
fn plain<const BITS: usize, const STRIDE: usize>(block: &[u8], row: &mut Row) {
    let (scale, codes) = block.split_at(2);
    row.scales.extend_from_slice(scale);
    row.low::<BITS>(codes.len() * 8 / BITS, |index| quad::<BITS, STRIDE>(codes, index));
}

/// `SCALE` bytes of scale and perhaps min, perhaps a fifth bit of each code, and then 32 nibbles.
fn nibbles<const BYTES: usize, const SCALE: usize>(block: &[u8; BYTES], row: &mut Row) {
    row.scales.extend_from_slice(&block[..SCALE]);
    if SCALE == 4 {
        // These formats add their min, where the others take it off.
        let last = row.scales.len() - 1;
        row.scales[last] ^= 0x80;
    }
    if BYTES > SCALE + 16 {
        row.high::<1>(32, |index| quad::<1, 1>(&block[SCALE..], index));
    }
    row.low::<4>(32, |index| quad::<4, 16>(&block[BYTES - 16..], index));
}

fn nvfp4(block: &[u8; 36], row: &mut Row) {
    row.scales.extend(block[..4].iter().flat_map(|&scale| f16::from_f32(nvfp4_half_scale(scale)).to_le_bytes()));
    row.low::<4>(64, |index| quad::<4, 8>(&block[4..], index));
}

fn q2_k(block: &[u8; 84], row: &mut Row) {
    row.subscales.extend_from_slice(&block[..16]);
    row.low::<2>(256, |index| quad::<2, 32>(&block[16..], index));
    row.scales.extend_from_slice(&block[80..]);
}

fn q3_k(block: &[u8; 110], row: &mut Row) {
    row.high::<1>(256, |index| quad::<1, 32>(block, index));
    row.low::<2>(256, |index| quad::<2, 32>(&block[32..], index));
    for index in 0..4 {
        let scales = quad::<2, 4>(&block[104..], index) << 4 | quad::<4, 8>(&block[96..], index);
        row.subscales.extend_from_slice(&scales.to_le_bytes().map(|scale| scale.wrapping_sub(32)));
    }
    row.scales.extend_from_slice(&block[108..]);
}

/// Q4_K and Q5_K.
fn with_mins<const BYTES: usize>(block: &[u8; BYTES], row: &mut Row) {
    row.scales.extend_from_slice(&block[..4]);
    for group in 0..8 {
        let (pair, lows) = ([block[4 + group % 4], block[8 + group % 4]], block[12 + group % 4]);
        let later = [(pair[0] >> 6) << 4 | lows & 15, (pair[1] >> 6) << 4 | lows >> 4];
        row.subscales.extend_from_slice(&if group < 4 { [pair[0] & 63, pair[1] & 63] } else { later });
    }
    if BYTES > 144 {
        row.high::<1>(256, |index| quad::<1, 32>(&block[16..], index));
    }
    row.low::<4>(256, |index| quad::<4, 32>(&block[BYTES - 128..], index));
}

fn q6_k(block: &[u8; 210], row: &mut Row) {
    row.low::<4>(256, |index| quad::<4, 64>(block, index));
    row.high::<2>(256, |index| quad::<2, 32>(&block[128..], index));
    row.subscales.extend_from_slice(&block[192..208]);
    row.scales.extend_from_slice(&block[208..]);
}

fn iq4_xs(block: &[u8; 136], row: &mut Row) {
    row.scales.extend_from_slice(&block[..2]);
    let scale = |group| (field::<2>(&block[2..], group) << 4 | field::<4>(&block[4..], group)).wrapping_sub(32);
    row.subscales.extend((0..8).map(scale));
    row.low::<4>(256, |index| quad::<4, 16>(&block[8..], index));
}

/// Four base-3 digits as bytes: the one at `place` in each of these bytes.
#[inline(always)]
fn digits(fractions: u32, place: usize) -> u32 {
    let digit = |byte: u8| ((u16::from(byte.wrapping_mul([1, 3, 9, 27, 81][place])) * 3) >> 8) as u8;
    u32::from_le_bytes(fractions.to_le_bytes().map(digit))
}

fn ptq1_0(block: &[u8; 28], row: &mut Row) {
    // The last run has only two bytes, so a quad takes two digits of each.
    let last_run = u32::from_le_bytes([block[24], block[25], block[24].wrapping_mul(3), block[25].wrapping_mul(3)]);
    row.low::<2>(128, |index| match index {
        0..20 => digits(word(block, index % 4 * 4), index / 4),
        20..30 => digits(word(block, 16 + index % 2 * 4), (index - 20) / 2),
        _ => digits(last_run, 2 * (index - 30)),
    });
    row.scales.extend_from_slice(&block[26..]);
}

fn tq1_0(block: &[u8; 54], row: &mut Row) {
    row.low::<2>(256, |index| match index {
        0..40 => digits(word(block, index % 8 * 4), index / 8),
        40..60 => digits(word(block, 32 + index % 4 * 4), (index - 40) / 4),
        _ => digits(word(block, 48), index - 60),
    });
    row.scales.extend([&block[52..]; 2].into_iter().flatten());
}

fn tq2_0(block: &[u8; 66], row: &mut Row) {
    row.low::<2>(256, |index| quad::<2, 32>(block, index));
    row.scales.extend([&block[64..]; 2].into_iter().flatten());
}

//! The packing of base-3 digits that TQ1_0 and PTQ1_0 share.
//!
//! A byte is a fraction of 256 whose leading base-3 digits count. The bytes come in runs. A run gives the first digit
//! of all its bytes, then the second, and so on.

const DIGITS_IN_A_BYTE: usize = 5;

/// Fills `digits` from a run of `LEN` bytes.
#[inline(always)]
pub(super) fn unpack<const LEN: usize>(run: &[u8], digits: &mut [u8]) {
    let mut fractions: [u8; LEN] = std::array::from_fn(|index| run[index]);
    for digits in digits.as_chunks_mut::<LEN>().0 {
        for (digit, fraction) in digits.iter_mut().zip(&mut fractions) {
            let tripled = u16::from(*fraction) * 3;
            *digit = (tripled >> 8) as u8;
            *fraction = tripled as u8;
        }
    }
}

/// Fills a run of `LEN` bytes with four or five digits each.
#[inline(always)]
pub(super) fn pack<const LEN: usize>(digits: &[u8], run: &mut [u8]) {
    let places = digits.as_chunks::<LEN>().0;
    let mut numbers = [0_u16; LEN];
    for place in 0..DIGITS_IN_A_BYTE {
        for (number, &digit) in numbers.iter_mut().zip(places.get(place).unwrap_or(&[0; LEN])) {
            *number = 3 * *number + u16::from(digit);
        }
    }
    for (byte, number) in run.iter_mut().zip(numbers) {
        // Readers round down, so the fraction is rounded up.
        *byte = (number * 256).div_ceil(243) as u8;
    }
}

/// The values of a block's digits.
#[inline(always)]
pub(super) fn scale(digits: &[u8], d: f32, values: &mut [f32]) {
    for (value, &digit) in values.iter_mut().zip(digits) {
        *value = (f32::from(digit) - 1.0) * d;
    }
}

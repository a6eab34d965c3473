//! Plain Rust for any processor and byte order. The compiler vectorises what it can.

use super::{LANES, Simd};

#[derive(Clone, Copy)]
pub(crate) struct Portable;

macro_rules! lanes {
    (|$i:ident| $value:expr) => {{
        // A bare loop, because iterators at every call site take the compiler long to remove.
        let mut result = [Default::default(); LANES];
        let mut $i = 0;
        while $i < LANES {
            result[$i] = $value;
            $i += 1;
        }
        result
    }};
}

macro_rules! binary {
    ($($name:ident: $ty:ident = |$a:ident, $b:ident| $value:expr;)*) => {$(
        #[inline]
        fn $name(self, a: Self::$ty, b: Self::$ty) -> Self::$ty {
            lanes!(|i| {
                let $a = a[i];
                let $b = b[i];
                $value
            })
        }
    )*};
}

/// The top bit of each byte, and of each half.
const BYTE_TOPS: u32 = 0x8080_8080;
const HALF_TOPS: u32 = 0x8000_8000;

#[inline]
fn fold(mut a: [f32; LANES], join: impl Fn(f32, f32) -> f32) -> f32 {
    for half in [8, 4, 2, 1] {
        for i in 0..half {
            a[i] = join(a[i], a[i + half]);
        }
    }
    a[0]
}

/// Without branches, so that it vectorises: scaling by a power of two rebiases the exponent, subnormals included.
#[inline]
fn f16_to_f32(bits: u32) -> f32 {
    let magnitude = (bits & 0x7fff) << 13;
    let finite = (f32::from_bits(magnitude) * f32::from_bits((127 + 112) << 23)).to_bits();
    let special = if magnitude >= 0x7c00 << 13 { 0xff << 23 } else { 0 };
    f32::from_bits(finite | special | (bits & 0x8000) << 16)
}

impl Simd for Portable {
    type F = [f32; LANES];
    type I = [u32; LANES];

    const IS_NATIVE: bool = false;
    const TILE_PANELS: usize = 1;
    const TILE_TOKENS: usize = 2;
    const TILE_QUERIES: usize = 2;
    const PREFERS_LOOKUP: bool = false;
    const PREFERS_TABLES: bool = true;

    #[inline(never)]
    fn enable<R>(self, kernel: impl FnOnce() -> R) -> R {
        kernel()
    }

    binary! {
        add: F = |a, b| a + b;
        sub: F = |a, b| a - b;
        mul: F = |a, b| a * b;
        div: F = |a, b| a / b;
        max: F = |a, b| if a > b { a } else { b };
        min: F = |a, b| if a < b { a } else { b };
        and: I = |a, b| a & b;
        or: I = |a, b| a | b;
        xor: I = |a, b| a ^ b;
        add_8: I = |a, b| ((a & !BYTE_TOPS) + (b & !BYTE_TOPS)) ^ ((a ^ b) & BYTE_TOPS);
        add_16: I = |a, b| ((a & !HALF_TOPS) + (b & !HALF_TOPS)) ^ ((a ^ b) & HALF_TOPS);
        sub_16: I = |a, b| ((a | HALF_TOPS) - (b & !HALF_TOPS)) ^ ((a ^ !b) & HALF_TOPS);
        add_32: I = |a, b| a.wrapping_add(b);
        average_8: I = |a, b| (a | b) - ((a ^ b) >> 1 & !BYTE_TOPS);
    }

    #[inline]
    fn splat(self, value: f32) -> Self::F {
        [value; LANES]
    }

    #[inline]
    fn load(self, values: &[f32; LANES]) -> Self::F {
        *values
    }

    #[inline]
    fn load_f16(self, bytes: &[u8; 2 * LANES]) -> Self::F {
        let bits = self.load_u16(bytes);
        lanes!(|i| f16_to_f32(bits[i]))
    }

    #[inline]
    fn to_array(self, a: Self::F) -> [f32; LANES] {
        a
    }

    /// Not fused, because a processor without that instruction would make a library call of it.
    #[inline]
    fn mul_add(self, a: Self::F, b: Self::F, c: Self::F) -> Self::F {
        lanes!(|i| a[i] * b[i] + c[i])
    }

    #[inline]
    fn sum(self, a: Self::F) -> f32 {
        fold(a, |a, b| a + b)
    }

    #[inline]
    fn greatest(self, a: Self::F) -> f32 {
        fold(a, f32::max)
    }

    /// Adding 1.5·2²³ leaves the rounded value in the mantissa. Kernels round nothing beyond 2²².
    #[inline]
    fn round(self, a: Self::F) -> Self::I {
        const SHIFT: f32 = (3 << 22) as f32;
        lanes!(|i| (a[i] + SHIFT).to_bits().wrapping_sub(SHIFT.to_bits()))
    }

    #[inline]
    fn to_float(self, a: Self::I) -> Self::F {
        lanes!(|i| a[i] as i32 as f32)
    }

    #[inline]
    fn to_bits(self, a: Self::F) -> Self::I {
        bytemuck::cast(a)
    }

    #[inline]
    fn with_bits(self, a: Self::I) -> Self::F {
        bytemuck::cast(a)
    }

    #[inline]
    fn splat_32(self, word: u32) -> Self::I {
        [word; LANES]
    }

    #[inline]
    fn load_bytes(self, bytes: &[u8; 4 * LANES]) -> Self::I {
        lanes!(|i| u32::from_le_bytes(bytes.as_chunks().0[i]))
    }

    #[inline]
    fn load_i8(self, bytes: &[u8; LANES]) -> Self::I {
        lanes!(|i| bytes[i] as i8 as u32)
    }

    #[inline]
    fn load_u16(self, bytes: &[u8; 2 * LANES]) -> Self::I {
        lanes!(|i| u32::from(u16::from_le_bytes(bytes.as_chunks().0[i])))
    }

    #[inline]
    fn to_bytes(self, a: Self::I) -> [u8; 4 * LANES] {
        bytemuck::cast::<[u32; LANES], _>(lanes!(|i| a[i].to_le()))
    }

    #[inline]
    fn to_i8(self, a: Self::I) -> [u8; LANES] {
        lanes!(|i| a[i] as u8)
    }

    #[inline]
    fn shl(self, a: Self::I, bits: usize) -> Self::I {
        lanes!(|i| a[i] << bits)
    }

    #[inline]
    fn shr(self, a: Self::I, bits: usize) -> Self::I {
        lanes!(|i| a[i] >> bits)
    }

    #[inline]
    fn sar(self, a: Self::I, bits: usize) -> Self::I {
        lanes!(|i| (a[i] as i32 >> bits) as u32)
    }

    #[inline]
    fn lookup(self, table: &[u8; 16], indices: Self::I) -> Self::I {
        let mut bytes: [u8; 4 * LANES] = bytemuck::cast(indices);
        for byte in &mut bytes {
            *byte = table[usize::from(*byte & 15)];
        }
        bytemuck::cast(bytes)
    }

    #[inline]
    fn digit_8(self, fractions: Self::I, bases: &[u8]) -> Self::I {
        const LOW_BYTES: u32 = 0x00ff_00ff;
        let mut even = fractions;
        let mut odd = self.shr(fractions, 8);
        for &base in bases {
            even = lanes!(|i| (even[i] & LOW_BYTES) * u32::from(base));
            odd = lanes!(|i| (odd[i] & LOW_BYTES) * u32::from(base));
        }
        lanes!(|i| even[i] >> 8 & LOW_BYTES | odd[i] & !LOW_BYTES)
    }

    #[inline]
    fn scale_i8(self, bytes: &[u8; 2 * LANES], factors: Self::I) -> Self::I {
        let product = |byte: u8, factor: u32| (byte as i8 as u32).wrapping_mul(factor) & 0xffff;
        lanes!(|i| product(bytes[2 * i], factors[i]) | product(bytes[2 * i + 1], factors[i] >> 16) << 16)
    }

    #[inline]
    fn dot_16(self, sums: Self::I, pairs: Self::I, factors: &[u8; 4]) -> Self::I {
        let factors = u32::from_le_bytes(*factors);
        let product = |a: u32, b: u32| (i32::from(a as i16) * i32::from(b as i16)) as u32;
        lanes!(|i| sums[i]
            .wrapping_add(product(pairs[i], factors))
            .wrapping_add(product(pairs[i] >> 16, factors >> 16)))
    }

    #[inline]
    fn dot(self, mut sums: Self::I, codes: Self::I, activations: &[u8; 4]) -> Self::I {
        for (byte, &activation) in activations.iter().enumerate() {
            let codes = self.sar(self.shl(codes, 24 - 8 * byte), 24);
            sums = lanes!(|i| sums[i].wrapping_add(codes[i].wrapping_mul(activation as i8 as u32)));
        }
        sums
    }
}

//! AVX-512 with VNNI. A vector is one register.

use std::arch::x86_64::*;

use bytemuck::cast;

use super::{LANES, Simd, intrinsics};

/// VBMI is a field rather than a parameter, since only one kernel has a use for it.
#[derive(Clone, Copy)]
pub(crate) struct Avx512 {
    has_vbmi: bool,
}

impl Avx512 {
    pub(crate) fn detect() -> Option<Self> {
        let present = is_x86_feature_detected!("avx512f")
            && is_x86_feature_detected!("avx512bw")
            && is_x86_feature_detected!("avx512dq")
            && is_x86_feature_detected!("avx512vl")
            && is_x86_feature_detected!("avx512vnni");
        present.then_some(Self { has_vbmi: false })
    }

    pub(crate) fn detect_vbmi() -> Option<Self> {
        Self::detect().and(is_x86_feature_detected!("avx512vbmi").then_some(Self { has_vbmi: true }))
    }
}

/// Proves that the processor also has the permutes of bytes.
#[derive(Clone, Copy)]
pub(crate) struct Vbmi(Avx512);

impl Vbmi {
    #[inline(always)]
    pub(crate) fn simd(self) -> Avx512 {
        self.0
    }

    /// As [`Simd::enable`].
    #[inline(always)]
    pub(crate) fn enable<R>(self, kernel: impl FnOnce() -> R) -> R {
        // SAFETY: `detect_vbmi` found these features.
        unsafe { with_vbmi(kernel) }
    }

    intrinsics! {
        /// `table[index]` for each byte. The indices are below 64.
        pub(crate) fn permute(table: __m512i, indices: __m512i) -> __m512i { _mm512_permutexvar_epi8(indices, table) }
        /// The lowest byte of each lane.
        pub(crate) fn low_bytes(a: __m512i) -> [u8; LANES] { cast(_mm512_cvtepi32_epi8(a)) }
        /// Adds each lane's four signed bytes, times four unsigned ones, to its sum.
        pub(crate) fn add_multiples(sums: __m512i, bytes: __m512i, multipliers: &[u8; 4]) -> __m512i {
            _mm512_dpbusd_epi32(sums, _mm512_set1_epi32(i32::from_le_bytes(*multipliers)), bytes)
        }
    }
}

#[target_feature(enable = "avx512f,avx512bw,avx512dq,avx512vl,avx512vnni,avx512vbmi")]
#[inline(never)]
fn with_vbmi<R>(kernel: impl FnOnce() -> R) -> R {
    kernel()
}

#[target_feature(enable = "avx512f,avx512bw,avx512dq,avx512vl,avx512vnni")]
#[inline(never)]
fn with_avx512<R>(kernel: impl FnOnce() -> R) -> R {
    kernel()
}

/// `_mm512_i32gather_epi32`, with the indices in a fixed register. Bochs, which tests these kernels, takes a gather
/// for an illegal instruction if they lie in `zmm16` or above.
///
/// # Safety
/// Every index must lie within the table.
#[target_feature(enable = "avx512f")]
#[inline]
unsafe fn gather_words(table: *const [u8; 4], indices: __m512i) -> __m512i {
    let words;
    // SAFETY: this reads only the table's entries at the indices, for which the caller vouches.
    unsafe {
        std::arch::asm!(
            "vpxord {words}, {words}, {words}",
            "vpgatherdd {words} {{{mask}}}, [{table} + zmm15 * 4]",
            words = out(zmm_reg) words,
            mask = inout(kreg) u16::MAX => _,
            table = in(reg) table,
            in("zmm15") indices,
            options(pure, readonly, nostack, preserves_flags),
        );
    }
    words
}

#[target_feature(enable = "avx512f")]
#[inline]
fn pin(mut a: __m512i) -> __m512i {
    // SAFETY: there is no instruction.
    unsafe { std::arch::asm!("/* {} */", inout(zmm_reg) a, options(nomem, nostack, preserves_flags)) };
    a
}

impl Simd for Avx512 {
    type F = __m512;
    type I = __m512i;

    const TILE_PANELS: usize = 4;
    const TILE_TOKENS: usize = 4;
    const STREAMED_TOKENS: usize = 8;
    const TILE_QUERIES: usize = 8;
    const SIGNED_OFFSET: u8 = 128;
    const PREFERS_LOOKUP: bool = true;

    intrinsics! {
        fn splat(value: f32) -> Self::F { _mm512_set1_ps(value) }
        fn load(values: &[f32; LANES]) -> Self::F { _mm512_loadu_ps(values.as_ptr()) }
        fn load_f16(bytes: &[u8; 2 * LANES]) -> Self::F { _mm512_cvtph_ps(cast(*bytes)) }
        fn to_array(a: Self::F) -> [f32; LANES] { cast(a) }
        fn add(a: Self::F, b: Self::F) -> Self::F { _mm512_add_ps(a, b) }
        fn sub(a: Self::F, b: Self::F) -> Self::F { _mm512_sub_ps(a, b) }
        fn mul(a: Self::F, b: Self::F) -> Self::F { _mm512_mul_ps(a, b) }
        fn div(a: Self::F, b: Self::F) -> Self::F { _mm512_div_ps(a, b) }
        fn mul_add(a: Self::F, b: Self::F, c: Self::F) -> Self::F { _mm512_fmadd_ps(a, b, c) }
        fn max(a: Self::F, b: Self::F) -> Self::F { _mm512_max_ps(a, b) }
        fn min(a: Self::F, b: Self::F) -> Self::F { _mm512_min_ps(a, b) }
        fn swap_lanes(a: Self::F, distance: usize) -> Self::F {
            match distance {
                1 => _mm512_permute_ps::<0b10_11_00_01>(a),
                2 => _mm512_permute_ps::<0b01_00_11_10>(a),
                4 => _mm512_shuffle_f32x4::<0b10_11_00_01>(a, a),
                _ => _mm512_shuffle_f32x4::<0b01_00_11_10>(a, a),
            }
        }
        fn sum(a: Self::F) -> f32 { _mm512_reduce_add_ps(a) }
        fn greatest(a: Self::F) -> f32 { _mm512_reduce_max_ps(a) }
        fn round(a: Self::F) -> Self::I { _mm512_cvtps_epi32(a) }
        fn to_float(a: Self::I) -> Self::F { _mm512_cvtepi32_ps(a) }
        fn to_bits(a: Self::F) -> Self::I { _mm512_castps_si512(a) }
        fn with_bits(a: Self::I) -> Self::F { _mm512_castsi512_ps(a) }

        fn splat_32(word: u32) -> Self::I { _mm512_set1_epi32(word as i32) }
        fn load_bytes(bytes: &[u8; 4 * LANES]) -> Self::I { _mm512_loadu_si512(bytes.as_ptr().cast()) }
        fn load_i8(bytes: &[u8; LANES]) -> Self::I { _mm512_cvtepi8_epi32(cast(*bytes)) }
        fn load_u16(bytes: &[u8; 2 * LANES]) -> Self::I { _mm512_cvtepu16_epi32(cast(*bytes)) }
        fn to_bytes(a: Self::I) -> [u8; 4 * LANES] { cast(a) }
        fn to_i8(a: Self::I) -> [u8; LANES] { cast(_mm512_cvtepi32_epi8(a)) }
        fn and(a: Self::I, b: Self::I) -> Self::I { _mm512_and_si512(a, b) }
        fn or(a: Self::I, b: Self::I) -> Self::I { _mm512_or_si512(a, b) }
        fn xor(a: Self::I, b: Self::I) -> Self::I { _mm512_xor_si512(a, b) }
        fn shl(a: Self::I, bits: usize) -> Self::I { _mm512_sll_epi32(a, _mm_cvtsi32_si128(bits as i32)) }
        fn shr(a: Self::I, bits: usize) -> Self::I { _mm512_srl_epi32(a, _mm_cvtsi32_si128(bits as i32)) }
        fn sar(a: Self::I, bits: usize) -> Self::I { _mm512_sra_epi32(a, _mm_cvtsi32_si128(bits as i32)) }
        fn add_8(a: Self::I, b: Self::I) -> Self::I { _mm512_add_epi8(a, b) }
        fn add_16(a: Self::I, b: Self::I) -> Self::I { _mm512_add_epi16(a, b) }
        fn sub_16(a: Self::I, b: Self::I) -> Self::I { _mm512_sub_epi16(a, b) }
        fn add_32(a: Self::I, b: Self::I) -> Self::I { _mm512_add_epi32(a, b) }
        fn average_8(a: Self::I, b: Self::I) -> Self::I { _mm512_avg_epu8(a, b) }
        fn lookup(table: &[u8; 16], indices: Self::I) -> Self::I {
            _mm512_shuffle_epi8(_mm512_broadcast_i32x4(cast(*table)), indices)
        }
        fn digit_8(fractions: Self::I, bases: &[u8]) -> Self::I {
            // A 16-bit product holds a digit in its high byte, and what is left of the fraction in its low byte.
            let first = i16::from(bases[0]);
            let mut even = _mm512_maddubs_epi16(fractions, _mm512_set1_epi16(first));
            let mut odd = _mm512_maddubs_epi16(fractions, _mm512_set1_epi16(first << 8));
            for &base in &bases[1..] {
                even = _mm512_maddubs_epi16(even, _mm512_set1_epi16(base.into()));
                odd = _mm512_maddubs_epi16(odd, _mm512_set1_epi16(base.into()));
            }
            _mm512_mask_blend_epi8(0xaaaa_aaaa_aaaa_aaaa, _mm512_srli_epi16::<8>(even), odd)
        }
        fn scale_i8(bytes: &[u8; 2 * LANES], factors: Self::I) -> Self::I {
            _mm512_mullo_epi16(_mm512_cvtepi8_epi16(cast(*bytes)), factors)
        }
        fn transpose_4(rows: [Self::F; 4]) -> [Self::F; 4] {
            let [a, b, c, d] = rows;
            let low = [_mm512_unpacklo_ps(a, c), _mm512_unpacklo_ps(b, d)];
            let high = [_mm512_unpackhi_ps(a, c), _mm512_unpackhi_ps(b, d)];
            [
                _mm512_unpacklo_ps(low[0], low[1]),
                _mm512_unpackhi_ps(low[0], low[1]),
                _mm512_unpacklo_ps(high[0], high[1]),
                _mm512_unpackhi_ps(high[0], high[1]),
            ]
        }
        fn gather(table: &[[u8; 4]], words: &[u8; 4 * LANES], byte: usize) -> Self::I {
            let indices = _mm512_srl_epi32(cast(*words), _mm_cvtsi32_si128(8 * byte as i32));
            let last = table.len().checked_sub(1).expect("a table has entries") as i32 & i32::MAX;
            gather_words(table.as_ptr(), _mm512_and_si512(indices, _mm512_set1_epi32(last)))
        }

        fn in_order(a: Self::I) -> Self::I { pin(a) }
        fn dot_16(sums: Self::I, pairs: Self::I, factors: &[u8; 4]) -> Self::I {
            _mm512_dpwssd_epi32(sums, pairs, _mm512_set1_epi32(i32::from_le_bytes(*factors)))
        }
        fn dot(sums: Self::I, codes: Self::I, activations: &[u8; 4]) -> Self::I {
            _mm512_dpbusd_epi32(sums, codes, _mm512_set1_epi32(i32::from_le_bytes(*activations)))
        }
    }

    fn vbmi(self) -> Option<Vbmi> {
        self.has_vbmi.then_some(Vbmi(self))
    }

    #[inline(always)]
    fn enable<R>(self, kernel: impl FnOnce() -> R) -> R {
        // SAFETY: `detect` found these features.
        unsafe { with_avx512(kernel) }
    }
}

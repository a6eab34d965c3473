//! The codecs against blocks that llama.cpp wrote and decoded, and against the formats' definitions.

use brisq_quant::{
    Error, ScaleFields, can_encode, decode, decode_to_vec, encode, encode_to_vec, encode_weighted, pq2_0_to_q2_0,
    scale_fields, swap_byte_order, tables,
};
use proptest::collection::vec;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use safetensors::SafeTensors;
use tensor_ir::DType::{self, *};

fn reference(name: &str) -> Vec<u8> {
    let file = std::fs::read(concat!(env!("CARGO_MANIFEST_DIR"), "/../../testdata/quant-blocks.safetensors")).unwrap();
    SafeTensors::deserialize(&file).unwrap().tensor(name).unwrap().data().to_vec()
}

fn reference_floats(name: &str) -> Vec<f32> {
    reference(name).as_chunks().0.iter().map(|bytes| f32::from_le_bytes(*bytes)).collect()
}

fn is_llama_cpp_quant(dtype: DType) -> bool {
    dtype.is_quantized() && !matches!(dtype, PQ2_0 | PTQ1_0)
}

fn bits(values: &[f32]) -> Vec<u32> {
    values.iter().map(|value| value.to_bits()).collect()
}

fn round_trip(dtype: DType, values: &[f32]) -> Vec<f32> {
    decode_to_vec(dtype, &encode_to_vec(dtype, values).unwrap()).unwrap()
}

#[test]
fn decoders_match_llama_cpp_to_the_bit() {
    for &dtype in DType::ALL.iter().filter(|&&dtype| is_llama_cpp_quant(dtype)) {
        let decoded = decode_to_vec(dtype, &reference(&format!("{dtype}.blocks"))).unwrap();
        assert!(bits(&decoded) == bits(&reference_floats(&format!("{dtype}.values"))), "{dtype}");
    }
}

#[test]
fn encoders_match_llama_cpp_to_the_byte() {
    for dtype in [Q1_0, Q2_0, Q8_0] {
        let encoded = encode_to_vec(dtype, &reference_floats("source")).unwrap();
        assert!(encoded == reference(&format!("{dtype}.blocks")), "{dtype}");
    }
}

#[test]
fn trits_are_packed_as_llama_cpp_packs_them() {
    let mut packed = vec![0; reference("TQ1_0.blocks").len()];
    brisq_quant::ternary::convert(F32, &reference("TQ1_0.values"), TQ1_0, &mut packed).unwrap();
    assert!(packed == reference("TQ1_0.blocks"));
}

#[test]
fn searches_round_at_least_as_well_as_llama_cpp() {
    let source = reference_floats("source");
    let error = |rounded: &[f32]| rounded.iter().zip(&source).map(|(a, b)| f64::from(a - b).powi(2)).sum::<f64>();
    for &dtype in DType::ALL.iter().filter(|&&dtype| is_llama_cpp_quant(dtype) && can_encode(dtype)) {
        let mut blocks = vec![0; dtype.bytes_for(source.len()).unwrap()];
        encode_weighted(dtype, &source, &vec![1.0; source.len()], &mut blocks).unwrap();
        let ratio =
            error(&decode_to_vec(dtype, &blocks).unwrap()) / error(&reference_floats(&format!("{dtype}.values")));
        assert!(ratio <= 1.000_01, "{dtype}: {ratio}");
    }
}

#[test]
fn q4_0_puts_the_first_extreme_at_code_zero() {
    let mut values = [0.0; 32];
    values[..4].copy_from_slice(&[8.0, -8.0, 2.4, -2.6]);
    values[16] = 1.0;
    let block = encode_to_vec(Q4_0, &values).unwrap();
    assert_eq!(block[..7], [0x00, 0xBC, 0x70, 0x8F, 0x86, 0x8B, 0x88]);
}

#[test]
fn floats_are_little_endian_and_round_to_even() {
    let tie = |mantissa_bits: i32| [1.0 + 0.5_f32.powi(mantissa_bits + 1), -2.0];
    assert_eq!(encode_to_vec(F32, &[-2.0]).unwrap(), [0, 0, 0, 0xC0]);
    assert_eq!(encode_to_vec(F16, &tie(10)).unwrap(), [0, 0x3C, 0, 0xC0]);
    assert_eq!(encode_to_vec(BF16, &tie(7)).unwrap(), [0x80, 0x3F, 0, 0xC0]);
    assert_eq!(decode_to_vec(I32, &[2, 1, 0, 0]).unwrap(), [258.0]);
}

#[test]
fn pq2_0_has_one_scale_for_128_codes() {
    let block = [[0x00, 0xB8].as_slice(), &[0b11_10_01_00; 32]].concat();
    assert_eq!(decode_to_vec(PQ2_0, &block).unwrap(), [0.5, 0.0, -0.5, -1.0].repeat(32));
}

#[test]
fn ptq1_0_has_three_runs_of_trits_before_its_scale() {
    let weight_of = |byte: usize, trit: usize| match byte {
        0..16 => 16 * trit + byte,
        16..24 => 80 + 8 * trit + byte - 16,
        _ => 120 + 2 * trit + byte - 24,
    };
    for fraction in 0..=255_u8 {
        let mut block: Vec<u8> = (0..26).map(|byte| fraction.wrapping_add(9 * byte)).collect();
        let mut expected = [f32::NAN; 128];
        for (byte, &fraction) in block.iter().enumerate() {
            for trit in 0..if byte < 24 { 5 } else { 4 } {
                let digit = u32::from(fraction) * 3_u32.pow(trit) % 256 * 3 / 256;
                expected[weight_of(byte, trit as usize)] = [0.5, 0.0, -0.5][digit as usize];
            }
        }
        block.extend([0x00, 0xB8]);
        assert_eq!(decode_to_vec(PTQ1_0, &block).unwrap(), expected);
    }
}

#[test]
fn fp4_scales_reach_their_extremes() {
    for exponent in 0..=255 {
        assert_eq!(f64::from(tables::mxfp4_half_scale(exponent)), 2_f64.powi(i32::from(exponent) - 128));
    }
    let scales = [0x00, 0x01, 0x08, 0x38, 0x7E, 0x7F].map(|scale| 2.0 * tables::nvfp4_half_scale(scale));
    assert_eq!(scales, [0.0, 1.0 / 512.0, 1.0 / 64.0, 1.0, 448.0, 0.0]);
}

#[test]
fn zeros_stay_zeros() {
    for &dtype in DType::ALL.iter().filter(|&&dtype| can_encode(dtype)) {
        assert_eq!(round_trip(dtype, &[0.0; 256]), [0.0; 256], "{dtype}");
    }
}

#[test]
fn wrong_lengths_and_missing_encoders_are_errors() {
    assert!(matches!(decode(Q4_0, &[0; 18], &mut [0.0; 64]), Err(Error::Length { .. })));
    assert!(matches!(decode_to_vec(Q4_0, &[0; 19]), Err(Error::Length { .. })));
    assert!(matches!(encode_to_vec(Q8_0, &[0.0; 33]), Err(Error::Length { .. })));
    assert!(matches!(pq2_0_to_q2_0(&[0; 36]), Err(Error::Length { .. })));
    assert_eq!(encode(IQ2_XXS, &[0.0; 256], &mut [0; 66]), Err(Error::NoEncoder(IQ2_XXS)));
}

/// Any positive f16, subnormal ones too.
fn scale() -> impl Strategy<Value = f32> {
    (1_u16..0x7C00).prop_map(|bits| half::f16::from_bits(bits).to_f32())
}

proptest! {
    #![proptest_config(ProptestConfig {
        rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::with_cases(64)
    })]

    #[test]
    fn any_bytes_decode_to_every_value(bytes in vec(any::<u8>(), 512)) {
        const UNWRITTEN: f32 = 1.234_567e-30;
        for &dtype in DType::ALL {
            let mut values = vec![UNWRITTEN; 2 * dtype.block_len()];
            decode(dtype, &bytes[1..][..2 * dtype.block_bytes()], &mut values).unwrap();
            prop_assert!(!values.contains(&UNWRITTEN), "{dtype}");
        }
    }

    #[test]
    fn binary_weights_are_stored_exactly(d in scale(), signs in vec(any::<bool>(), 128)) {
        let values: Vec<f32> = signs.iter().map(|&positive| if positive { d } else { -d }).collect();
        prop_assert_eq!(&round_trip(Q1_0, &values), &values);
        prop_assert_eq!(&round_trip(Q2_0, &values), &values);
    }

    #[test]
    fn ternary_weights_are_stored_exactly(d in scale(), digits in vec(-1_i8..=1, 128)) {
        let values: Vec<f32> = digits.iter().map(|&digit| f32::from(digit) * d).collect();
        prop_assert_eq!(round_trip(Q2_0, &values), values);
    }

    #[test]
    fn all_four_codes_are_stored_exactly(d in scale(), sign in any::<bool>(), digits in vec(-1_i8..=2, 64)) {
        let values: Vec<f32> = digits.iter().map(|&digit| f32::from(digit) * if sign { d } else { -d }).collect();
        prop_assert_eq!(round_trip(Q2_0, &values), values);
    }

    #[test]
    fn rounding_stays_within_a_step(values in vec(-4.0_f32..4.0, 288)) {
        for (dtype, step) in [(F32, 0.0), (F16, 1.0 / 512.0), (BF16, 1.0 / 64.0), (Q8_0, 4.0 / 127.0), (Q4_0, 0.51)] {
            let rounded = round_trip(dtype, &values);
            prop_assert!(rounded.iter().zip(&values).all(|(a, b)| (a - b).abs() <= step), "{dtype}");
        }
    }

    #[test]
    fn splitting_pq2_0_keeps_every_value(bytes in vec(any::<u8>(), 3 * 34)) {
        let (wide, narrow) = (decode_to_vec(PQ2_0, &bytes).unwrap(), pq2_0_to_q2_0(&bytes).unwrap());
        prop_assert_eq!(bits(&decode_to_vec(Q2_0, &narrow).unwrap()), bits(&wide));
    }
}

/// Sets a block's scales to zero, or to small numbers that differ from one another.
fn set_scales(dtype: DType, block: &mut [u8], is_zero: bool) {
    match scale_fields(dtype).unwrap() {
        ScaleFields::None => panic!("{dtype} has no scales"),
        ScaleFields::F16(offsets) => {
            for &offset in offsets {
                block[offset..offset + 2].copy_from_slice(if is_zero { &[0, 0] } else { &[0x11, 0x22] });
            }
        }
        ScaleFields::F16InHighNibbles(offsets) => {
            for offset in offsets {
                block[offset] = block[offset] & 0x0F | if is_zero { 0 } else { 0x20 };
            }
        }
        ScaleFields::E8M0(offsets) | ScaleFields::E4M3(offsets) => {
            for &offset in offsets {
                block[offset] = if is_zero { 0 } else { 0x70 };
            }
        }
    }
}

#[test]
fn the_scale_fields_are_all_of_a_blocks_scales() {
    for &dtype in DType::ALL.iter().filter(|dtype| dtype.is_quantized()) {
        // Two bytes of ones are an F16 NaN, so a scale that is left out shows.
        let mut block = vec![0xFF; dtype.block_bytes()];
        set_scales(dtype, &mut block, false);
        let values = decode_to_vec(dtype, &block).unwrap();
        assert!(values.iter().all(|value| value.is_finite()), "{dtype}");
        assert!(values.iter().any(|value| value.abs() > 1e-6), "{dtype}");
        set_scales(dtype, &mut block, true);
        assert!(decode_to_vec(dtype, &block).unwrap().iter().all(|value| value.abs() < 1e-30), "{dtype}");
    }
}

#[test]
fn big_endian_blocks_have_their_wide_numbers_reversed() {
    let swapped = |dtype: DType| {
        let mut block: Vec<u8> = (0..dtype.block_bytes() as u8).collect();
        swap_byte_order(dtype, &mut block).map(|()| block)
    };
    assert_eq!(swapped(F32).unwrap(), [3, 2, 1, 0]);
    assert_eq!(swapped(BF16).unwrap(), [1, 0]);
    assert_eq!(swapped(Q5_1).unwrap()[..10], [1, 0, 3, 2, 7, 6, 5, 4, 8, 9]);
    assert_eq!(swapped(IQ4_XS).unwrap()[..6], [1, 0, 3, 2, 4, 5]);
    assert_eq!(swapped(Q6_K).unwrap()[206..], [206, 207, 209, 208]);
    assert_eq!(swapped(MXFP4).unwrap()[..3], [0, 1, 2]);
    assert_eq!(swapped(IQ2_S), Err(Error::LittleEndianOnly(IQ2_S)));
}

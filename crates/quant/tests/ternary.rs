//! Conversions among the ternary containers, against the decoders.

use brisq_quant::ternary::{Mismatch, check, convert};
use brisq_quant::{Error, Grid, decode_to_vec, encode_to_vec};
use half::f16;
use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::select;
use proptest::test_runner::RngSeed;
use tensor_ir::DType::{self, *};

const CONTAINERS: [DType; 5] = [Q2_0, PQ2_0, PTQ1_0, TQ1_0, TQ2_0];

fn block(dtype: DType, d: f32, codes: &[u8]) -> Vec<u8> {
    let mut block = vec![0; dtype.block_bytes()];
    Grid::with_scale(dtype, d).unwrap().write(codes, &mut block);
    block
}

/// Q2_0 blocks, each of a scale and a pattern of codes.
fn q2_0(blocks: &[(f32, [u8; 4])]) -> Vec<u8> {
    blocks.iter().flat_map(|(d, codes)| block(Q2_0, *d, &codes.repeat(16))).collect()
}

/// Also checks that a result has the input's values, and that `check` agrees.
fn converted(from: DType, input: &[u8], to: DType) -> Result<Vec<u8>, Error> {
    let values = decode_to_vec(from, input).unwrap();
    let mut output = vec![0xAA; to.bytes_for(values.len()).unwrap()];
    let result = convert(from, input, to, &mut output);
    assert_eq!(check(from, input, to), result);
    result?;
    assert_eq!(decode_to_vec(to, &output).unwrap(), values, "{from} to {to}");
    Ok(output)
}

#[test]
fn blocks_with_the_same_levels_join_whatever_their_scales() {
    let first = (0.5, [0, 1, 2, 2]);
    for second in [(-0.5, [2, 0, 1, 0]), (7.0, [1; 4]), (0.0, [0, 1, 2, 3]), (0.25, [1, 3, 3, 1])] {
        for to in CONTAINERS {
            converted(Q2_0, &q2_0(&[first, second, second, first]), to).unwrap();
        }
    }
}

#[test]
fn what_a_container_lacks_is_named() {
    let mismatch = |blocks: [_; 2], to| converted(Q2_0, &q2_0(&blocks.repeat(2)), to).err();
    let ternary = (0.5, [0, 1, 2, 2]);
    let four_codes = (-0.5, [0, 1, 2, 3]);
    for to in [PQ2_0, PTQ1_0, TQ1_0, TQ2_0] {
        assert_eq!(mismatch([ternary, (0.375, ternary.1)], to), Some(Error::Inexact(Mismatch::Scales)));
        assert_eq!(mismatch([ternary, four_codes], to), (to != PQ2_0).then_some(Error::Inexact(Mismatch::FourthCode)));
        for damaged in [f32::NAN, f32::INFINITY] {
            assert_eq!(mismatch([(damaged, ternary.1); 2], to), Some(Error::Inexact(Mismatch::Values)));
        }
    }
    for floats in [[0.5, 0.3], [0.1, -0.1], [1e6, 0.0]] {
        let input = encode_to_vec(F32, &floats.repeat(64)).unwrap();
        assert_eq!(converted(F32, &input, PQ2_0), Err(Error::Inexact(Mismatch::Values)));
    }
}

#[test]
fn misuse_is_an_error() {
    assert_eq!(convert(Q2_0, &[0; 18], Q4_0, &mut [0; 36]), Err(Error::NotTernary(Q4_0)));
    assert!(matches!(convert(Q2_0, &[0; 36], PTQ1_0, &mut [0; 56]), Err(Error::Length { .. })));
    assert!(matches!(check(Q2_0, &[0; 18], PTQ1_0), Err(Error::Length { .. })));
    assert!(matches!(check(Q2_0, &[0; 37], PTQ1_0), Err(Error::Length { .. })));
}

/// Any finite f16: of either sign, subnormal or zero.
fn scale() -> impl Strategy<Value = f32> {
    (0_u16..0x7C00, any::<bool>()).prop_map(|(bits, sign)| f16::from_bits(bits | u16::from(sign) << 15).to_f32())
}

proptest! {
    #![proptest_config(ProptestConfig {
        rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::with_cases(64)
    })]

    #[test]
    fn codes_and_scales_survive_every_conversion(d in scale(), codes in vec(0_u8..3, 256)) {
        let blocks = |dtype: DType| -> Vec<u8> {
            codes.chunks(dtype.block_len()).flat_map(|codes| block(dtype, d, codes)).collect()
        };
        let values: Vec<f32> = codes.iter().map(|&code| (f32::from(code) - 1.0) * d).collect();
        for to in CONTAINERS {
            converted(F16, &encode_to_vec(F16, &values).unwrap(), to).unwrap();
            for from in CONTAINERS {
                prop_assert_eq!(converted(from, &blocks(from), to).unwrap(), blocks(to));
            }
        }
    }

    #[test]
    fn a_conversion_fails_only_if_no_scale_is_exact(
        blocks in vec((select(&[0.0, 0.5, -0.5, 1.0][..]), select(&[[0, 1, 2, 2], [1; 4], [1, 3, 1, 3], [0, 1, 2, 3]][..])), 2),
    ) {
        let input = q2_0(&blocks);
        let values = decode_to_vec(Q2_0, &input).unwrap();
        for (to, levels) in [(PTQ1_0, &[-1.0, 0.0, 1.0][..]), (PQ2_0, &[-1.0, 0.0, 1.0, 2.0])] {
            let is_exact = |d: f32| values.iter().all(|&value| levels.iter().any(|level| level * d == value));
            let fits = (-8..=8).any(|quarters| is_exact(quarters as f32 / 4.0));
            prop_assert_eq!(converted(Q2_0, &input, to).is_ok(), fits);
        }
    }
}

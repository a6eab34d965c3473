//! Grids against the decoders, and their searches against exhaustive ones.

use brisq_quant::{Error, Grid, can_encode, decode_to_vec, encode_to_vec};
use proptest::collection::vec;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use tensor_ir::DType::{self, *};

fn writable() -> impl Iterator<Item = DType> {
    DType::ALL.iter().copied().filter(|&dtype| dtype.is_quantized() && can_encode(dtype))
}

fn rounded(grid: &Grid, values: &[f32]) -> (Vec<u8>, Vec<f32>) {
    values.iter().enumerate().map(|(index, &value)| grid.round(index, value)).unzip()
}

fn error(grid: &Grid, values: &[f32], importance: &[f32]) -> f32 {
    let misses = rounded(grid, values).1.into_iter().zip(values).map(|(rounded, value)| rounded - value);
    misses.zip(importance).map(|(miss, importance)| importance * miss * miss).sum()
}

/// Bell-shaped with heavy tails, as weights are.
fn weights() -> impl Strategy<Value = Vec<f32>> {
    vec((-1.0_f32..1.0, 0.0_f32..1.0).prop_map(|(a, b)| 0.1 * a * (0.3 + b * b)), 256)
}

fn importances() -> impl Strategy<Value = Vec<f32>> {
    vec((-3.0_f32..3.0).prop_map(f32::exp), 256)
}

#[test]
fn misuse_is_an_error() {
    assert_eq!(Grid::fit(F16, &[0.0], None).unwrap_err(), Error::NoGrid(F16));
    assert!(matches!(Grid::fit(Q4_0, &[0.0; 64], None), Err(Error::Length { .. })));
    assert!(matches!(Grid::fit(Q4_0, &[0.0; 32], Some(&[1.0])), Err(Error::Importance { .. })));
    assert_eq!(Grid::with_scale(Q4_K, 1.0).unwrap_err(), Error::SeveralScales(Q4_K));
}

#[test]
fn a_given_scale_is_rounded_to_an_f16() {
    let grid = Grid::with_scale(Q2_0, -0.500_01).unwrap();
    assert_eq!(rounded(&grid, &[9.0, 0.2, -0.3, -9.0]), (vec![0, 1, 2, 3], vec![0.5, 0.0, -0.5, -1.0]));
}

#[test]
fn constant_blocks_keep_their_value() {
    for (dtype, value) in writable().flat_map(|dtype| [0.37, -0.37, 3.0].map(|value| (dtype, value))) {
        let values = vec![value; dtype.block_len()];
        let zeros = vec![0.0; values.len()];
        let rounded = rounded(&Grid::fit(dtype, &values, Some(&zeros)).unwrap(), &values).1;
        assert!(rounded.iter().all(|rounded| (rounded / value - 1.0).abs() < 0.005), "{dtype}: {rounded:?}");
    }
}

#[test]
fn an_overflow_shows_in_the_block() {
    for (dtype, huge) in writable().flat_map(|dtype| [1e12, -1e30].map(|huge| (dtype, huge))) {
        let values: Vec<f32> = (0..256).map(|index| if index == 5 { huge } else { 1.0 }).collect();
        let decoded = decode_to_vec(dtype, &encode_to_vec(dtype, &values).unwrap()).unwrap();
        assert!(!decoded.iter().all(|value| value.is_finite()), "{dtype} {huge}");
    }
}

proptest! {
    #![proptest_config(ProptestConfig {
        rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::with_cases(24)
    })]

    #[test]
    fn rounding_gives_the_nearest_value_as_decoded(values in weights(), others in weights(), importance in importances()) {
        for dtype in writable() {
            let len = dtype.block_len();
            let grid = Grid::fit(dtype, &values[..len], Some(&importance[..len])).unwrap();
            let decoded = |codes: &[u8]| {
                let mut block = vec![0xAA; dtype.block_bytes()];
                grid.write(codes, &mut block);
                decode_to_vec(dtype, &block).unwrap()
            };
            let (codes, nearest) = rounded(&grid, &others[..len]);
            prop_assert_eq!(&decoded(&codes), &nearest, "{}", dtype);
            let last = grid.round(0, 1e9).0.max(grid.round(0, -1e9).0);
            for step in [-1, 1] {
                let beside: Vec<u8> = codes.iter().map(|code| code.saturating_add_signed(step).min(last)).collect();
                for ((other, nearest), value) in decoded(&beside).iter().zip(&nearest).zip(&others) {
                    prop_assert!((nearest - value).abs() <= (other - value).abs() + 1e-7, "{dtype}");
                }
            }
        }
    }

    #[test]
    fn low_bit_scales_are_close_to_the_best_of_all(values in weights(), importance in importances()) {
        for dtype in [Q1_0, Q2_0, PQ2_0, PTQ1_0, TQ1_0, TQ2_0] {
            let (values, importance) = (&values[..dtype.block_len()], &importance[..dtype.block_len()]);
            let scales = (-200..200).map(|step| Grid::with_scale(dtype, step as f32 / 2000.0).unwrap());
            let best = scales.map(|grid| error(&grid, values, importance)).fold(f32::MAX, f32::min);
            let found = error(&Grid::fit(dtype, values, Some(importance)).unwrap(), values, importance);
            prop_assert!(found <= 1.005 * best, "{dtype}: {found} against {best}");
        }
    }

    #[test]
    fn importance_lowers_the_weighted_error(values in weights(), importance in importances()) {
        for dtype in writable() {
            let total = |weighted: bool| -> f32 {
                let blocks = values.chunks(dtype.block_len()).zip(importance.chunks(dtype.block_len()));
                let fit = |values, importance| Grid::fit(dtype, values, weighted.then_some(importance)).unwrap();
                blocks.map(|(values, importance)| error(&fit(values, importance), values, importance)).sum()
            };
            prop_assert!(total(true) <= 1.001 * total(false), "{dtype}");
        }
    }

    #[test]
    fn ternary_weights_are_fitted_exactly(bits in 1_u16..0x7C00, digits in vec(-1_i8..=1, 256), importance in importances()) {
        let values: Vec<f32> = digits.iter().map(|&digit| f32::from(digit) * half::f16::from_bits(bits).to_f32()).collect();
        for dtype in [Q2_0, PQ2_0, PTQ1_0, TQ1_0, TQ2_0] {
            let (values, importance) = (&values[..dtype.block_len()], &importance[..dtype.block_len()]);
            prop_assert_eq!(rounded(&Grid::fit(dtype, values, Some(importance)).unwrap(), values).1, values);
        }
    }
}

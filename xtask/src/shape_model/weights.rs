//! Random weights of any type. Speed depends on a model's shapes, as long as its activations stay ordinary numbers.

use std::sync::Arc;

use anyhow::Result;
use brisq_formats::Tensor;
use brisq_quant::{ScaleFields, can_encode, decode_to_vec, encode_to_vec, scale_fields, ternary};
use fastrand::Rng;
use tensor_ir::DType;

/// About the root mean square of a trained model's weights.
const SIZE: f32 = 0.02;

/// A whole number of every type's blocks.
const RUN_LEN: usize = 256;
const RUNS: usize = 4096;

/// The runs that are copied at a time.
const RUNS_IN_A_PIECE: usize = 32;

/// Models that were trained ternary have one scale for this many weights, whatever their container.
const TERNARY_GROUP: usize = 128;

/// Random blocks that a model's matrices are pieced together from, since copying is quicker than encoding.
#[derive(Clone)]
pub(super) struct Pool {
    dtype: DType,
    bytes: Arc<[u8]>,
}

impl Pool {
    pub(super) fn new(dtype: DType) -> Result<Self> {
        let mut random = Rng::with_seed(dtype.id().into());
        let count = RUNS * RUN_LEN;
        let bytes = if ternary::is_container(dtype) {
            encode_to_vec(dtype, &trained_ternary(&mut random, count, dtype.block_len().max(TERNARY_GROUP)))?
        } else if can_encode(dtype) {
            encode_to_vec(dtype, &bell_shaped(&mut random, count))?
        } else {
            let blocks = (0..count / dtype.block_len()).map(|_| arbitrary_block(&mut random, dtype));
            blocks.collect::<Result<Vec<_>>>()?.concat()
        };
        Ok(Self { dtype, bytes: bytes.into() })
    }

    /// A tensor that is made only when it is written.
    pub(super) fn tensor(&self, dims: &[usize], seed: u64) -> Result<Tensor> {
        let Self { dtype, bytes: pool } = self.clone();
        let run_bytes = pool.len() / RUNS;
        let len = dims.iter().product::<usize>() / dtype.block_len() * dtype.block_bytes();
        let produce = move || {
            let mut random = Rng::with_seed(seed);
            let mut bytes = vec![0; len];
            for piece in bytes.chunks_mut(RUNS_IN_A_PIECE * run_bytes) {
                let start = random.usize(..=RUNS - RUNS_IN_A_PIECE) * run_bytes;
                piece.copy_from_slice(&pool[start..][..piece.len()]);
            }
            Ok(bytes.into())
        };
        Ok(Tensor::lazy(dtype, dims, produce)?)
    }
}

fn bell_shaped(random: &mut Rng, count: usize) -> Vec<f32> {
    (0..count).map(|_| 2.0 * SIZE * (random.f32() + random.f32() + random.f32() - 1.5)).collect()
}

fn trained_ternary(random: &mut Rng, count: usize, group_len: usize) -> Vec<f32> {
    let mut values = vec![0.0; count];
    for group in values.chunks_mut(group_len) {
        // An F16 holds such a scale exactly.
        let scale = f32::from(random.u8(64..128)) / 4096.0;
        group.fill_with(|| scale * f32::from(random.i8(-1..=1)));
    }
    values
}

/// For a type with no encoder: random bytes, drawn until their scale gives weights of an ordinary size.
fn arbitrary_block(random: &mut Rng, dtype: DType) -> Result<Vec<u8>> {
    let mut block = vec![0; dtype.block_bytes()];
    loop {
        random.fill(&mut block);
        // Scales of one byte would seldom be right by chance. Both of these mean 1/128.
        match scale_fields(dtype)? {
            ScaleFields::E8M0(offsets) => offsets.iter().for_each(|&offset| block[offset] = 120),
            ScaleFields::E4M3(offsets) => offsets.iter().for_each(|&offset| block[offset] = 4),
            _ => {}
        }
        let size = root_mean_square(&decode_to_vec(dtype, &block)?);
        if (SIZE / 3.0..SIZE * 1.5).contains(&size) {
            return Ok(block);
        }
    }
}

fn root_mean_square(values: &[f32]) -> f32 {
    (values.iter().map(|value| value * value).sum::<f32>() / values.len() as f32).sqrt()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn matrix(dtype: DType) -> Vec<u8> {
        Pool::new(dtype).unwrap().tensor(&[512, 33], 1).unwrap().data().unwrap().to_vec()
    }

    #[test]
    fn every_type_gets_weights_of_an_ordinary_size() {
        for &dtype in DType::ALL.iter().filter(|&&dtype| dtype != DType::I32) {
            let size = root_mean_square(&decode_to_vec(dtype, &matrix(dtype)).unwrap());
            assert!((0.005..0.1).contains(&size), "{dtype}: {size}");
        }
    }

    #[test]
    fn q2_0_is_ternary_as_a_trained_model_is() {
        assert_eq!(ternary::check(DType::Q2_0, &matrix(DType::Q2_0), DType::PTQ1_0), Ok(()));
    }
}

//! One module for each format. It states the layout, decodes one block, and sums up what it can do in a [`Codec`].
//!
//! In the layouts `d` is an f16 scale, and `Packed<BITS, STRIDE>` is [`crate::bits::Packed`]. The order of float
//! operations is part of each format, because decoders must agree to the bit.

mod float;
mod iq1_m;
mod iq1_s;
mod iq2_s;
mod iq2_xs;
mod iq2_xxs;
mod iq3_s;
mod iq3_xxs;
mod iq4_nl;
mod iq4_xs;
mod mxfp4;
mod nvfp4;
pub(crate) mod pq2_0;
mod ptq1_0;
mod q1_0;
mod q2_0;
mod q2_k;
mod q3_k;
mod q4_0;
mod q4_1;
mod q4_k;
mod q5_0;
mod q5_1;
mod q5_k;
mod q6_k;
mod q8_0;
mod tq1_0;
mod tq2_0;
mod trits;

use tensor_ir::DType;

use crate::codec::{Codec, ScaleFields};

/// Gives nothing for a type that is newer than this crate.
pub(crate) fn of(dtype: DType) -> Option<&'static Codec> {
    Some(match dtype {
        DType::F32 => &float::F32,
        DType::F16 => &float::F16,
        DType::BF16 => &float::BF16,
        DType::I32 => &float::I32,
        DType::IQ1_M => &iq1_m::CODEC,
        DType::IQ1_S => &iq1_s::CODEC,
        DType::IQ2_S => &iq2_s::CODEC,
        DType::IQ2_XS => &iq2_xs::CODEC,
        DType::IQ2_XXS => &iq2_xxs::CODEC,
        DType::IQ3_S => &iq3_s::CODEC,
        DType::IQ3_XXS => &iq3_xxs::CODEC,
        DType::IQ4_NL => &iq4_nl::CODEC,
        DType::IQ4_XS => &iq4_xs::CODEC,
        DType::MXFP4 => &mxfp4::CODEC,
        DType::NVFP4 => &nvfp4::CODEC,
        DType::PQ2_0 => &pq2_0::CODEC,
        DType::PTQ1_0 => &ptq1_0::CODEC,
        DType::Q1_0 => &q1_0::CODEC,
        DType::Q2_0 => &q2_0::CODEC,
        DType::Q2_K => &q2_k::CODEC,
        DType::Q3_K => &q3_k::CODEC,
        DType::Q4_0 => &q4_0::CODEC,
        DType::Q4_1 => &q4_1::CODEC,
        DType::Q4_K => &q4_k::CODEC,
        DType::Q5_0 => &q5_0::CODEC,
        DType::Q5_1 => &q5_1::CODEC,
        DType::Q5_K => &q5_k::CODEC,
        DType::Q6_K => &q6_k::CODEC,
        DType::Q8_0 => &q8_0::CODEC,
        DType::TQ1_0 => &tq1_0::CODEC,
        DType::TQ2_0 => &tq2_0::CODEC,
        _ => return None,
    })
}

fn each_block<In, Out, const IN: usize, const OUT: usize>(
    input: &[In],
    output: &mut [Out],
    convert: impl Fn(&[In; IN], &mut [Out; OUT]),
) {
    for (input, output) in input.as_chunks().0.iter().zip(output.as_chunks_mut().0) {
        convert(input, output);
    }
}

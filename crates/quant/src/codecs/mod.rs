//! One module for each format. It states the layout and decodes one block. A format that can be written also has a
//! [`Format`] for the searches, and the four simplest have llama.cpp's plain rounding too.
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

use crate::grid::Format;

type Decoder = fn(&[u8], &mut [f32]);
type Encoder = fn(&[f32], &mut [u8]);
/// Fills in the codes of one block, and returns its scale.
type Unpacker = fn(&[u8], &mut [u8]) -> f32;

pub(crate) fn decoder(dtype: DType) -> Option<Decoder> {
    Some(match dtype {
        DType::F32 => float::decode_f32,
        DType::F16 => float::decode_f16,
        DType::BF16 => float::decode_bf16,
        DType::I32 => float::decode_i32,
        DType::IQ1_M => |bytes, values| each_block(bytes, values, iq1_m::decode),
        DType::IQ1_S => |bytes, values| each_block(bytes, values, iq1_s::decode),
        DType::IQ2_S => |bytes, values| each_block(bytes, values, iq2_s::decode),
        DType::IQ2_XS => |bytes, values| each_block(bytes, values, iq2_xs::decode),
        DType::IQ2_XXS => |bytes, values| each_block(bytes, values, iq2_xxs::decode),
        DType::IQ3_S => |bytes, values| each_block(bytes, values, iq3_s::decode),
        DType::IQ3_XXS => |bytes, values| each_block(bytes, values, iq3_xxs::decode),
        DType::IQ4_NL => |bytes, values| each_block(bytes, values, iq4_nl::decode),
        DType::IQ4_XS => |bytes, values| each_block(bytes, values, iq4_xs::decode),
        DType::MXFP4 => |bytes, values| each_block(bytes, values, mxfp4::decode),
        DType::NVFP4 => |bytes, values| each_block(bytes, values, nvfp4::decode),
        DType::PQ2_0 => |bytes, values| each_block(bytes, values, pq2_0::decode),
        DType::PTQ1_0 => |bytes, values| each_block(bytes, values, ptq1_0::decode),
        DType::Q1_0 => |bytes, values| each_block(bytes, values, q1_0::decode),
        DType::Q2_0 => |bytes, values| each_block(bytes, values, q2_0::decode),
        DType::Q2_K => |bytes, values| each_block(bytes, values, q2_k::decode),
        DType::Q3_K => |bytes, values| each_block(bytes, values, q3_k::decode),
        DType::Q4_0 => |bytes, values| each_block(bytes, values, q4_0::decode),
        DType::Q4_1 => |bytes, values| each_block(bytes, values, q4_1::decode),
        DType::Q4_K => |bytes, values| each_block(bytes, values, q4_k::decode),
        DType::Q5_0 => |bytes, values| each_block(bytes, values, q5_0::decode),
        DType::Q5_1 => |bytes, values| each_block(bytes, values, q5_1::decode),
        DType::Q5_K => |bytes, values| each_block(bytes, values, q5_k::decode),
        DType::Q6_K => |bytes, values| each_block(bytes, values, q6_k::decode),
        DType::Q8_0 => |bytes, values| each_block(bytes, values, q8_0::decode),
        DType::TQ1_0 => |bytes, values| each_block(bytes, values, tq1_0::decode),
        DType::TQ2_0 => |bytes, values| each_block(bytes, values, tq2_0::decode),
        _ => return None,
    })
}

pub(crate) fn format(dtype: DType) -> Option<&'static Format> {
    Some(match dtype {
        DType::IQ4_NL => &iq4_nl::FORMAT,
        DType::IQ4_XS => &iq4_xs::FORMAT,
        DType::PTQ1_0 => &ptq1_0::FORMAT,
        DType::Q1_0 => &q1_0::FORMAT,
        DType::Q2_0 | DType::PQ2_0 => &q2_0::FORMAT,
        DType::Q2_K => &q2_k::FORMAT,
        DType::Q3_K => &q3_k::FORMAT,
        DType::Q4_0 => &q4_0::FORMAT,
        DType::Q4_1 => &q4_1::FORMAT,
        DType::Q4_K => &q4_k::FORMAT,
        DType::Q5_0 => &q5_0::FORMAT,
        DType::Q5_1 => &q5_1::FORMAT,
        DType::Q5_K => &q5_k::FORMAT,
        DType::Q6_K => &q6_k::FORMAT,
        DType::Q8_0 => &q8_0::FORMAT,
        DType::TQ1_0 => &tq1_0::FORMAT,
        DType::TQ2_0 => &tq2_0::FORMAT,
        _ => return None,
    })
}

/// The unpacker of a [ternary container](crate::ternary).
pub(crate) fn unpacker(dtype: DType) -> Option<Unpacker> {
    Some(match dtype {
        DType::PTQ1_0 => ptq1_0::unpack,
        DType::Q2_0 | DType::PQ2_0 => q2_0::unpack,
        DType::TQ1_0 => tq1_0::unpack,
        DType::TQ2_0 => tq2_0::unpack,
        _ => return None,
    })
}

/// The encoder of a type that is written with no search.
pub(crate) fn plain_encoder(dtype: DType) -> Option<Encoder> {
    Some(match dtype {
        DType::F32 => float::encode_f32,
        DType::F16 => float::encode_f16,
        DType::BF16 => float::encode_bf16,
        DType::Q1_0 => |values, bytes| each_block(values, bytes, q1_0::encode),
        DType::Q2_0 => |values, bytes| each_block(values, bytes, q2_0::encode),
        DType::Q4_0 => |values, bytes| each_block(values, bytes, q4_0::encode),
        DType::Q8_0 => |values, bytes| each_block(values, bytes, q8_0::encode),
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

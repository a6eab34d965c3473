//! Packed weights, read as the documentation of `brisq_gpu::format` says, against the plain decoders.

use brisq_gpu::format::{Format, Levels, Scale, Subscales, TILE_ROWS};
use half::{bf16, f16};
use tensor_ir::{DType, Graph, Op};

use crate::idle::{BUFFERS, open};

const ROWS: usize = 19;
const COLS: usize = 512;

fn half(bytes: &[u8]) -> f32 {
    f16::from_le_bytes([bytes[0], bytes[1]]).to_f32()
}

fn value(format: Format, bytes: &[u8], row: usize, col: usize) -> f32 {
    let scale_bytes = [0, 2, 4, 4, 1][format.scale as usize];
    let subscale_bytes = [0, 1, 2, 2, 2][format.subscales as usize];
    let per_row = [
        COLS * format.low_bits / 8,
        COLS * format.high_bits / 8,
        COLS / format.scale_len * scale_bytes,
        COLS / 32 * subscale_bytes,
    ];
    // The bytes from this one of the row's share of a plane.
    let from = |plane: usize, byte: usize| {
        let size = [16, 4, scale_bytes, subscale_bytes][plane];
        let start = row / TILE_ROWS * per_row.iter().sum::<usize>() + per_row[..plane].iter().sum::<usize>();
        &bytes[start * TILE_ROWS + (byte / size * TILE_ROWS + row % TILE_ROWS) * size + byte % size..]
    };
    let bits = |plane: usize, bits: usize| match col / 4 * bits {
        _ if bits == 0 => 0,
        place => u32::from(from(plane, place / 8 * 4 + col % 4)[0] >> (place % 8)) & ((1 << bits) - 1),
    };
    let code = || bits(0, format.low_bits) | bits(1, format.high_bits) << format.low_bits;
    let level = match format.levels {
        Levels::F32 => return f32::from_le_bytes(*from(0, 4 * col).first_chunk().unwrap()),
        Levels::F16 => return half(from(0, 2 * col)),
        Levels::BF16 => return bf16::from_le_bytes(*from(0, 2 * col).first_chunk().unwrap()).to_f32(),
        Levels::Linear { step, zero } => f32::from(step) * f32::from(code() as i8) - f32::from(zero),
        Levels::Table(table) => table[code() as usize].into(),
    };
    let scale = from(2, col / format.scale_len * scale_bytes);
    let (d, d_min) = match format.scale {
        Scale::HalfWithMin => (half(scale), half(&scale[2..])),
        Scale::Float => (f32::from_le_bytes(*scale.first_chunk().unwrap()), 0.0),
        Scale::Exponent => (2_f64.powi(i32::from(scale[0]) - 128) as f32, 0.0),
        _ => (half(scale), 0.0),
    };
    let byte = |index: usize| from(3, col / 32 * subscale_bytes)[index];
    let (s, m) = match format.subscales {
        Subscales::None => (1, 1),
        Subscales::Byte => (byte(0).cast_signed(), 0),
        Subscales::ByteWithMin => (byte(0).cast_signed(), byte(1)),
        Subscales::Halves => (byte(col / 16 % 2).cast_signed(), 0),
        Subscales::HalvesWithMins => ((byte(col / 16 % 2) & 15).cast_signed(), byte(col / 16 % 2) >> 4),
    };
    d * f32::from(s) * level - d_min * f32::from(m)
}

#[test]
fn every_type_keeps_its_values() {
    let mut seed = 1_u32;
    for (dtype, format) in DType::ALL.iter().filter_map(|&dtype| Some((dtype, Format::of(dtype)?))) {
        let mut graph = Graph::new();
        let operands = [graph.input(DType::F32, 1, COLS).unwrap(), graph.weight(dtype, ROWS, COLS).unwrap()];
        graph.add(Op::MatMul, &operands).unwrap();
        let (_, spec) = graph.tensors().next().unwrap();
        let random = |_| {
            seed = seed.wrapping_mul(1_664_525).wrapping_add(1_013_904_223);
            (seed >> 24) as u8
        };
        let file: Vec<u8> = (0..spec.ty().bytes()).map(random).collect();
        open(&[]).upload(&spec, file.clone().into()).unwrap();

        let packed = BUFFERS.take().pop().unwrap().lock().unwrap().clone();
        let expected = brisq_quant::decode_to_vec(dtype, &file).unwrap();
        for (index, &expected) in expected.iter().enumerate().filter(|(_, value)| value.is_finite()) {
            assert_eq!(value(format, &packed, index / COLS, index % COLS), expected, "{dtype}, value {index}");
        }
    }
}

#[test]
fn the_common_types_stay_at_their_size() {
    let widened: Vec<_> = DType::ALL.iter().filter(|&&dtype| Format::widens(dtype)).map(|dtype| dtype.name()).collect();
    assert_eq!(widened.join(" "), "PTQ1_0 IQ1_S IQ1_M IQ2_XXS IQ2_XS IQ2_S IQ3_XXS IQ3_S TQ1_0 NVFP4");
    assert_eq!(Format::of(DType::PTQ1_0).unwrap().bits_per_weight(), 2.125);
}

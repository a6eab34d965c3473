//! Packed weights, read as the documentation of `brisq_gpu::format` says, against the plain decoders.

use brisq_gpu::format::{Format, Grid, Groups, Levels, Scale, Signs, Subscales, TILE_ROWS};
use half::{bf16, f16};
use tensor_ir::{DType, Graph, Op};

use crate::idle::{BUFFERS, open};

const ROWS: usize = 19;
const COLS: usize = 512;

fn half(bytes: &[u8]) -> f32 {
    f16::from_le_bytes([bytes[0], bytes[1]]).to_f32()
}

fn value(format: Format, bytes: &[u8], row: usize, col: usize) -> f32 {
    if let Some(grid) = format.grid {
        return grid_value(format, grid, bytes, row, col);
    }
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

fn grid_value(format: Format, grid: Grid, bytes: &[u8], row: usize, col: usize) -> f32 {
    let high_bytes = if grid.signs == Signs::Shifts { 2 } else { 4 };
    let per_row = [COLS / 32 * grid.entries, COLS / 32 * high_bytes, COLS / 256 * 4, COLS / 32 * grid.extra_bytes];
    let (codebook, tiles) = bytes.split_at(grid.codebook_bytes());
    let cell = |plane: usize, index: usize| {
        let size = [4, high_bytes, 4, grid.extra_bytes][plane];
        let start = row / TILE_ROWS * per_row.iter().sum::<usize>() + per_row[..plane].iter().sum::<usize>();
        let cell = &tiles[start * TILE_ROWS + (index * TILE_ROWS + row % TILE_ROWS) * size..][..size];
        cell.iter().rfold(0, |number, &byte| number << 8 | usize::from(byte))
    };
    let (high, extra) = (cell(1, col / 32), cell(3, col / 32));
    let extras = match grid.signs {
        Signs::Shifts => high | extra << 16,
        Signs::All => extra,
        Signs::Even => high >> 28 | extra << 4,
    };
    let part = if format.subscales == Subscales::Halves { col / 16 % 2 } else { 0 };
    let mut nibble = extras >> (grid.entries * grid.top_bits + 4 * part) & 15;

    let entry_len = 32 / grid.entries;
    let entry = col / entry_len;
    let top = extras >> (entry % grid.entries * grid.top_bits) & ((1 << grid.top_bits) - 1);
    let index = (cell(0, entry / 4) >> (entry % 4 * 8) & 0xFF) | (top & 7) << 8;
    let (quad, place) = (col % 32 / 4, col % 4);
    let code = if grid.signs == Signs::Shifts {
        let is_down = if grid.top_bits == 4 { top >= 8 } else { nibble >= 8 };
        nibble &= 7;
        f32::from((codebook[4 * index + place] >> (quad % 2 * 2) & 0x18) + if is_down { 0 } else { 2 })
    } else {
        let bit = 8 * place + quad / 2 + 4 * (quad % 2);
        let parity = || (1..8).fold(0, |parity, step| parity ^ high >> (bit - 4 * step));
        let sign = if grid.signs == Signs::Even && bit >= 28 { parity() } else { high >> bit };
        f32::from(codebook[index * entry_len + col % entry_len]) * [1.0, -1.0][sign & 1]
    };
    let Levels::Linear { zero, .. } = format.levels else { panic!("{format:?}") };
    f32::from_bits(cell(2, col / 256) as u32) * (2 * nibble + 1) as f32 * (code - f32::from(zero))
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
        if let (Some(_), Levels::Linear { zero, .. }) = (format.grid, format.levels) {
            let Groups { codes, scales, .. } = Groups::new(dtype, &file).unwrap();
            for (index, &expected) in expected.iter().enumerate().filter(|(_, value)| value.is_finite()) {
                let level = f32::from(codes[index].cast_signed()) - f32::from(zero);
                assert_eq!(scales[index / format.group_len()] * level, expected, "{dtype} in groups, value {index}");
            }
        }
    }
}

#[test]
fn no_matrix_takes_more_than_1_3_times_its_size_in_the_file() {
    for &dtype in DType::ALL.iter().filter(|&&dtype| dtype != DType::I32) {
        // Among a real model's smallest, where a codebook weighs most.
        let mut graph = Graph::new();
        let operands = [graph.input(DType::F32, 1, 1024).unwrap(), graph.weight(dtype, 256, 1024).unwrap()];
        graph.add(Op::MatMul, &operands).unwrap();
        let (_, spec) = graph.tensors().next().unwrap();
        BUFFERS.take();
        open(&[]).upload(&spec, vec![0; spec.ty().bytes()].into()).unwrap();
        let held: usize = BUFFERS.take().iter().map(|buffer| buffer.lock().unwrap().len()).sum();
        assert!(10 * held <= 13 * spec.ty().bytes(), "{} takes {held} bytes", spec.ty());
    }
}

#[test]
fn each_part_of_a_split_matrix_has_the_codebook_and_fits_in_a_buffer() {
    let mut graph = Graph::new();
    let operands = [graph.input(DType::F32, 1, COLS).unwrap(), graph.weight(DType::IQ2_S, 200, COLS).unwrap()];
    graph.add(Op::MatMul, &operands).unwrap();
    let (_, spec) = graph.tensors().next().unwrap();
    open(&[("buffer-bytes", "20000")]).upload(&spec, vec![0; spec.ty().bytes()].into()).unwrap();
    let codebook = Format::of(DType::IQ2_S).unwrap().grid.unwrap().codebook();
    // Beside 8 KiB of codebook, four of the thirteen tiles of 2,688 bytes fit.
    let buffers = BUFFERS.take();
    assert_eq!(buffers.len(), 4);
    for buffer in buffers {
        let bytes = buffer.lock().unwrap();
        assert!(bytes.len() <= 20_000 && bytes.starts_with(&codebook));
    }
}

#[test]
fn each_format_is_named_for_a_type_that_has_it() {
    for format in Format::all() {
        let namesake = DType::ALL.iter().find(|dtype| dtype.name() == format.name);
        assert_eq!(namesake.and_then(|&dtype| Format::of(dtype)), Some(format));
    }
}

#[test]
fn the_common_types_stay_at_their_size() {
    let widened: Vec<_> = DType::ALL.iter().filter(|&&dtype| Format::widens(dtype)).map(|dtype| dtype.name()).collect();
    assert_eq!(widened.join(" "), "PTQ1_0 TQ1_0 NVFP4");
    assert_eq!(Format::of(DType::PTQ1_0).unwrap().bits_per_weight(), 2.125);
}

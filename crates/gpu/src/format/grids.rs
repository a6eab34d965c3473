//! The IQ1, IQ2 and IQ3 types, whose runs of values are entries of a codebook. [`Grid`] states their layout.

use brisq_quant::tables::{IQ1_GRID, IQ2_S_GRID, IQ2_XS_GRID, IQ2_XXS_GRID, IQ3_S_GRID, IQ3_XXS_GRID, even_signs};
use half::f16;
use tensor_ir::DType;

use super::blocks::{field, word};
use super::pack::Row;
use super::{Format, Levels, Scale, Subscales};

/// How a format's 8-bit codes and its subscales are stored, if the codes are entries of a codebook.
///
/// Each buffer starts with the [codebook](Self::codebook), and its tiles follow. So a kernel needs no other buffer, and
/// reads entries through the cache that serves the weights. Constant memory would serve one thread's entry at a time.
///
/// For each group of 32 values, a row has these cells. The `scales` plane is as in any format.
///
/// | Plane | Cells |
/// | --- | --- |
/// | `low` | A word for each four entries, with the low byte of each one's index |
/// | `high` | What [`Signs`] says. It may have bits to spare |
/// | `subscales` | One of [`extra_bytes`](Self::extra_bytes) |
///
/// The spare bits, and then those of the subscale cell, are the group's *extras*. From the lowest, they hold
/// [`top_bits`](Self::top_bits) more bits of each index, and then a nibble `n` for each subscale `s = 2·n + 1`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub struct Grid {
    dtype: DType,
    /// The entries in a group: four of eight values, or eight of four.
    pub entries: usize,
    /// An index's bits among the extras.
    pub top_bits: usize,
    /// What a cell of the `high` plane holds.
    pub signs: Signs,
    /// The size of a cell of the `subscales` plane: 0, 1 or 2.
    pub extra_bytes: usize,
}

/// What turns a codebook's entry into codes. The numbers are those of the constant `GRID_SIGNS`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Signs {
    /// 1: the cell is 16 spare bits, and an entry is one word `w`. Its two quads are `w & 0x18181818` and
    /// `w >> 2 & 0x18181818`, with 2 added to each code unless the entry is shifted down. That is said by the fourth of
    /// its top bits, or if it has only three, by the fourth bit of the group's nibble. Neither counts otherwise.
    Shifts = 1,
    /// 2: the cell is a word, and an entry is a word of magnitudes for each quad. Value `j` of the group's quad `q` is
    /// negated if bit `8·j + q / 2 + 4·(q % 2)` is set.
    All = 2,
    /// 3: the same, but the top four bits are spare. Each stands for the XOR of the bits 4, 8 and so on below it.
    Even = 3,
}

/// What [`Signs::Shifts`] adds to a level to make it a code.
const IQ1_ZERO: u8 = 9;

/// 32 values as a file has them.
struct Group {
    /// With the bit for its shift, if an entry has its own.
    indices: [u16; 8],
    /// For each eight values, a bit for each that is negated.
    signs: [u8; 4],
    /// With the bit for the shift, if the entries share one.
    nibbles: u8,
}

/// Finds the group with this number in a block.
type ReadGroup = fn(&[u8], usize) -> Group;

/// The format of one of these types.
pub(super) fn format(dtype: DType) -> Option<Format> {
    let (entries, top_bits, signs, extra_bytes, subscales) = match dtype {
        DType::IQ1_S => (4, 3, Signs::Shifts, 0, Subscales::Byte),
        DType::IQ1_M => (4, 4, Signs::Shifts, 1, Subscales::Halves),
        DType::IQ2_XXS => (4, 0, Signs::Even, 0, Subscales::Byte),
        DType::IQ2_XS => (4, 1, Signs::Even, 1, Subscales::Halves),
        DType::IQ2_S => (4, 2, Signs::All, 2, Subscales::Halves),
        DType::IQ3_XXS => (8, 0, Signs::Even, 0, Subscales::Byte),
        DType::IQ3_S => (8, 1, Signs::All, 2, Subscales::Byte),
        _ => return None,
    };
    Some(Format {
        name: dtype.name(),
        levels: Levels::Linear { step: 1, zero: if signs == Signs::Shifts { IQ1_ZERO } else { 0 } },
        low_bits: 8,
        high_bits: 0,
        scale: Scale::Float,
        scale_len: 256,
        subscales,
        grid: Some(Grid { dtype, entries, top_bits, signs, extra_bytes }),
    })
}

impl Grid {
    /// What each buffer starts with.
    pub fn codebook(&self) -> Vec<u8> {
        if self.signs != Signs::Shifts {
            return bytemuck::cast_slice(self.table()).to_vec();
        }
        let byte = |entry: &[i8; 8], place: usize| ((entry[place] + 1) << 3 | (entry[place + 4] + 1) << 5) as u8;
        IQ1_GRID.iter().flat_map(|entry| [0, 1, 2, 3].map(|place| byte(entry, place))).collect()
    }

    /// The length of the [codebook](Self::codebook), a multiple of 16.
    pub fn codebook_bytes(&self) -> usize {
        if self.signs == Signs::Shifts { 4 * IQ1_GRID.len() } else { self.table().len() }
    }

    /// The bytes that a group takes in the `low`, `high` and `subscales` planes.
    pub(super) fn group_bytes(&self) -> [usize; 3] {
        [self.entries, if self.signs == Signs::Shifts { 2 } else { 4 }, self.extra_bytes]
    }

    /// Appends a row of whole blocks, as a device holds it.
    pub(super) fn pack(&self, bytes: &[u8], row: &mut Row) {
        self.each_group(bytes, row, |group, row| {
            let indices = &group.indices[..self.entries];
            row.low.extend(indices.iter().map(|&index| index as u8));
            let append_top = |later: u32, &index: &u16| later << self.top_bits | u32::from(index >> 8);
            let extras = indices.iter().rfold(group.nibbles.into(), append_top);
            let (high, spare_bits) = match self.signs {
                Signs::Shifts => (extras, 16),
                Signs::All => (sign_word(group.signs), 0),
                Signs::Even => (sign_word(group.signs) & 0x0FFF_FFFF | extras << 28, 4),
            };
            row.high.extend_from_slice(&high.to_le_bytes()[..self.group_bytes()[1]]);
            row.subscales.extend_from_slice(&(extras >> spare_bits).to_le_bytes()[..self.extra_bytes]);
        });
    }

    /// Appends a row of whole blocks, as it would be held with its codes and subscales written out.
    pub(super) fn expand(&self, bytes: &[u8], subscales: Subscales, row: &mut Row) {
        let entry_len = 32 / self.entries;
        let nibble_mask = if self.signs == Signs::Shifts { 7 } else { 15 };
        let parts = if subscales == Subscales::Halves { 2 } else { 1 };
        self.each_group(bytes, row, |group, row| {
            for value in 0..32 {
                let index = usize::from(group.indices[value / entry_len]);
                let entry = self.table()[index % 2048 * entry_len + value % entry_len];
                let code = if self.signs == Signs::Shifts {
                    let is_down = index >= 2048 || group.nibbles & 8 != 0;
                    8 * (entry + 1) + if is_down { 0 } else { 2 }
                } else if group.signs[value / 8] >> (value % 8) & 1 == 1 {
                    -entry
                } else {
                    entry
                };
                row.low.push(code.cast_unsigned());
            }
            row.subscales.extend((0..parts).map(|part| 2 * (group.nibbles >> (4 * part) & nibble_mask) + 1));
        });
    }

    /// The entries' values, one after another.
    fn table(&self) -> &'static [i8] {
        match self.dtype {
            DType::IQ2_XXS => IQ2_XXS_GRID.as_flattened(),
            DType::IQ2_XS => IQ2_XS_GRID.as_flattened(),
            DType::IQ2_S => IQ2_S_GRID.as_flattened(),
            DType::IQ3_XXS => IQ3_XXS_GRID.as_flattened(),
            DType::IQ3_S => IQ3_S_GRID.as_flattened(),
            _ => IQ1_GRID.as_flattened(),
        }
    }

    /// Appends each block's scale, and has `append` do the rest for each of its groups.
    fn each_group(&self, bytes: &[u8], row: &mut Row, append: impl Fn(&Group, &mut Row)) {
        let (read, factor): (ReadGroup, f32) = match self.dtype {
            DType::IQ1_S => (iq1_s, 0.125),
            DType::IQ1_M => (iq1_m, 0.125),
            DType::IQ2_XXS => (iq2_xxs, 0.125),
            DType::IQ2_XS => (iq2_xs, 0.125),
            DType::IQ2_S => (iq2_s, 0.125),
            DType::IQ3_XXS => (iq3_xxs, 0.25),
            _ => (iq3_s, 1.0),
        };
        for block in bytes.chunks(self.dtype.block_bytes()) {
            let scattered = || (0..4).fold(0, |bits, index| bits | half(block, 48 + 2 * index) >> 12 << (4 * index));
            let d = if self.dtype == DType::IQ1_M { scattered() } else { half(block, 0) };
            row.scales.extend_from_slice(&(f16::from_bits(d).to_f32() * factor).to_le_bytes());
            for group in 0..8 {
                append(&read(block, group), row);
            }
        }
    }
}

/// Moves each sign to its place in [`Signs::All`].
fn sign_word(signs: [u8; 4]) -> u32 {
    // The product has a nibble's bit `j` at bit `8·j`.
    let spread = |nibble: u8| (u32::from(nibble) * 0x0020_4081) & 0x0101_0101;
    (0..4).fold(0, |word, run| word | (spread(signs[run] & 15) | spread(signs[run] >> 4) << 4) << run)
}

fn half(bytes: &[u8], at: usize) -> u16 {
    u16::from_le_bytes([bytes[at], bytes[at + 1]])
}

fn index(top: u8, low: u8) -> u16 {
    u16::from_le_bytes([low, top])
}

/// The indices of a group with four entries.
fn four(index: impl Fn(usize) -> u16) -> [u16; 8] {
    [index(0), index(1), index(2), index(3), 0, 0, 0, 0]
}

/// Four runs' signs, from seven bits for each.
fn four_even_signs(bits: u32) -> [u8; 4] {
    std::array::from_fn(|run| even_signs((bits >> (7 * run)) as u8))
}

fn iq1_s(block: &[u8], group: usize) -> Group {
    let bits = half(block, 34 + 2 * group);
    let indices = four(|run| index((bits >> (3 * run) & 7) as u8, block[2 + 4 * group + run]));
    Group { indices, signs: [0; 4], nibbles: (bits >> 12) as u8 }
}

fn iq1_m(block: &[u8], group: usize) -> Group {
    let indices = four(|run| index(field::<4>(&block[32..], 4 * group + run), block[4 * group + run]));
    let scales = (half(block, 48 + group / 2 * 2) >> (group % 2 * 6)) as u8;
    Group { indices, signs: [0; 4], nibbles: scales & 7 | (scales >> 3 & 7) << 4 }
}

fn iq2_xxs(block: &[u8], group: usize) -> Group {
    let bits = word(block, 6 + 8 * group);
    let indices = four(|run| block[2 + 8 * group + run].into());
    Group { indices, signs: four_even_signs(bits), nibbles: (bits >> 28) as u8 }
}

fn iq2_xs(block: &[u8], group: usize) -> Group {
    let bits = |run: usize| half(block, 2 + 8 * group + 2 * run);
    let signs = std::array::from_fn(|run| even_signs((bits(run) >> 9) as u8));
    Group { indices: four(|run| bits(run) & 511), signs, nibbles: block[66 + group] }
}

fn iq2_s(block: &[u8], group: usize) -> Group {
    let indices = four(|run| index(field::<2>(&block[66..], 4 * group + run), block[2 + 4 * group + run]));
    Group { indices, signs: word(block, 34 + 4 * group).to_le_bytes(), nibbles: block[74 + group] }
}

fn iq3_xxs(block: &[u8], group: usize) -> Group {
    let bits = word(block, 66 + 4 * group);
    let indices = std::array::from_fn(|quad| block[2 + 8 * group + quad].into());
    Group { indices, signs: four_even_signs(bits), nibbles: (bits >> 28) as u8 }
}

fn iq3_s(block: &[u8], group: usize) -> Group {
    let indices = std::array::from_fn(|quad| index(block[66 + group] >> quad & 1, block[2 + 8 * group + quad]));
    Group { indices, signs: word(block, 74 + 4 * group).to_le_bytes(), nibbles: field::<4>(&block[106..], group) }
}

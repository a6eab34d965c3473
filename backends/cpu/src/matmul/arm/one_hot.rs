//! The lookup kernel's sums for Q1_0, as dot products.
//!
//! A table's entry `15 − i` is minus its entry `i`. So a lookup is the dot product of the first eight entries and eight
//! codes, of which one is 1 or -1 and the others are zero. A block of 128 weights becomes one group of 256 codes.
//! Index 2, say, gives the code 1 at place 2, and index 13 gives -1 at place 2, since 13 is `15 − 2`.

use super::outer::Operands;
use crate::matmul::activations::{CHUNK, Group, Signed};
use crate::matmul::integer::Unpacked;
use crate::matmul::lookup::{self, BLOCK_BYTES, ENTRY_OFFSET, RECORD_BYTES, SCALES_BYTES, TABLES_BYTES};
use crate::simd::neon::Neon;
use crate::simd::{Simd, at, at_mut, kernel};

/// The code for an entry, by the exclusive or of its place and the index.
const CODES: [u8; 16] = [1, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, u8::MAX];
/// The places of a table's first four entries, and of the next four.
const PLACES: [u32; 2] = [0x0302_0100, 0x0706_0504];
/// Spreads 16 packed bytes, which belong to four rows of each panel, over a lane for each row, panel by panel.
const SPREAD: [u8; 64] = {
    let mut sources = [0; 64];
    let mut byte = 0;
    while byte < 64 {
        let panel = byte / 16;
        let row = byte / 4 % 4;
        sources[byte] = (4 * row + panel) as u8;
        byte += 1;
    }
    sources
};

pub(super) struct OneHot(pub(super) Neon<true>);

impl Operands for OneHot {
    type Codes = Signed<CHUNK>;
    const CHUNK_BYTES: usize = BLOCK_BYTES;
    const RECORD_BYTES: usize = RECORD_BYTES;

    fn unpack(&self, chunk: &[u8], into: &mut Unpacked<'_>) {
        let s = self.0;
        let block: &[u8; BLOCK_BYTES] = at(chunk, 0);
        kernel!(s, {
            into.scales[0] = lookup::scales(s, block);
            // A packed byte is two indices, and each index makes two quads of codes.
            let vectors = block[SCALES_BYTES..].as_chunks::<64>().0;
            for (vector, quads) in vectors.iter().zip(into.codes.as_chunks_mut::<4>().0) {
                for (run, packed) in vector.as_chunks::<16>().0.iter().enumerate() {
                    let bytes = s.lookup(packed, s.load_bytes(&SPREAD));
                    for (quad, panels) in quads.iter_mut().enumerate() {
                        let indices = s.field_8(bytes, quad / 2 * 4, 4);
                        let codes = s.to_bytes(s.lookup(&CODES, s.xor(indices, s.splat_32(PLACES[quad % 2]))));
                        for (panel, codes) in panels.iter_mut().zip(codes.as_chunks::<16>().0) {
                            *at_mut(panel, 16 * run) = *codes;
                        }
                    }
                }
            }
        });
    }

    #[inline(always)]
    fn quad(record: &[u8], quad: usize) -> [u8; 4] {
        let entries = u32::from_le_bytes(*at(record, quad / 2 * 16 + quad % 2 * 4));
        (entries ^ (ENTRY_OFFSET * 0x0101_0101)).to_le_bytes()
    }

    #[inline(always)]
    fn group(record: &[u8], _: usize) -> Group {
        Group { scale: f32::from_ne_bytes(*at(record, TABLES_BYTES)), start: 0, total: 0.0 }
    }
}

//! The sweep with `smmla`, which multiplies two rows by two tokens, eight values deep.
//!
//! The codes are zipped once for all tokens, and each two tokens once for all rows. Sums stay in the instruction's
//! order, as [`I8mm`]'s squares, to the end of the chunk. Each lane goes through the arithmetic of the other paths.

use bytemuck::{Pod, Zeroable, cast, cast_mut};

use crate::matmul::activations::{CHUNK, Codes, Group};
use crate::matmul::integer::Unpacked;
use crate::matmul::{Lookahead, PANELS, STRIP_ROWS, Sums};
use crate::simd::sdot::I8mm;
use crate::simd::{LANES, Simd, at, at_mut, kernel, tiles, unroll};

const TILE_PAIRS: usize = 3;
/// Half a panel.
const TILE_ROWS: usize = 8;

/// Two tokens' records, zipped.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C, align(16))]
struct Pair {
    /// Eight activations of one token, and then of the other.
    bytes: [[u8; 16]; CHUNK / 8],
    /// A square for each field of each [`Group`].
    starts: [[u32; 4]; CHUNK / LANES],
    scales: [[u32; 4]; CHUNK / LANES],
    totals: [[u32; 4]; CHUNK / LANES],
}

impl Pair {
    /// Takes whole records, also where the chunk is short: what lies beyond its end goes unused.
    #[inline(always)]
    fn fill<C: Codes>(&mut self, m: I8mm, records: &[u8]) {
        let (first, second) = records[..2 * C::RECORD_BYTES].split_at(C::RECORD_BYTES);
        for (run, zipped) in self.bytes.as_chunks_mut().0.iter_mut().enumerate() {
            *zipped = m.zip_halves(*at(first, 16 * run), *at(second, 16 * run));
        }
        for group in 0..CHUNK / C::GROUP {
            let a = Group::read(first, group);
            let b = Group::read(second, group);
            self.starts[group] = [a.start, a.start, b.start, b.start];
            self.scales[group] = cast([a.scale, a.scale, b.scale, b.scale]);
            if const { C::HAS_MIN } {
                self.totals[group] = cast([a.total, a.total, b.total, b.total]);
            }
        }
    }
}

/// Makes of each two quads of a panel eight codes of its first eight rows, and eight of the others.
pub(super) fn zip_codes(m: I8mm, codes: &mut [[[u8; 64]; PANELS]]) {
    let s = m.neon();
    for [first, second] in codes.as_chunks_mut().0 {
        for (first, second) in first.iter_mut().zip(second) {
            let [low, high] = m.zip_quads(s.load_bytes(first), s.load_bytes(second));
            *first = s.to_bytes(low);
            *second = s.to_bytes(high);
        }
    }
}

/// The codes have been through [`zip_codes`].
pub(super) fn sweep<C: Codes>(
    m: I8mm,
    unpacked: &Unpacked<'_>,
    groups: usize,
    records: &[u8],
    sums: &mut [[Sums; 2]],
    packed: &[u8],
) {
    kernel!(m, {
        let mut ahead = Lookahead::after(packed, STRIP_ROWS / TILE_ROWS * sums.len().div_ceil(TILE_PAIRS));
        let mut pairs = [Pair::zeroed(); TILE_PAIRS];
        tiles!(first, PAIRS in sums.len(), TILE_PAIRS => {
            let pairs = at_mut::<Pair, PAIRS>(&mut pairs, 0);
            for (index, pair) in (first..).zip(&mut *pairs) {
                pair.fill::<C>(m, &records[2 * index * C::RECORD_BYTES..]);
            }
            for tile in 0..STRIP_ROWS / TILE_ROWS {
                ahead.step();
                add_tile::<C, PAIRS>(m, unpacked, groups, tile, pairs, at_mut(sums, first));
            }
        })
    });
}

/// A chunk's products for the `tile`th eight rows and a few pairs of tokens.
#[inline(always)]
fn add_tile<C: Codes, const PAIRS: usize>(
    m: I8mm,
    unpacked: &Unpacked<'_>,
    groups: usize,
    tile: usize,
    pairs: &[Pair; PAIRS],
    sums: &mut [[Sums; 2]; PAIRS],
) {
    let s = m.neon();
    let panel = tile / 2 % PANELS;
    let half = tile % 2;
    let mut totals = [s.splat(0.0); PAIRS];
    unroll!(pair < PAIRS => {
        let [first, second] = tile_sums(&mut sums[pair], panel, half);
        totals[pair] = cast([m.zip_halves(first[0], second[0]), m.zip_halves(first[1], second[1])])
    });
    for group in 0..groups.min(CHUNK / C::GROUP) {
        let mut dots = [s.splat_32(0); PAIRS];
        unroll!(pair < PAIRS => dots[pair] = m.by_token(&pairs[pair].starts[group]));
        for step in 0..C::GROUP / 8 {
            let eight = group * C::GROUP / 8 + step;
            let codes = s.load_bytes(&unpacked.codes[2 * eight + half][panel]);
            unroll!(pair < PAIRS => dots[pair] = m.dot_squares(dots[pair], codes, &pairs[pair].bytes[eight]));
        }
        let scale = m.by_row(at(&unpacked.scales[group][panel], TILE_ROWS * half));
        unroll!(pair < PAIRS => {
            let scale = s.mul(scale, s.with_bits(m.by_token(&pairs[pair].scales[group])));
            totals[pair] = s.mul_add(s.to_float(dots[pair]), scale, totals[pair])
        });
        if const { C::HAS_MIN } {
            let min = m.by_row(at(&unpacked.mins[group][panel], TILE_ROWS * half));
            unroll!(pair < PAIRS => {
                totals[pair] = s.mul_add(min, s.with_bits(m.by_token(&pairs[pair].totals[group])), totals[pair])
            });
        }
    }
    unroll!(pair < PAIRS => {
        let ([first, second], squares) = (tile_sums(&mut sums[pair], panel, half), cast::<_, [[u8; 16]; 4]>(totals[pair]));
        [first[0], second[0]] = m.zip_halves(squares[0], squares[1]);
        [first[1], second[1]] = m.zip_halves(squares[2], squares[3])
    });
}

/// Two tokens' sums for half a panel, as two registers each.
#[inline(always)]
fn tile_sums([first, second]: &mut [Sums; 2], panel: usize, half: usize) -> [&mut [[u8; 16]; 2]; 2] {
    let start = TILE_ROWS * half;
    [
        cast_mut(at_mut::<f32, TILE_ROWS>(&mut first[panel], start)),
        cast_mut(at_mut::<f32, TILE_ROWS>(&mut second[panel], start)),
    ]
}

//! The integer kernel's sweep on Arm, whose 32 short registers call for a tile of another shape.
//!
//! A tile's integer sums and its float sums take up to 12 registers each. The floats reach memory once in a chunk.

mod one_hot;
mod outer;
mod pairs;

pub(super) use self::outer::sme_kernel;
use super::activations::{CHUNK, Codes, Group};
use super::integer::{Unpacked, add_group, dot};
use super::{Lookahead, PANELS, Sums};
use crate::simd::{Simd, at, at_mut, kernel, tiles, unroll};

/// With fewer tokens, zipping the codes for `smmla` costs more than it saves.
const FEWEST_FOR_PAIRS: usize = 4;

/// Adds the products of an unpacked chunk, whose codes it may reorder, and all tokens. It prefetches past `packed`.
pub(super) fn sweep<S: Simd, C: Codes>(
    s: S,
    unpacked: &mut Unpacked<'_>,
    groups: usize,
    records: &[u8],
    sums: &mut [Sums],
    packed: &[u8],
) {
    let Some(i8mm) = s.i8mm().filter(|_| sums.len() >= FEWEST_FOR_PAIRS) else {
        return sweep_singly::<S, C>(s, unpacked, groups, records, sums, packed);
    };
    let (pairs, odd) = sums.as_chunks_mut();
    if !odd.is_empty() {
        sweep_singly::<S, C>(s, unpacked, groups, &records[2 * pairs.len() * C::RECORD_BYTES..], odd, &[]);
    }
    pairs::zip_codes(i8mm, &mut unpacked.codes[..groups * C::GROUP / 4]);
    pairs::sweep::<C>(i8mm, unpacked, groups, records, pairs, packed);
}

fn sweep_singly<S: Simd, C: Codes>(
    s: S,
    unpacked: &Unpacked<'_>,
    groups: usize,
    records: &[u8],
    sums: &mut [Sums],
    packed: &[u8],
) {
    kernel!(s, {
        let mut ahead = Lookahead::after(packed, PANELS * sums.len().div_ceil(S::TILE_TOKENS));
        tiles!(token, TOKENS in sums.len(), S::TILE_TOKENS => {
            let records = &records[token * C::RECORD_BYTES..][..TOKENS * C::RECORD_BYTES];
            for panel in 0..PANELS {
                ahead.step();
                add_tile::<S, C, TOKENS>(s, unpacked, groups, panel, records, at_mut(sums, token));
            }
        })
    });
}

/// A chunk's products for one panel and a few tokens.
#[inline(always)]
fn add_tile<S: Simd, C: Codes, const TOKENS: usize>(
    s: S,
    unpacked: &Unpacked<'_>,
    groups: usize,
    panel: usize,
    records: &[u8],
    sums: &mut [Sums; TOKENS],
) {
    let mut totals = [s.splat(0.0); TOKENS];
    unroll!(token < TOKENS => totals[token] = s.load(&sums[token][panel]));
    for group in 0..groups.min(CHUNK / C::GROUP) {
        let of_token = |token: usize| Group::read(&records[token * C::RECORD_BYTES..], group);
        let mut dots = [s.splat_32(0); TOKENS];
        unroll!(token < TOKENS => dots[token] = s.splat_32(of_token(token).start));
        for run in 0..C::GROUP / 16 {
            let start = group * C::GROUP + 16 * run;
            unroll!(quad < 4 => {
                let codes = s.load_bytes(&unpacked.codes[start / 4 + quad][panel]);
                for (token, dots) in dots.iter_mut().enumerate() {
                    let bytes = at(records, token * C::RECORD_BYTES + start);
                    *dots = if const { S::HAS_SDOT } {
                        s.dot_quad(*dots, codes, bytes, quad)
                    } else {
                        dot::<S, C>(s, *dots, codes, at(bytes, 4 * quad))
                    };
                }
            });
        }
        let scale = s.load(&unpacked.scales[group][panel]);
        let min = s.load(&unpacked.mins[group][panel]);
        unroll!(token < TOKENS => totals[token] = add_group::<S, C>(s, totals[token], dots[token], scale, min, of_token(token)));
    }
    unroll!(token < TOKENS => sums[token][panel] = s.to_array(totals[token]));
}

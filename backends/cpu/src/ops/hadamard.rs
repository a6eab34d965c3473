//! The fast Hadamard transform: for each power of two below the block's size, butterflies of values that far apart.
//!
//! Those within a vector exchange lanes. The others go two distances to a pass, which halves the stores.

use crate::simd::{LANES, Simd, kernel};

type Vector = [f32; LANES];

pub(super) fn transform<S: Simd>(s: S, block: usize, x: &[f32], result: &mut [f32]) {
    let size = (block as f32).sqrt().recip();
    kernel!(s, {
        if block < LANES {
            for (result, x) in result.chunks_mut(LANES).zip(x.chunks(LANES)) {
                s.store_some(within_vector(s, s.mul(s.load_some(x), s.splat(size)), block), result);
            }
            return;
        }
        let vectors = result.as_chunks_mut().0;
        for (vector, x) in vectors.iter_mut().zip(x.as_chunks().0) {
            *vector = s.to_array(within_vector(s, s.mul(s.load(x), s.splat(size)), LANES));
        }
        let mut distance = 1;
        while 4 * distance * LANES <= block {
            vectors.chunks_exact_mut(4 * distance).for_each(
                #[inline(always)]
                |run| two_distances(s, run),
            );
            distance *= 4;
        }
        if 2 * distance * LANES == block {
            for run in vectors.chunks_exact_mut(2 * distance) {
                let (first, second) = run.split_at_mut(distance);
                for (first, second) in first.iter_mut().zip(second) {
                    let [sum, difference] = butterfly(s, s.load(first), s.load(second));
                    *first = s.to_array(sum);
                    *second = s.to_array(difference);
                }
            }
        }
    });
}

#[inline(always)]
fn within_vector<S: Simd>(s: S, mut values: S::F, block: usize) -> S::F {
    const SIGNS: [Vector; 4] = [signs(1), signs(2), signs(4), signs(8)];
    for (step, signs) in SIGNS.iter().enumerate() {
        if 1 << step < block {
            values = s.mul_add(values, s.load(signs), s.swap_lanes(values, 1 << step));
        }
    }
    values
}

/// -1 for the second lane of each butterfly, and 1 for the first.
const fn signs(distance: usize) -> Vector {
    let mut signs = [1.0; LANES];
    let mut lane = 0;
    while lane < LANES {
        if lane & distance != 0 {
            signs[lane] = -1.0;
        }
        lane += 1;
    }
    signs
}

/// The butterflies between the quarters of a run, and then those between its halves.
#[inline(always)]
fn two_distances<S: Simd>(s: S, run: &mut [Vector]) {
    let quarter = run.len() / 4;
    for index in 0..quarter {
        let places = [index, quarter + index, 2 * quarter + index, 3 * quarter + index];
        let low = butterfly(s, s.load(&run[places[0]]), s.load(&run[places[1]]));
        let high = butterfly(s, s.load(&run[places[2]]), s.load(&run[places[3]]));
        for half in 0..2 {
            let [sum, difference] = butterfly(s, low[half], high[half]);
            run[places[half]] = s.to_array(sum);
            run[places[2 + half]] = s.to_array(difference);
        }
    }
}

#[inline(always)]
fn butterfly<S: Simd>(s: S, a: S::F, b: S::F) -> [S::F; 2] {
    [s.add(a, b), s.sub(a, b)]
}

//! Cuts a list of launches into submissions that are short enough for a GPU's watchdog.

use brisq_gpu::kernel::Kernel;
use tensor_ir::PAGE_TOKENS;

use crate::parameters;

/// A kernel that waits for memory takes about as long for each value as this much arithmetic would.
const FLOP_FOR_A_LOAD: u64 = 8;

/// A bound on a launch's arithmetic, or on what it could have done while it waited for memory.
pub(crate) fn flop(kernel: Kernel, words: &[u32], extent: [u32; 3]) -> u64 {
    let first_word = |name| parameters::first_word(kernel.signature().parameters, words, name).into();
    let for_each_unit: u64 = match kernel {
        // The tiling starts with the values in a row.
        Kernel::Gemm(_) => 2 * first_word("tiling"),
        Kernel::Gemv { .. } => FLOP_FOR_A_LOAD * first_word("tiling"),
        // A recording serves contexts of every length, and the longest fills the pool.
        Kernel::Attend { dim, queries, .. } => {
            let pages = u64::div_ceil(first_word("page_count"), first_word("splits"));
            pages * (4 * dim * queries * PAGE_TOKENS) as u64
        }
        _ => FLOP_FOR_A_LOAD,
    };
    extent.into_iter().fold(for_each_unit, |flop, count| flop.saturating_mul(count.into()))
}

/// Some of a launch's workgroups.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Slice {
    pub(crate) first: [u32; 3],
    pub(crate) groups: [u32; 3],
    pub(crate) flop: u64,
}

/// What one dispatch and one submission may hold.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Bounds {
    pub(crate) flop: u64,
    /// The device's limit on a dispatch's workgroups in each dimension.
    pub(crate) groups_in_a_row: u32,
    /// With fewer workgroups than this, a dispatch would leave some of the device idle and hardly end sooner.
    pub(crate) least_groups: u32,
}

impl Bounds {
    /// Halves a launch along its longest dimension until each slice is within bounds.
    pub(crate) fn slices(&self, whole: Slice) -> Vec<Slice> {
        let axis = (0..3).max_by_key(|&axis| whole.groups[axis]).unwrap_or_default();
        let len = whole.groups[axis];
        let groups: u64 = whole.groups.into_iter().map(u64::from).product();
        let is_too_long = whole.flop > self.flop && groups >= 2 * u64::from(self.least_groups);
        if len <= self.groups_in_a_row && !is_too_long {
            return vec![whole];
        }
        let mut front = whole;
        front.groups[axis] = len / 2;
        front.flop = whole.flop / u64::from(len) * u64::from(len / 2);
        let mut back = whole;
        back.first[axis] += len / 2;
        back.groups[axis] -= len / 2;
        back.flop -= front.flop;
        [self.slices(front), self.slices(back)].concat()
    }

    /// Groups dispatches in order. One that is over the bound has a submission to itself.
    pub(crate) fn submissions<T>(&self, dispatches: Vec<T>, flop: impl Fn(&T) -> u64) -> Vec<Vec<T>> {
        let mut submissions: Vec<Vec<T>> = Vec::new();
        let mut sum = 0_u64;
        for dispatch in dispatches {
            sum = sum.saturating_add(flop(&dispatch));
            match submissions.last_mut() {
                Some(last) if sum <= self.flop => last.push(dispatch),
                _ => {
                    sum = flop(&dispatch);
                    submissions.push(vec![dispatch]);
                }
            }
        }
        submissions
    }
}

#[cfg(test)]
mod tests {
    use std::collections::HashSet;

    use brisq_gpu::format::Format;
    use tensor_ir::DType;

    use super::*;

    const GIGA: u64 = 1_000_000_000;
    const BOUNDS: Bounds = Bounds { flop: 20 * GIGA, groups_in_a_row: 65_535, least_groups: 256 };

    #[test]
    fn a_large_product_is_cut_to_the_bound() {
        let kernel = Kernel::Gemm(Format::of(DType::Q4_K).unwrap());
        let fields = kernel.signature().parameters.fields;
        let mut words = vec![0; parameters::len(fields)];
        words[parameters::len(&fields[..fields.iter().position(|field| field.0 == "tiling").unwrap()])] = 4096;
        let flop = flop(kernel, &words, [151_936, 512, 1]);
        assert_eq!(flop, 2 * 4096 * 151_936 * 512);

        let slices = BOUNDS.slices(Slice { first: [0; 3], groups: [2374, 8, 1], flop });
        assert!(slices.iter().all(|slice| slice.flop <= BOUNDS.flop), "{slices:?}");
        assert_eq!(slices.iter().map(|slice| slice.flop).sum::<u64>(), flop);
    }

    #[test]
    fn slices_cover_each_workgroup_once_within_the_devices_limit() {
        let bounds = Bounds { flop: 100, groups_in_a_row: 7, least_groups: 4 };
        for (groups, flop) in [([1, 1, 1], 1000), ([30, 1, 1], 0), ([3, 20, 9], 5000), ([8, 8, 8], 101)] {
            let mut seen = HashSet::new();
            for Slice { first, groups: [width, height, depth], .. } in
                bounds.slices(Slice { first: [0; 3], groups, flop })
            {
                assert!(width.max(height).max(depth) <= 7);
                for index in 0..width * height * depth {
                    let place = [
                        first[0] + index % width,
                        first[1] + index / width % height,
                        first[2] + index / width / height,
                    ];
                    assert!((0..3).all(|axis| place[axis] < groups[axis]) && seen.insert(place), "{place:?}");
                }
            }
            assert_eq!(seen.len() as u32, groups.iter().product());
        }
    }

    #[test]
    fn a_submission_ends_before_it_passes_the_bound() {
        let submissions = BOUNDS.submissions(vec![30, 5, 15, 1, 25, 2, 2], |gflop| gflop * GIGA);
        assert_eq!(submissions, [vec![30], vec![5, 15], vec![1], vec![25], vec![2, 2]]);
    }
}

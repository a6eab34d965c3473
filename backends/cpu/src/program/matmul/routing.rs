//! The order in which experts take their tokens.

use tensor_ir::{Result, Value};

use crate::program::check_ids;

/// Sorts the choices by expert, so that each expert's matrices are read once for all its tokens.
pub(super) struct Routing {
    pub(super) ids: Value,
    /// For each place, its choice's index in `ids`.
    pub(super) order: Vec<usize>,
    /// For each expert, the end of its places.
    pub(super) ends: Vec<usize>,
}

impl Routing {
    pub(super) fn sort(&mut self, ids: &[u32]) -> Result<()> {
        check_ids("ExpertMatMul", ids, self.ends.len())?;
        self.ends.fill(0);
        for &id in ids.iter() {
            self.ends[id as usize] += 1;
        }
        // Each count becomes its expert's start, and filling moves that on to its end.
        let mut start = 0;
        for count in self.ends.iter_mut() {
            let pairs = *count;
            *count = start;
            start += pairs;
        }
        for (choice, &id) in ids.iter().enumerate() {
            self.order[self.ends[id as usize]] = choice;
            self.ends[id as usize] += 1;
        }
        Ok(())
    }
}

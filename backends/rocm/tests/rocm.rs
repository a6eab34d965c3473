//! The backend on a stand-in for HIP.

use brisq_stand_in::StandIn;
use brisq_stand_in::checks::{self, SAMPLE_CASES};

const WAVES_OF_32: usize = 0;
const WAVES_OF_64: usize = 1;

brisq_stand_in::driver_tests!(brisq_rocm::plugin);

fn conforms(index: usize, filters: &[&str]) {
    let stand_in = StandIn::get(env!("CARGO_TARGET_TMPDIR"));
    checks::conforms(&stand_in, brisq_rocm::plugin(), index, &[], filters);
}

#[test]
#[ignore = "needs g++ 12"]
fn a_sample_of_cases_conforms_at_both_wave_sizes() {
    conforms(WAVES_OF_32, SAMPLE_CASES);
    conforms(WAVES_OF_64, SAMPLE_CASES);
}

#[test]
#[ignore = "builds every kernel"]
fn slow_every_case_conforms_at_both_wave_sizes() {
    conforms(WAVES_OF_32, &[""]);
    conforms(WAVES_OF_64, &[""]);
}

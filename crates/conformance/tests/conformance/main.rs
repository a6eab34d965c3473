//! The interpreter against answers worked out on paper, and the suite against backends with known faults.

mod by_hand;
mod faults;
mod speed;
mod suite;

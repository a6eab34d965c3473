//! The backend on a stand-in for CANN, which is in `tests/stand_in`.
#![cfg(target_os = "linux")]

mod conformance;
mod decoder;
mod running;
mod setup;
mod stand_in;
mod strictness;
mod weights;

//! A small graph of coarse tensor ops, with backends as plugins.

mod bytes;
mod dtype;

pub use bytes::Bytes;
pub use dtype::DType;

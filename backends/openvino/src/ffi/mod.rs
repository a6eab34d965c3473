//! OpenVINO's C API, and the memory that it shares with this process, made safe.
//!
//! The `openvino` crate can't make a tensor over memory that exists already, on which weights and KV pages depend.
#![allow(unsafe_code)]

mod api;
mod core;
mod memory;
mod model;

pub(crate) use self::api::Release;
pub(crate) use self::core::Core;
pub(crate) use self::memory::{Mapping, Memory};
pub(crate) use self::model::{Model, View};

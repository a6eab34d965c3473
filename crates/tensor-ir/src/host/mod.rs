//! The host's side: safe types over a plugin's table. They keep the rules of [`crate::abi`].
#![allow(unsafe_code)]

mod device;
mod plugin;
mod program;

pub use device::{Device, Tensor};
pub use plugin::Plugin;
pub use program::{Element, Program};

use crate::Result;
use crate::abi::{self, Handle, Sink};

/// A plugin's object.
#[derive(Clone, Copy)]
struct Object(Handle);

// SAFETY: the ABI lets any thread use a handle, and the device's lock keeps calls from overlapping.
unsafe impl Send for Object {}
// SAFETY: as above.
unsafe impl Sync for Object {}

impl Object {
    fn create(call: impl FnOnce(*mut Handle, Sink) -> u32) -> Result<Self> {
        let mut handle = std::ptr::null_mut();
        abi::checked(|error| call(&mut handle, error))?;
        Ok(Self(handle))
    }
}

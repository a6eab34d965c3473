//! What must be asked of the system's own API, since wgpu doesn't tell.

#![allow(unsafe_code)]

#[cfg(target_vendor = "apple")]
mod metal;
#[cfg(not(target_vendor = "apple"))]
mod vulkan;

#[cfg(target_vendor = "apple")]
pub(crate) use self::metal::*;
#[cfg(not(target_vendor = "apple"))]
pub(crate) use self::vulkan::*;

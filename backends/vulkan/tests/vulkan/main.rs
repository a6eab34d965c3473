//! Tests on the first Vulkan device. `cargo xtask vulkan` runs them on lavapipe.

mod on_vulkan;

//! The OpenVINO backend, for Intel's GPUs and NPUs, and for any processor. A graph is translated to OpenVINO's IR in
//! memory, with compressed weights. OpenVINO is found and loaded at run time.
//!
//! It declines the ops of experts and of recurrent layers. It takes these options:
//!
//! | Option | Meaning |
//! | --- | --- |
//! | `shapes` | `dynamic`, or `static` for a model for each class of sizes, which is the default on an NPU |
//! | `precision` | `f32`, or `f16`, which is all that an NPU has |
//! | `weight-bits` | The narrowest codes that OpenVINO is given: 2, 4 or 8 |
//! | `cache-bytes` | The most that compiled models take on disk. Zero turns their cache off |
//! | `self-check` | `true` or `false` overrides whether the device's results are checked when it is first opened |
//! | `threads` | The threads of the CPU device |
//! | `openvino.NAME` | Sets that property of the device |

mod backend;
mod compiler;
mod devices;
mod ffi;
mod ir;
mod layout;
mod pool;
mod run;
mod search;
mod settings;
mod store;
mod translate;
mod weight;

use tensor_ir::Plugin;

tensor_ir::export_backend!(backend::OpenVino);

/// The backend, linked in.
pub fn plugin() -> Plugin {
    Plugin::linked::<backend::OpenVino>()
}

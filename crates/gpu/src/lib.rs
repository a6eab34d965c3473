//! What brisq's GPU backends share. A backend implements [`Device`] and the kernels of the [catalogue](kernel), and
//! [`Gpu`] makes a [`tensor_ir::backend::Backend`] of it.
//!
//! | This crate | The backend |
//! | --- | --- |
//! | Packs weights into one [layout](mod@format), and splits large tensors | Allocates, writes and reads buffers |
//! | Fuses ops, plans memory, and lists the launches for each class of sizes | Records a list once, and replays it |
//! | Checks every id before a run, so kernels check none | Builds each kernel, and chooses its workgroups |
//! | Keeps a [`KernelCache`], and checks an unproven device on its first use | Reports errors, and never panics |
//!
//! Every backend takes these options:
//!
//! | Option | Meaning |
//! | --- | --- |
//! | `self-check` | `true` or `false` overrides whether the device's results are checked on first use |
//! | `plain-kernels` | `true` builds every kernel with [`Device::build_plain`] |
//! | `buffer-bytes` | A lower limit than the device's on the size of a buffer |
//! | `tensor-bytes` | The size past which matrices and states are split, as far as they can be |

mod backend;
mod built;
mod cache;
mod device;
pub mod format;
pub mod kernel;
mod libraries;
mod plan;
mod run;
mod self_check;
mod tensor;
mod tuning;
mod vendor_library;

pub use backend::{Gpu, option};
pub use cache::KernelCache;
pub use device::{Device, Launch, Limits, Purpose};
pub use plan::{launches, launches_within};
pub use self_check::{cases_that_check, check_once};
pub use tuning::{Tunable, Tuning};
pub use vendor_library::Library;

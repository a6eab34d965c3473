//! brisq's backend for Huawei's Ascend 910B and 310P, on Linux. It builds with no SDK, and loads CANN when it starts.
//!
//! A graph is lowered to a list of `aclnn` operators for each shape of run. A short run that comes again is captured
//! with ACL Graph and replayed. The backend has run only on a stand-in for CANN, never on an NPU.
//!
//! | Option | Meaning |
//! | --- | --- |
//! | `graphs=false` | Launches operators one by one |
//! | `fused=false` | Builds rope and attention from simpler operators on the 910B too |
//! | `quantized=false` | Holds quantized weights as F16 |
//! | `self-check` | `false` leaves out the first check of the device's results, and `true` repeats it |

mod acl;
mod backend;
mod chip;
mod lower;
mod run;
mod view;
mod weights;

use tensor_ir::Plugin;

use crate::backend::Ascend;

tensor_ir::export_backend!(Ascend);

/// The backend, linked in.
pub fn plugin() -> Plugin {
    Plugin::linked::<Ascend>()
}

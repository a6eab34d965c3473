//! The OpenCL backend, for any device with OpenCL 1.2 or later. On Qualcomm's Adreno, Q1_0, Q2_0, Q4_0, Q4_K and Q6_K
//! get kernels of their own. The driver's library is loaded at run time.
//!
//! It takes [`brisq_gpu`]'s options, and these:
//!
//! | Option | Meaning |
//! | --- | --- |
//! | `kernels` | `adreno` or `general`. The default, `auto`, goes by the device |
//! | `extensions` | `false` does without subgroups and integer dot products |
//! | `workgroup-size` | The most threads in a workgroup: 64, 128 or 256 |

mod compiler;
mod device;
mod discovery;
mod driver;
mod features;
mod settings;
mod sizes;
mod source;
mod tiles;

use tensor_ir::Plugin;

type OpenCl = brisq_gpu::Gpu<device::Device>;

tensor_ir::export_backend!(OpenCl);

/// The backend, linked in.
pub fn plugin() -> Plugin {
    Plugin::linked::<OpenCl>()
}

//! The backend on this machine's first OpenCL device, and on Oclgrind. `cargo xtask opencl` installs both.

mod on_opencl;

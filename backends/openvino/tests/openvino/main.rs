//! The backend on OpenVINO's CPU device. `cargo xtask openvino` installs it.

mod on_openvino;

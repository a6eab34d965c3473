//! The CPU backend behind the plugin's entry point.

#[cfg(not(feature = "plugin"))]
tensor_ir::export_backend!(always brisq_cpu::Cpu);

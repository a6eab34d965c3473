//! The CPU backend behind the plugin's entry point.

#[cfg(not(feature = "plugin"))]
#[allow(unsafe_code)]
#[unsafe(no_mangle)]
extern "C" fn tensor_ir_backend() -> *const tensor_ir::abi::Table {
    brisq_cpu::plugin().table()
}

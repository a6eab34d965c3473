//! Prints the kernel library's source, for `cargo xtask` to compile.

use std::io::Write;

fn main() -> std::io::Result<()> {
    std::io::stdout().write_all(brisq_sycl::library_source().as_bytes())
}

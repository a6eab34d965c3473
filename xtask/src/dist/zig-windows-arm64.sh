#!/bin/sh
# Links through cargo-zigbuild, which would drop rustc's list of a DLL's exports. Zig would then export every symbol,
# and there are more than a DLL may have. It does read that list if it comes as an input file.
for argument; do
    shift
    case $argument in -Wl,*.def) argument=${argument#-Wl,} ;; esac
    set -- "$@" "$argument"
done
exec "${CARGO_ZIGBUILD_PYTHON_PATH%/*}/cargo-zigbuild" zig cc -- -fno-sanitize=all -target aarch64-windows-gnu "$@"

// Ends every submission, so that the host can tell how many ran to their end.

@group(0) @binding(0) var<storage, read_write> count: u32;

@compute @workgroup_size(1)
fn entry() {
    count += 1u;
}

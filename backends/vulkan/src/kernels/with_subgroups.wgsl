// The value of the thread whose number differs by `mask`, which is below LANES. Every driver fills subgroups with
// consecutive threads of a one-dimensional workgroup, and the self-check would catch one that didn't.
fn partner(v: vec4f, mask: u32) -> vec4f {
    return subgroupShuffleXor(v, mask);
}

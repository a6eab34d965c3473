// LANES is one, so no thread has a partner.
fn partner(v: vec4f, mask: u32) -> vec4f {
    return v;
}

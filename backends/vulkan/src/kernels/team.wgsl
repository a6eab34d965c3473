// Reductions over a team: `size` consecutive threads, a power of two. The whole workgroup must take part.
// Subgroups do as much as the narrowest can, and shared memory the rest.

var<workgroup> team_parts: array<vec4f, (THREADS + LANES - 1u) / LANES>;

fn join(a: vec4f, b: vec4f, is_max: bool) -> vec4f {
    return select(a + b, max(a, b), is_max);
}

fn across_lanes(own: vec4f, size: u32, is_max: bool) -> vec4f {
    var v = own;
    for (var mask = 1u; mask < min(size, LANES); mask *= 2u) {
        v = join(v, partner(v, mask), is_max);
    }
    return v;
}

fn across_team(own: vec4f, size: u32, is_max: bool) -> vec4f {
    var v = across_lanes(own, size, is_max);
    if size > LANES {
        workgroupBarrier();
        if thread % LANES == 0u {
            team_parts[thread / LANES] = v;
        }
        workgroupBarrier();
        let first = thread / size * size / LANES;
        v = team_parts[first];
        for (var part = 1u; part < size / LANES; part++) {
            v = join(v, team_parts[first + part], is_max);
        }
    }
    return v;
}

fn team_sum(v: f32, size: u32) -> f32 {
    return across_team(vec4(v), size, false).x;
}

fn team_max(v: f32, size: u32) -> f32 {
    return across_team(vec4(v), size, true).x;
}

struct Rounded {
    codes: vec4i,
    scale: f32,
}

// Eight threads round 32 values to bytes.
fn round_quad(v: vec4f) -> Rounded {
    let size = abs(v);
    let largest = team_max(max(max(size.x, size.y), max(size.z, size.w)), 8u);
    let inverse = select(0.0, 127.0 / largest, largest > 1e-30);
    return Rounded(vec4i(round(v * inverse)), largest / 127.0);
}

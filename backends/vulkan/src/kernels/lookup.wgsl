var<storage> ids: array<u32>;
var<storage, read_write> y: array<f32>;

fn quad_of_row(row: u32, col: u32) -> vec4f {
    let cells = weights_step(row, col / STEP_LEN);
    if IS_FLOAT {
        return unpack_floats(cells, col / 4u % 2u);
    }
    let group = unpack_group(cells, col % STEP_LEN / 32u);
    let half = col / 16u % 2u;
    let quad = levels(select(group.first, group.second, half == 1u))[col / 4u % 4u];
    // A GPU reads MXFP4's two subnormal scales as zero, though most of their multiples are normal.
    let bits = bitcast<u32>(group.scale.x);
    if SCALE == 4u && bits < 0x00800000u {
        return ldexp(vec4f(unpack4xI8(quad)) * f32(bits >> 21u) / 4.0, vec4(-126));
    }
    return group.scale[half] * vec4f(unpack4xI8(quad)) - group.least[half];
}

fn main(group: vec3u) {
    let row = group.y;
    let col = 4u * (group.x * THREADS + thread);
    if row >= run[p.rows_at] || col >= p.cols {
        return;
    }
    var id = row - p.first;
    if has(p.ids) {
        id = ids[at(p.ids, row, group.z)] - p.first;
    }
    if id < p.count {
        let v = quad_of_row(id / p.expert_rows * p.expert_stride + id % p.expert_rows, col);
        for (var i = 0u; i < min(p.cols - col, 4u); i++) {
            y[at(p.y, row, group.z * p.cols + col + i)] = v[i];
        }
    }
}

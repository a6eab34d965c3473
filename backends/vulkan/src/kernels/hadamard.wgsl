var<storage> x: array<f32>;

var<workgroup> block: array<vec4f, MAX_HADAMARD / 4u>;

fn main(group: vec3u) {
    let row = group.y;
    if row >= run[p.rows_at] {
        return;
    }
    let first = group.x * p.block;
    let quads = ceil_div(p.block, 4u);
    // The first two rounds of butterflies are within a quad. Zeros make them serve smaller blocks too.
    for (var quad = thread; quad < quads; quad += THREADS) {
        let cols = quad_cols(4u * quad, p.block);
        var v = select(vec4(0.0), x_quad(at(p.x, row, first) + cols), QUAD < vec4(p.block));
        v = v.xxzz + v.yyww * vec4(1.0, -1.0, 1.0, -1.0);
        block[quad] = vec4(v.xy + v.zw, v.xy - v.zw);
    }
    workgroupBarrier();
    for (var reach = 1u; reach < quads; reach *= 2u) {
        for (var pair = thread; pair < quads / 2u; pair += THREADS) {
            let low = 2u * pair - (pair & (reach - 1u));
            let a = block[low];
            let b = block[low + reach];
            block[low] = a + b;
            block[low + reach] = a - b;
        }
        workgroupBarrier();
    }
    for (var done = 0u; done < quads; done += THREADS) {
        let v = block[min(done + thread, quads - 1u)] * inverseSqrt(f32(p.block));
        emit(row, first + 4u * (done + thread), first + p.block, v);
    }
}

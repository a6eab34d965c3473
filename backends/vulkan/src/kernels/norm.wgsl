var<storage> x: array<f32>;
var<storage> scale: array<f32>;

// Four values of the run at `start`, less `centre`, with zeros past its end.
fn centred(start: u32, col: u32, centre: f32) -> vec4f {
    return select(vec4(0.0), x_quad(start + quad_cols(col, p.width)) - centre, col + QUAD < vec4(p.width));
}

fn main(group: vec3u) {
    let row = group.y;
    if row >= run[p.rows_at] {
        return;
    }
    let first = group.x * p.width;
    let start = at(p.x, row, first);
    var centre = 0.0;
    if p.centred == 1u {
        for (var col = 4u * thread; col < p.width; col += 4u * THREADS) {
            centre += total(centred(start, col, 0.0));
        }
        centre = team_sum(centre, THREADS) / f32(p.width);
    }
    var squares = 0.0;
    for (var col = 4u * thread; col < p.width; col += 4u * THREADS) {
        let v = centred(start, col, centre);
        squares += dot(v, v);
    }
    let factor = inverseSqrt(team_sum(squares, THREADS) * p.factor + p.eps);

    for (var done = 0u; done < p.width; done += 4u * THREADS) {
        let col = done + 4u * thread;
        let cols = quad_cols(col, p.width);
        var v = centred(start, col, centre) * factor;
        if has(p.scale) {
            v *= scale_quad(p.scale.at + cols);
        }
        emit(row, first + col, first + p.width, last_stage(row, first + cols, v));
    }
}

var<storage> partials: array<f32>;
var<storage> sinks: array<f32>;

// A softmax so far, for each of four values. They are in different heads if a head's width is odd.
struct Partial {
    top: vec4f,
    weight_sum: vec4f,
    sum: vec4f,
}

// `starts` says where the heads' first splits are, and `cols` which of their values are wanted.
fn split_at(starts: vec4u, cols: vec4u, split: u32) -> Partial {
    let words = starts + min(split, p.splits - 1u) * (p.dim + 2u);
    let weight_sum = select(vec4(0.0), partials_quad(words + 1u), split < p.splits);
    let is_empty = weight_sum == vec4(0.0);
    let top = select(partials_quad(words), vec4(LOWEST), is_empty);
    return Partial(top, weight_sum, select(partials_quad(words + 2u + cols), vec4(0.0), is_empty));
}

fn merged(a: Partial, b: Partial) -> Partial {
    let top = max(a.top, b.top);
    let of_a = exp(max(a.top - top, vec4(-100.0)));
    let of_b = exp(max(b.top - top, vec4(-100.0)));
    return Partial(top, a.weight_sum * of_a + b.weight_sum * of_b, a.sum * of_a + b.sum * of_b);
}

fn main(group: vec3u) {
    let row = group.y;
    if row >= run[p.rows_at] {
        return;
    }
    let col = 4u * (group.x * THREADS + thread);
    let heads = quad_cols(col, p.cols) / p.dim;
    let cols = quad_cols(col, p.cols) - heads * p.dim;
    let starts = at(p.partials, row, 0u) + heads * p.splits * (p.dim + 2u);
    var whole = split_at(starts, cols, 0u);
    // Four at a time, so that their loads overlap.
    for (var split = 1u; split < p.splits; split += 4u) {
        let first = merged(split_at(starts, cols, split), split_at(starts, cols, split + 1u));
        let second = merged(split_at(starts, cols, split + 2u), split_at(starts, cols, split + 3u));
        whole = merged(whole, merged(first, second));
    }
    if has(p.sinks) {
        whole = merged(whole, Partial(sinks_quad(p.sinks.at + heads), vec4(1.0), vec4(0.0)));
    }
    emit(row, col, p.cols, whole.sum / whole.weight_sum);
}

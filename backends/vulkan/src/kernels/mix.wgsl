var<storage> x: array<f32>;
var<storage> scores: array<f32>;
var<storage> ids: array<u32>;
var<storage, read_write> y: array<f32>;

fn chosen_score(row: u32, choice: u32) -> f32 {
    return scores[at(p.scores, row, ids[at(p.ids, row, choice)])];
}

// One of the scores that the softmax is over.
fn rival_score(row: u32, index: u32) -> f32 {
    if p.experts == 0u {
        return chosen_score(row, index);
    }
    return scores[at(p.scores, row, index)];
}

fn main(group: vec3u) {
    let row = group.y;
    if row >= run[p.rows_at] {
        return;
    }
    let rivals = select(p.experts, p.choices, p.experts == 0u);
    var top = LOWEST;
    for (var index = thread; index < rivals; index += THREADS) {
        top = max(top, rival_score(row, index));
    }
    top = team_max(top, THREADS);
    var sum = 0.0;
    for (var index = thread; index < rivals; index += THREADS) {
        sum += exp(rival_score(row, index) - top);
    }
    sum = team_sum(sum, THREADS);

    let col = group.x * THREADS + thread;
    if col < p.cols {
        var v = 0.0;
        for (var choice = 0u; choice < p.choices; choice++) {
            v += exp(chosen_score(row, choice) - top) * x[at(p.x, row, choice * p.cols + col)];
        }
        y[at(p.y, row, col)] = last_stage(row, vec4(col), vec4(v / sum)).x;
    }
}

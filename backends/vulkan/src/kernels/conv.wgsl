var<storage> x: array<f32>;
var<storage> taps: array<f32>;
var<storage, read_write> state: array<f32>;
var<storage, read_write> y: array<f32>;

fn main(group: vec3u) {
    let col = group.x * THREADS + thread;
    if group.y >= run[p.chains.at] || col >= p.cols {
        return;
    }
    let chain = p.chains.at + 1u + 2u * group.y;
    let state_row = run[chain] - p.chains.first;
    if state_row >= p.chains.count {
        return;
    }
    // Both are in the order of age, the newest first, so that their indices are constants.
    var weights: array<f32, MAX_TAPS>;
    var window: array<f32, MAX_TAPS>;
    let start = state_row * p.chains.state_words + col;
    for (var age = 0u; age < MAX_TAPS; age++) {
        if age < p.tap_count {
            weights[age] = taps[at(p.taps, col, p.tap_count - 1u - age)];
        }
        if age + 1u < p.tap_count {
            window[age] = state[start + (p.tap_count - 2u - age) * p.cols];
        }
    }
    for (var row = run[chain + 1u]; row != ABSENT; row = run[p.chains.next_at + row]) {
        var value = x[at(p.x, row, col)];
        var sum = 0.0;
        for (var age = 0u; age < MAX_TAPS; age++) {
            sum += weights[age] * value;
            let older = window[age];
            window[age] = value;
            value = older;
        }
        y[at(p.y, row, col)] = last_stage(row, vec4(col), vec4(sum)).x;
    }
    for (var age = 0u; age < MAX_TAPS; age++) {
        if age + 1u < p.tap_count {
            state[start + (p.tap_count - 2u - age) * p.cols] = window[age];
        }
    }
}

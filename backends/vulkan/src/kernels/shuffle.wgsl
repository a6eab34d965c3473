var<storage> x: array<u32>;
var<storage, read_write> y: array<u32>;

fn main(group: vec3u) {
    let row = group.y;
    let col = group.x * THREADS + thread;
    if row >= run[p.rows_at] || col >= p.cols {
        return;
    }
    let index = col / p.width;
    let within = col % p.width;
    var word = 0u;
    if within < p.kept {
        word = x[at(p.x, row, index / p.count * p.outer_step + index % p.count * p.inner_step + within)];
    }
    y[at(p.y, row, col)] = word;
}

var<storage> table: array<u32>;
var<storage> ids: array<u32>;
var<storage, read_write> y: array<u32>;

fn main(group: vec3u) {
    let row = group.y;
    let col = group.x * THREADS + thread;
    if row >= run[p.rows_at] || col >= p.cols {
        return;
    }
    let id = ids[at(p.ids, row, group.z)] - p.first;
    if id < p.count {
        y[at(p.y, row, group.z * p.cols + col)] = table[at(p.table, id, col)];
    }
}

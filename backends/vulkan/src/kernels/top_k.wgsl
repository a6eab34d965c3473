var<storage> scores: array<u32>;
var<storage, read_write> ids: array<u32>;

// An integer in the order of the float. Even NaNs are in it, so every rank is taken.
fn order(row: u32, col: u32) -> i32 {
    let bits = i32(scores[at(p.scores, row, col)]);
    return select(bits, -(bits & 0x7FFFFFFF), bits < 0);
}

fn main(group: vec3u) {
    let row = group.y;
    if row >= run[p.rows_at] {
        return;
    }
    for (var col = thread; col < p.cols; col += THREADS) {
        let own = order(row, col);
        var rank = 0u;
        for (var other = 0u; other < p.cols; other++) {
            let rival = order(row, other);
            rank += u32(rival > own || (rival == own && other < col));
        }
        if rank < p.k {
            ids[at(p.ids, row, rank)] = col;
        }
    }
}

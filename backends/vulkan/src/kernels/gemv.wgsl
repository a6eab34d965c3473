// A workgroup reads one tile from front to back. A thread takes four matrix rows, each four apart, so that their loads
// are in flight together and share every load of activations. Four neighbours cover the tile's rows for one step.
// Throughout, a vector's components are a thread's four matrix rows. `group_dots` comes from another file.

const SPREAD = TILE_ROWS / 4u;
const SLICES = THREADS / SPREAD;
// The threads whose sums are added up before they reach shared memory.
const SPAN = max(LANES, SPREAD);

var<private> sums: array<vec4f, ROWS>;
var<workgroup> span_sums: array<array<array<f32, TILE_ROWS>, THREADS / SPAN>, ROWS>;

// For each row of activations, the dot products of codes in each half of a group. Where the halves have one scale, the
// first has both.
alias Dots = array<array<vec4f, 2>, ROWS>;
const LATER_HALF = u32(HAS_HALVES);

fn fetch_rows(share: Share, row: u32, step: u32) -> array<Step, 4> {
    var cells: array<Step, 4>;
#for matrix in 3
    if share.index == $matrix {
    #for own in 4
        cells[$own] = weights$matrix_step(row + $own * SPREAD, step);
    #end
    }
#end
    return cells;
}

// The products in half of a group, or in all of it, whose activations' codes add up to `sum`.
fn scaled(groups: array<Group, 4>, half: u32, dots: vec4f, sum: f32) -> vec4f {
    let scales = vec4(groups[0].scale[half], groups[1].scale[half], groups[2].scale[half], groups[3].scale[half]);
    var products = f32(STEP) * dots;
    if ZERO > 0u {
        products -= f32(ZERO) * sum;
    }
    products *= scales;
    if HAS_MINS {
        products -= sum * vec4(groups[0].least[half], groups[1].least[half], groups[2].least[half], groups[3].least[half]);
    }
    return products;
}

// `starts` says where each row of activations has the group.
fn add_group(cells: array<Step, 4>, index: u32, starts: vec4u) {
    var groups: array<Group, 4>;
#for own in 4
    groups[$own] = unpack_group(cells[$own], index);
#end
    let dots = group_dots(cells, groups, index, starts);
#for row in ROWS
    {
        let about = x[starts[$row] + 2u];
        let code_sums = vec3f(bitcast<vec3i>(about.yzw));
        var products = scaled(groups, 0u, dots[$row][0], select(code_sums.z, code_sums.x, HAS_HALVES));
        if HAS_HALVES {
            products += scaled(groups, 1u, dots[$row][1], code_sums.y);
        }
        sums[$row] += products * bitcast<f32>(about.x);
    }
#end
}

fn add_floats(cells: array<Step, 4>, half: u32, starts: vec4u) {
    var weights: mat4x4f;
#for own in 4
    weights[$own] = unpack_floats(cells[$own], half);
#end
#for row in ROWS
    sums[$row] += bitcast<vec4f>(x[starts[$row] + half]) * weights;
#end
}

fn add_step(cells: array<Step, 4>, step: u32, rows: vec4u) {
    if IS_FLOAT {
        add_floats(cells, 0u, rows + 2u * step);
        add_floats(cells, 1u, rows + 2u * step);
        return;
    }
    for (var index = 0u; index < GROUPS; index++) {
        add_group(cells, index, rows + 3u * (GROUPS * step + index));
    }
}

fn share_sums(row: u32, own: vec4f) {
    var v = own;
    for (var mask = SPREAD; mask < LANES; mask *= 2u) {
        v += partner(v, mask);
    }
    if thread % SPAN < SPREAD {
#for own in 4
        span_sums[row][thread / SPAN][thread % SPREAD + $own * SPREAD] = v[$own];
#end
    }
}

fn main(group: vec3u) {
    let row_count = run[p.rows_at];
    let first_row = group.y * ROWS;
    if first_row >= row_count {
        return;
    }
    let share = share_at(group.x * TILE_ROWS);
    var matrix_row = share.first + thread % SPREAD;
    if p.choices > 0u {
        let expert = ids[at(p.ids, first_row, group.z)] - p.first_expert;
        if expert >= p.experts {
            return;
        }
        matrix_row += expert * padded_rows(share);
    }
    // This changes nothing, but shows the compiler that the four rows are in one tile, at fixed distances.
    matrix_row = matrix_row / TILE_ROWS * TILE_ROWS + thread % SPREAD;

    let rows = activations_at(0u, group.z) + quad_cols(first_row, row_count) * (p.x.stride / 4u);
    for (var step = thread / SPREAD; step < p.tiling.cols / STEP_LEN; step += SLICES) {
        add_step(fetch_rows(share, matrix_row, step), step, rows);
    }

#for row in ROWS
    share_sums($row, sums[$row]);
#end
    workgroupBarrier();
    for (var index = thread; index < min(ROWS, row_count - first_row) * TILE_ROWS; index += THREADS) {
        var sum = 0.0;
        for (var span = 0u; span < THREADS / SPAN; span++) {
            sum += span_sums[index / TILE_ROWS][span][index % TILE_ROWS];
        }
        store(share, first_row + index / TILE_ROWS, group.z, share.first + index % TILE_ROWS, sum);
    }
}

// A workgroup makes 64 × 64 results. It brings a slab of four units of each matrix row and each row of activations into
// shared memory, a unit to a thread. Then each thread multiplies four matrix rows by four rows, each 16 apart.
// A unit is a group of 32 codes, or eight floats.

const SIDE = 64u;
const SLAB = THREADS / SIDE;
const UNIT_LEN = select(32u, 8u, IS_FLOAT);
const UNIT_CELLS = select(3u, 2u, IS_FLOAT);

// Two cells of levels or floats. With levels, the third has the scales and mins, or the activations' scale and sums.
var<workgroup> slab_weights: array<array<vec4u, THREADS>, UNIT_CELLS>;
var<workgroup> slab_x: array<array<vec4u, THREADS>, UNIT_CELLS>;

struct Unit {
    first: vec4u,
    second: vec4u,
    about: vec4f,
}

fn load_weights(share: Share, matrix_row: u32, unit: u32) {
    let cells = fetch(share, matrix_row, unit / GROUPS);
    if IS_FLOAT {
        slab_weights[0][thread] = bitcast<vec4u>(unpack_floats(cells, 0u));
        slab_weights[1][thread] = bitcast<vec4u>(unpack_floats(cells, 1u));
        return;
    }
    let group = unpack_group(cells, unit % GROUPS);
    slab_weights[0][thread] = levels(group.first);
    slab_weights[1][thread] = levels(group.second);
    slab_weights[UNIT_CELLS - 1u][thread] = bitcast<vec4u>(vec4(group.scale, group.least));
}

fn load_x(start: u32) {
    slab_x[0][thread] = x[start];
    slab_x[1][thread] = x[start + 1u];
    if !IS_FLOAT {
        let about = x[start + 2u];
        slab_x[UNIT_CELLS - 1u][thread] = vec4(about.x, bitcast<vec3u>(vec3f(bitcast<vec3i>(about.yzw))));
    }
}

fn weights_unit(place: u32) -> Unit {
    return Unit(slab_weights[0][place], slab_weights[1][place], bitcast<vec4f>(slab_weights[UNIT_CELLS - 1u][place]));
}

fn unit_product(w: Unit, a: Unit) -> f32 {
    if IS_FLOAT {
        return dot(bitcast<vec4f>(w.first), bitcast<vec4f>(a.first)) + dot(bitcast<vec4f>(w.second), bitcast<vec4f>(a.second));
    }
    let dots = vec2(dot16(w.first, a.first), dot16(w.second, a.second));
    var product = select(w.about.x * f32(dots.x + dots.y), dot(w.about.xy, vec2f(dots)), HAS_HALVES);
    if HAS_MINS {
        product -= select(w.about.z * a.about.w, dot(w.about.zw, a.about.yz), HAS_HALVES);
    }
    return product * a.about.x;
}

fn unit_products(w: array<Unit, 4>, place: u32) -> vec4f {
    let a = Unit(slab_x[0][place], slab_x[1][place], bitcast<vec4f>(slab_x[UNIT_CELLS - 1u][place]));
    return vec4(unit_product(w[0], a), unit_product(w[1], a), unit_product(w[2], a), unit_product(w[3], a));
}

// The row and the choice of the item with this number: a row, or one of an expert's pairs.
fn item(expert: u32, index: u32) -> vec2u {
    if p.choices == 0u {
        return vec2(index, 0u);
    }
    let pair = ids[at(p.ids, p.first_expert + expert, 1u + index)];
    return vec2(pair / p.choices, pair % p.choices);
}

// This thread's sums for `count` items from `first`, at most 64: a column for each of its items.
fn multiply(share: Share, expert: u32, first: u32, count: u32) -> mat4x4f {
    let loaded = item(expert, first + min(thread % SIDE, count - 1u));
    let x_start = activations_at(loaded.x, loaded.y);
    let matrix_row = expert * padded_rows(share) + min(share.first + thread % SIDE, share.matrix.rows - 1u);
    let units = p.tiling.cols / UNIT_LEN;
    var sums: mat4x4f;
    for (var done = 0u; done < units; done += SLAB) {
        let unit = min(done + thread / SIDE, units - 1u);
        workgroupBarrier();
        load_weights(share, matrix_row, unit);
        load_x(x_start + unit * UNIT_CELLS);
        workgroupBarrier();
        for (var start = 0u; start < SIDE * min(units - done, SLAB); start += SIDE) {
            let row = start + thread % 16u;
            let w = array(weights_unit(row), weights_unit(row + 16u), weights_unit(row + 32u), weights_unit(row + 48u));
            // Small batches and experts leave the later items empty.
            let place = start + thread / 16u;
            sums[0] += unit_products(w, place);
            if count > 16u {
                sums[1] += unit_products(w, place + 16u);
            }
            if count > 32u {
                sums[2] += unit_products(w, place + 32u);
                sums[3] += unit_products(w, place + 48u);
            }
        }
    }
    return sums;
}

fn main(group: vec3u) {
    var count = run[p.rows_at];
    if p.choices > 0u {
        count = ids[at(p.ids, p.first_expert + group.z, 0u)];
    }
    let share = share_at(group.x * SIDE);
    for (var first = group.y * SIDE; first < count; first += grid.y * SIDE) {
        let sums = multiply(share, group.z, first, min(count - first, SIDE));
        for (var j = 0u; j < 4u && first + thread / 16u + 16u * j < count; j++) {
            let stored = item(group.z, first + thread / 16u + 16u * j);
            let column = select(select(sums[0], sums[1], j == 1u), select(sums[2], sums[3], j == 3u), j >= 2u);
            for (var i = 0u; i < 4u; i++) {
                store(share, stored.x, stored.y, share.first + thread % 16u + 16u * i, column[i]);
            }
        }
    }
}

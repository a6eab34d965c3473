// A workgroup makes 64 × 64 results. It brings a slab of four units of each matrix row and each row of activations into
// shared memory, a unit to a thread. Then each thread multiplies four matrix rows by four rows, each 16 apart.
// A unit is a group of 32 codes, or eight floats. Without packed dot products, codes become floats on their way.

const SIDE = 64u;
const SLAB = THREADS / SIDE;
const IN_FLOATS = IS_FLOAT || PACKED_DOTS == 0u;
const UNIT_LEN = select(32u, 8u, IN_FLOATS);
const UNIT_CELLS = select(3u, 2u, IN_FLOATS);

// Two cells of levels or floats. With levels, the third has the scales and mins, or the activations' scale and sums.
var<workgroup> slab_weights: array<array<vec4u, THREADS>, UNIT_CELLS>;
var<workgroup> slab_x: array<array<vec4u, THREADS>, UNIT_CELLS>;

struct Unit {
    first: vec4u,
    second: vec4u,
    about: vec4f,
}

fn load_weights(share: Share, matrix_row: u32, unit: u32) {
    let cells = fetch(share, matrix_row, unit * UNIT_LEN / STEP_LEN);
    if IS_FLOAT {
        slab_weights[0][thread] = bitcast<vec4u>(unpack_floats(cells, 0u));
        slab_weights[1][thread] = bitcast<vec4u>(unpack_floats(cells, 1u));
        return;
    }
    let group = unpack_group(cells, unit * UNIT_LEN / 32u % GROUPS);
    if IN_FLOATS {
        slab_weights[0][thread] = bitcast<vec4u>(weights_quad(group, unit % 4u * 2u));
        slab_weights[1][thread] = bitcast<vec4u>(weights_quad(group, unit % 4u * 2u + 1u));
        return;
    }
    slab_weights[0][thread] = levels(group.first);
    slab_weights[1][thread] = levels(group.second);
    slab_weights[UNIT_CELLS - 1u][thread] = bitcast<vec4u>(vec4(group.scale, group.least));
}

fn load_x(row_start: u32, unit: u32) {
    if IN_FLOATS && !IS_FLOAT {
        let group = row_start + unit / 4u * 3u;
        let cell = x[group + unit % 4u / 2u];
        let words = select(cell.xy, cell.zw, unit % 2u == 1u);
        let scale = bitcast<f32>(x[group + 2u].x);
        slab_x[0][thread] = bitcast<vec4u>(signed_bytes(words.x, 1.0) * scale);
        slab_x[1][thread] = bitcast<vec4u>(signed_bytes(words.y, 1.0) * scale);
        return;
    }
    let start = row_start + unit * UNIT_CELLS;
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
#if PACKED_DOTS
    if !IS_FLOAT {
        let dots = vec2(dot16(w.first, a.first), dot16(w.second, a.second));
        var product = select(w.about.x * f32(dots.x + dots.y), dot(w.about.xy, vec2f(dots)), HAS_HALVES);
        if HAS_MINS {
            product -= select(w.about.z * a.about.w, dot(w.about.zw, a.about.yz), HAS_HALVES);
        }
        return product * a.about.x;
    }
#end
    return dot(bitcast<vec4f>(w.first), bitcast<vec4f>(a.first)) + dot(bitcast<vec4f>(w.second), bitcast<vec4f>(a.second));
}

fn unit_products(w: array<Unit, 4>, place: u32) -> vec4f {
    let a = Unit(slab_x[0][place], slab_x[1][place], bitcast<vec4f>(slab_x[UNIT_CELLS - 1u][place]));
    return vec4(unit_product(w[0], a), unit_product(w[1], a), unit_product(w[2], a), unit_product(w[3], a));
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
        load_x(x_start, unit);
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
    let count = item_count(group.z);
    let share = share_at(group.x * SIDE);
    for (var first = group.y * SIDE; first < count; first += p.whole_grid.y * SIDE) {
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

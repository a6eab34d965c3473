// A workgroup reads one tile from front to back. Each thread stays in one matrix row, so sixteen neighbours read
// 256 bytes in a row and share every load of activations.

const SLICES = THREADS / TILE_ROWS;

var<workgroup> slice_sums: array<array<f32, THREADS>, ROWS>;

// The product of a group with the rounded activations at `start`. The codes' offset is taken off once, as an integer.
fn group_product(group: Group, start: u32) -> f32 {
    let dots = i32(STEP) * vec2(dot16(group.first, x[start]), dot16(group.second, x[start + 1u]));
    let about = x[start + 2u];
    let sums = bitcast<vec3i>(about.yzw);
    var product: f32;
    if HAS_HALVES {
        product = dot(group.scale, vec2f(dots - i32(ZERO) * sums.xy));
        if HAS_MINS {
            product -= dot(group.least, vec2f(sums.xy));
        }
    } else {
        product = group.scale.x * f32(dots.x + dots.y - i32(ZERO) * sums.z);
        if HAS_MINS {
            product -= group.least.x * f32(sums.z);
        }
    }
    return product * bitcast<f32>(about.x);
}

// The products of a group with each row of activations. `starts` says where those have it.
fn group_products(cells: Step, index: u32, starts: vec4u) -> vec4f {
    let group = unpack_group(cells, index);
    let own = starts + 3u * index;
    if ROWS == 1u {
        return vec4(group_product(group, own.x));
    }
    return vec4(group_product(group, own.x), group_product(group, own.y), group_product(group, own.z), group_product(group, own.w));
}

fn float_products(weights: vec4f, starts: vec4u) -> vec4f {
    let first = bitcast<vec4f>(x[starts.x]);
    if ROWS == 1u {
        return vec4(dot(weights, first));
    }
    return weights * mat4x4(first, bitcast<vec4f>(x[starts.y]), bitcast<vec4f>(x[starts.z]), bitcast<vec4f>(x[starts.w]));
}

fn step_products(cells: Step, step: u32, rows: vec4u) -> vec4f {
    if IS_FLOAT {
        let starts = rows + 2u * step;
        return float_products(unpack_floats(cells, 0u), starts) + float_products(unpack_floats(cells, 1u), starts + 1u);
    }
    let starts = rows + 3u * GROUPS * step;
    var products = group_products(cells, 0u, starts);
    if GROUPS > 1u {
        products += group_products(cells, 1u, starts);
    }
    if GROUPS > 2u {
        products += group_products(cells, 2u, starts) + group_products(cells, 3u, starts);
    }
    return products;
}

fn main(group: vec3u) {
    let row_count = run[p.rows_at];
    let first_row = group.y * ROWS;
    if first_row >= row_count {
        return;
    }
    let share = share_at(group.x * TILE_ROWS);
    let lane = thread % TILE_ROWS;
    let slice = thread / TILE_ROWS;
    var matrix_row = share.first + lane;
    if p.choices > 0u {
        let expert = ids[at(p.ids, first_row, group.z)] - p.first_expert;
        if expert >= p.experts {
            return;
        }
        matrix_row += expert * padded_rows(share);
    }

    let rows = activations_at(0u, group.z) + quad_cols(first_row, row_count) * (p.x.stride / 4u);
    let steps = p.tiling.cols / STEP_LEN;
    var sums = vec4(0.0);
    var cells = fetch(share, matrix_row, min(slice, steps - 1u));
    for (var step = slice; step < steps; step += SLICES) {
        // The next step is on its way while this one is multiplied.
        let current = cells;
        if step + SLICES < steps {
            cells = fetch(share, matrix_row, step + SLICES);
        }
        sums += step_products(current, step, rows);
    }

    for (var row = 0u; row < ROWS; row++) {
        slice_sums[row][thread] = sums[row];
    }
    workgroupBarrier();
    for (var row = slice; row < min(ROWS, row_count - first_row); row += SLICES) {
        var sum = 0.0;
        for (var other = 0u; other < SLICES; other++) {
            sum += slice_sums[row][other * TILE_ROWS + lane];
        }
        store(share, first_row + row, group.z, share.first + lane, sum);
    }
}

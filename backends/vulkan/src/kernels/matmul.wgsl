// What the kernels for few and for many rows share.

var<storage> x: array<vec4u>;
var<storage> addend0: array<f32>;
var<storage> addend1: array<f32>;
var<storage> addend2: array<f32>;
var<storage> residual: array<f32>;
var<storage> ids: array<u32>;
var<storage, read_write> y: array<f32>;

// The matrix that a row of the launch is in, and its number there.
struct Share {
    index: u32,
    matrix: Matrix,
    first: u32,
}

fn share_at(row: u32) -> Share {
    let second = p.matrices[0].rows;
    let third = second + p.matrices[1].rows;
    if row < second {
        return Share(0u, p.matrices[0], row);
    }
    if row < third {
        return Share(1u, p.matrices[1], row - second);
    }
    return Share(2u, p.matrices[2], row - third);
}

fn padded_rows(share: Share) -> u32 {
    return ceil_div(share.matrix.rows, TILE_ROWS) * TILE_ROWS;
}

fn fetch(share: Share, row: u32, step: u32) -> Step {
    switch share.index {
        case 0u { return weights0_step(row, step); }
        case 1u { return weights1_step(row, step); }
        default { return weights2_step(row, step); }
    }
}

// Where `x` has the activations for a row and a choice.
fn activations_at(row: u32, choice: u32) -> u32 {
    return at(p.x, row, choice * p.choice_stride) / 4u;
}

// How many items a tiled product has: rows, or an expert's pairs.
fn item_count(expert: u32) -> u32 {
    if p.choices == 0u {
        return run[p.rows_at];
    }
    return ids[at(p.ids, p.first_expert + expert, 0u)];
}

// The row and the choice of the item with this number.
fn item(expert: u32, index: u32) -> vec2u {
    if p.choices == 0u {
        return vec2(index, 0u);
    }
    let pair = ids[at(p.ids, p.first_expert + expert, 1u + index)];
    return vec2(pair / p.choices, pair % p.choices);
}

#if PACKED_DOTS
fn dot16(a: vec4u, b: vec4u) -> i32 {
    return dot4I8Packed(a.x, b.x) + dot4I8Packed(a.y, b.y) + dot4I8Packed(a.z, b.z) + dot4I8Packed(a.w, b.w);
}
#end

// Four signed bytes times `factor`, which is a power of two. Converting integers is slow on most GPUs, so each byte
// becomes the low bits of a half of 1024, with 128 added.
fn signed_bytes(word: u32, factor: f32) -> vec4f {
    let even = unpack2x16float((word & 0x00FF00FFu) ^ 0x64806480u);
    let odd = unpack2x16float(((word >> 8u) & 0x00FF00FFu) ^ 0x64806480u);
    return fma(vec4(even.x, odd.x, even.y, odd.y), vec4(factor), vec4(-1152.0 * factor));
}

// The values of a quad of a group of weights.
fn weights_quad(group: Group, quad: u32) -> vec4f {
    let half = quad / 4u;
    let word = levels(select(group.first, group.second, half == 1u))[quad % 4u];
    return fma(signed_bytes(word, 1.0), vec4(group.scale[half]), vec4(-group.least[half]));
}

fn store(share: Share, row: u32, choice: u32, matrix_row: u32, product: f32) {
    if matrix_row >= share.matrix.rows {
        return;
    }
    let col = choice * share.matrix.rows + matrix_row;
    var v = product;
    if has(share.matrix.addend) {
        let place = at(share.matrix.addend, row, col);
        switch share.index {
            case 0u { v += addend0[place]; }
            case 1u { v += addend1[place]; }
            default { v += addend2[place]; }
        }
    }
    if has(p.residual) {
        v += residual[at(p.residual, row, col)];
    }
    y[at(p.y, row, share.matrix.y_col + col)] = v;
}

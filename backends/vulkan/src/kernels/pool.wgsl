// Brings a page's keys or values into shared memory as halves, whatever the pool's type.

var<storage> key_pool: array<vec4u>;
var<storage> value_pool: array<vec4u>;

// Wider heads take turns, a slab of this many values at a time.
const SLAB = min(DIM, 128u);
const SLAB_QUADS = SLAB / 4u;

// The spare quad puts each entry's values in other banks than its neighbour's.
var<workgroup> slab: array<array<Half4, SLAB_QUADS + 1u>, 32>;

fn pool_cell(is_key: bool, index: u32) -> vec4u {
    if is_key {
        return key_pool[index];
    }
    return value_pool[index];
}

fn pool_half(is_key: bool, start: u32, index: u32) -> f32 {
    let word = start + index / 2u;
    return exact_halves(pool_cell(is_key, word / 4u)[word % 4u])[index % 2u];
}

// Eight values from `index` in the page at `start`. Only `left` of them are in the head, and the others are zeros.
fn eight_values(is_key: bool, pool: Pool, start: u32, index: u32, left: u32) -> mat2x4f {
    if select(Q8_VALUES, Q8_KEYS, is_key) == 1u {
        let cell = pool_cell(is_key, start / 4u + index / 16u);
        let codes = select(cell.xy, cell.zw, index % 16u == 8u);
        let scale = pool_half(is_key, start + pool.scales_at, index / 32u);
        return mat2x4(vec4f(unpack4xI8(codes.x)), vec4f(unpack4xI8(codes.y))) * scale;
    }
    if left % 8u == 0u {
        let cell = pool_cell(is_key, start / 4u + index / 8u);
        return mat2x4(halves(cell.xy), halves(cell.zw));
    }
    var first = vec4(0.0);
    var second = vec4(0.0);
    for (var i = 0u; i < min(left, 8u); i++) {
        let v = vec4(pool_half(is_key, start, index + i));
        first = select(first, v, QUAD == vec4(i));
        second = select(second, v, QUAD + 4u == vec4(i));
    }
    return mat2x4(first, second);
}

// Fills the slab from column `first_col` of a head. Places outside `places` become zeros, since they may hold NaNs.
fn load_slab(is_key: bool, pool: Pool, dim: u32, page: u32, head: u32, places: vec2u, first_col: u32) {
    let start = (page - pool.base) * pool.page_words;
    for (var done = 0u; done < 32u * SLAB; done += 8u * THREADS) {
        let place = (done + 8u * thread) / SLAB;
        let within = 8u * thread % SLAB;
        let col = first_col + within;
        var v: mat2x4f = mat2x4f();
        if place >= places.x && place < places.y && col < dim {
            v = eight_values(is_key, pool, start, (head * 32u + place) * dim + col, dim - col);
        }
        slab[place][within / 4u] = narrow(v[0]);
        slab[place][within / 4u + 1u] = narrow(v[1]);
    }
}

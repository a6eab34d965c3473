// A product on cooperative matrices of SIDE × SIDE. A workgroup makes the results for ITEMS rows of activations and
// WEIGHT_ROWS matrix rows, a slab of DEPTH columns at a time.
//
// The first threads each unpack one matrix row's part of the slab into shared memory, and the last ones each one item's.
// The next slab is on its way to their registers while this one is multiplied. SUBGROUPS subgroups, two across the matrix
// rows, each keep OWN_ITEMS × OWN_ROWS matrices of F32 sums. A driver may choose narrower subgroups than its widest, and
// then the spare ones only unpack.
//
// An `Element` is a half, except for float weights on a device that has F32 matrices. To fit in halves, each item is
// multiplied by a power of two. F32 activations become two halves, a high part and a low one, so that nothing is lost.

// Sixteen spare bytes put each line of a slab in other banks than its neighbour's.
const PADDING = select(4u, 8u, IN_HALVES == 1u);
const X_STRIDE = PARTS * DEPTH + PADDING;
// Apple's GPUs load a matrix fastest along its rows, which for the weights means that a line is a column of the slab.
const WEIGHTS_STRIDE = select(DEPTH, WEIGHT_ROWS, TRANSPOSED == 1u) + PADDING;
const WEIGHTS_LINES = select(WEIGHT_ROWS, DEPTH, TRANSPOSED == 1u);
const SLAB_CELLS = select(3u, 4u, IS_FLOAT);
const AREA = SIDE * SIDE;

var<workgroup> slab_x: array<Element, ITEMS * X_STRIDE>;
var<workgroup> slab_weights: array<Element, WEIGHTS_LINES * WEIGHTS_STRIDE>;
// The bits of each item's largest magnitude.
var<workgroup> largest: array<atomic<u32>, ITEMS>;
// A matrix of sums from each subgroup, on its way out.
var<workgroup> results: array<f32, SUBGROUPS * AREA>;

var<private> next_weights: array<Step, 2>;
var<private> next_x: array<vec4u, 4>;
#for item in OWN_ITEMS
#for row in OWN_ROWS
var<private> sums_$item_$row: Sums;
#end
#end

struct Tile {
    expert: u32,
    first_row: u32,
    first_item: u32,
    // Those of its items that exist.
    count: u32,
}

// Where `x` has an item of the tile. Those that don't exist repeat the last.
fn item_start(tile: Tile, index: u32) -> u32 {
    let chosen = item(tile.expert, tile.first_item + min(index, tile.count - 1u));
    return activations_at(chosen.x, chosen.y);
}

// The first item and the first matrix row of a subgroup's part of the tile.
fn corner(of_subgroup: u32) -> vec2u {
    return vec2(of_subgroup / 2u * OWN_ITEMS, of_subgroup % 2u * OWN_ROWS) * SIDE;
}

// A bound on the magnitudes in a quad of floats, or in a rounded group.
fn magnitude(start: u32, index: u32) -> u32 {
    if IS_FLOAT {
        let sizes = x[start + index] & vec4(0x7FFFFFFFu);
        return max(max(sizes.x, sizes.y), max(sizes.z, sizes.w));
    }
    return bitcast<u32>(127.0 * bitcast<f32>(x[start + 3u * index + 2u].x)) & 0x7FFFFFFFu;
}

fn find_largest(tile: Tile) {
    const SHARERS = THREADS / ITEMS;
    let index = min(thread / SHARERS, ITEMS - 1u);
    let start = item_start(tile, index);
    let count = p.tiling.cols / select(32u, 4u, IS_FLOAT);
    var most = 0u;
    for (var first = 4u * (thread % SHARERS); first < count; first += 4u * SHARERS) {
        let own = quad_cols(first, count);
        most = max(most, max(magnitude(start, own.x), magnitude(start, own.y)));
        most = max(most, max(magnitude(start, own.z), magnitude(start, own.w)));
    }
    atomicMax(&largest[index], most);
}

// The power of two that brings an item's largest magnitude to between 2¹⁴ and 2¹⁵, and its inverse.
fn item_factors(index: u32) -> vec2f {
    if IN_HALVES == 0u {
        return vec2(1.0);
    }
    let exponent = clamp(atomicLoad(&largest[index]) >> 23u, 32u, 254u);
    return bitcast<vec2f>(vec2(268u - exponent, exponent - 14u) << vec2(23u));
}

fn fetch_weights(share: Share, row: u32, slab: u32) {
    if IS_FLOAT {
        next_weights[0] = fetch(share, row, 2u * slab);
        next_weights[1] = fetch(share, row, 2u * slab + 1u);
    } else if slab % GROUPS == 0u {
        next_weights[0] = fetch(share, row, slab / GROUPS);
    }
}

fn fetch_x(start: u32, slab: u32) {
#for cell in 4
    if $cell < SLAB_CELLS {
        next_x[$cell] = x[start + SLAB_CELLS * slab + $cell];
    }
#end
}

fn weights_place(row: u32, col: u32) -> u32 {
    return select(row * WEIGHTS_STRIDE + col, col * WEIGHTS_STRIDE + row, TRANSPOSED == 1u);
}

fn put_weights(col: u32, v: vec4f) {
#for lane in 4
    slab_weights[weights_place(thread, col + $lane)] = Element(v[$lane]);
#end
}

fn put_x(index: u32, col: u32, v: vec4f) {
#for lane in 4
    slab_x[index * X_STRIDE + col + $lane] = Element(v[$lane]);
#end
}

fn unpack_weights(slab: u32) {
    if IS_FLOAT {
#for quad in 4
        put_weights(4 * $quad, unpack_floats(next_weights[$quad / 2], $quad % 2));
#end
        return;
    }
    let group = unpack_group(next_weights[0], slab % GROUPS);
#for quad in 8
    put_weights(4 * $quad, weights_quad(group, $quad));
#end
}

fn put_floats(index: u32, col: u32, v: vec4f) {
    if PARTS == 1u {
        put_x(index, col, v);
        return;
    }
    let high = bitcast<vec4f>(bitcast<vec4u>(v) & vec4(0xFFFFE000u));
    put_x(index, col, high);
    put_x(index, DEPTH + col, v - high);
}

fn unpack_x(index: u32, factor: f32) {
    if IS_FLOAT {
#for quad in 4
        put_floats(index, 4 * $quad, bitcast<vec4f>(next_x[$quad]) * factor);
#end
        return;
    }
    let scale = bitcast<f32>(next_x[2].x) * factor;
#for quad in 8
    put_x(index, 4 * $quad, signed_bytes(next_x[$quad / 4][$quad % 4], 1.0) * scale);
#end
}

fn weights_matrix(row: u32, col: u32) -> Right {
#if TRANSPOSED
    return coopLoadT<Right>(&slab_weights[weights_place(row, col)], WEIGHTS_STRIDE);
#end
#if !TRANSPOSED
    return coopLoad<Right>(&slab_weights[weights_place(row, col)], WEIGHTS_STRIDE);
#end
}

// Multiplies SIDE columns of the slab, from `col`.
fn multiply_columns(col: u32) {
    let own = corner(subgroup);
#for row in OWN_ROWS
    let right_$row = weights_matrix(own.y + $row * SIDE, col);
#end
#for part in PARTS
#for item in OWN_ITEMS
    {
        let left = coopLoadT<Left>(&slab_x[(own.x + $item * SIDE) * X_STRIDE + $part * DEPTH + col], X_STRIDE);
    #for row in OWN_ROWS
        sums_$item_$row = coopMultiplyAdd(left, right_$row, sums_$item_$row);
    #end
    }
#end
#end
}

fn start_tile(tile: Tile) {
    workgroupBarrier();
    for (var index = thread; index < AREA; index += THREADS) {
        results[index] = 0.0;
    }
    if thread < ITEMS {
        atomicStore(&largest[thread], 0u);
    }
    workgroupBarrier();
    if IN_HALVES == 1u {
        find_largest(tile);
    }
    // Metal doesn't say what a new matrix holds, so zeros are loaded.
    let zeros = coopLoadT<Sums>(&results[0], SIDE);
#for item in OWN_ITEMS
#for row in OWN_ROWS
    sums_$item_$row = zeros;
#end
#end
    workgroupBarrier();
}

fn multiply(tile: Tile) {
    let all_rows = p.matrices[0].rows + p.matrices[1].rows + p.matrices[2].rows;
    let share = share_at(min(tile.first_row + thread, all_rows - 1u));
    let row = tile.expert * padded_rows(share) + share.first;
    let has_row = thread < WEIGHT_ROWS;
    let index = min(THREADS - 1u - thread, ITEMS - 1u);
    let has_item = THREADS - thread <= ITEMS;
    let start = item_start(tile, index);
    let factor = item_factors(index).x;
    // Small batches and experts leave the later subgroups without items.
    let has_sums = subgroup < SUBGROUPS && corner(subgroup).x < tile.count;

    if has_row {
        fetch_weights(share, row, 0u);
    } else if has_item {
        fetch_x(start, 0u);
    }
    let slabs = p.tiling.cols / DEPTH;
    for (var slab = 0u; slab < slabs; slab++) {
        let next = min(slab + 1u, slabs - 1u);
        if has_row {
            unpack_weights(slab);
            fetch_weights(share, row, next);
        } else if has_item {
            unpack_x(index, factor);
            fetch_x(start, next);
        }
        workgroupBarrier();
        if has_sums {
#for step in STEPS
            multiply_columns($step * SIDE);
#end
        }
        workgroupBarrier();
    }
}

// Each subgroup puts the matrix with this number among its own into `results`.
fn spill(number: u32) {
    let place = subgroup * AREA;
#for item in OWN_ITEMS
#for row in OWN_ROWS
    if number == $item * OWN_ROWS + $row {
        let sums = sums_$item_$row;
        coopStoreT(sums, &results[place], SIDE);
    }
#end
#end
}

fn store_tile(tile: Tile) {
    for (var number = 0u; number < OWN_ITEMS * OWN_ROWS; number++) {
        if subgroup < SUBGROUPS {
            spill(number);
        }
        workgroupBarrier();
        let matrix = vec2(number / OWN_ROWS, number % OWN_ROWS) * SIDE;
        for (var index = thread; index < SUBGROUPS * AREA; index += THREADS) {
            let place = corner(index / AREA) + matrix + vec2(index % AREA / SIDE, index % SIDE);
            if place.x < tile.count {
                let share = share_at(tile.first_row + place.y);
                let stored = item(tile.expert, tile.first_item + place.x);
                store(share, stored.x, stored.y, share.first, results[index] * item_factors(place.x).y);
            }
        }
        workgroupBarrier();
    }
}

fn main(group: vec3u) {
    let count = item_count(group.z);
    for (var first = group.y * ITEMS; first < count; first += p.whole_grid.y * ITEMS) {
        let tile = Tile(group.z, group.x * WEIGHT_ROWS, first, min(count - first, ITEMS));
        start_tile(tile);
        multiply(tile);
        store_tile(tile);
    }
}

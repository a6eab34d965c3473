// An F16 pool as halves, from which cooperative matrices can be loaded. It is repeated as `pool.wgsl` is.

var<storage> POOL: array<f16>;

fn POOL_start(page: u32) -> u32 {
    return 2u * (page - p.POOL.base) * p.POOL.page_words;
}

// Eight values from `index` in a page. Only `left` of them are in the head, and the others are zeros.
fn POOL_eight(page: u32, index: u32, left: u32) -> mat2x4f {
    var v: mat2x4f;
#for lane in 8
    v[$lane / 4][$lane % 4] = select(0.0, f32(POOL[POOL_start(page) + index + min($lane, left - 1u)]), $lane < left);
#end
    return v;
}

// A thread unpacks eight values.

INLINE float8 load_values(Row row, Tiling tiling, uint octet) {
#if QUANTIZED
    const Group group = load_group(row, tiling, octet / 4);
    const uint4 codes = octet & 2 ? group.codes.hi : group.codes.lo;
    const float2 factors = octet & 2 ? group.factors.yw : group.factors.xz;
    const uint a = octet & 1 ? codes.z : codes.x, b = octet & 1 ? codes.w : codes.y;
    // Scalars, for the compilers that k_blocks.cl tells of.
    const float8 bytes = (float8)(signed_byte(a, 0), signed_byte(a, 1), signed_byte(a, 2), signed_byte(a, 3),
                                  signed_byte(b, 0), signed_byte(b, 1), signed_byte(b, 2), signed_byte(b, 3));
    const float8 levels = (float)STEP * bytes - (float)ZERO;
    return factors.x * levels - (HAS_MINS ? factors.y : 0.0f);
#else
    return load_floats(row, octet);
#endif
}

KERNEL(IN(uint) run, IN(uint) weights, IN(uint) ids, OUT(float) y, const Lookup p) {
    const uint row = WORKGROUP(1), choice = WORKGROUP(2), col = 8 * (uint)get_global_id(0);
    if (row >= run[p.rows_at] || col >= p.cols) return;
    const uint id = (PRESENT(p.ids) ? ids[AT(p.ids, row, choice)] : row) - p.first;
    if (id >= p.count) return;

    const uint index = id / p.expert_rows * p.expert_stride + id % p.expert_rows;
    const float8 values = load_values(row_in(weights, p.tiling, index), p.tiling, col / 8);
    global float *result = y + AT(p.y, row, choice * p.cols + col);
    store_quad(result, p.cols - col, values.lo);
    if (col + 4 < p.cols) store_quad(result + 4, p.cols - col - 4, values.hi);
}

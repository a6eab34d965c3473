// Unpacking the formats whose codes are entries of a codebook, in the layout of `brisq_gpu::format::Grid`. The codebook
// is at the start of the weights' buffer.

#if GRID_SIGNS

#define SHIFTS 1
#define EVEN_SIGNS 3

// Negates the bytes of both quads of a run whose signs are set. No magnitude is zero, so nothing carries.
INLINE uint2 with_signs(uint2 magnitudes, uint signs, uint run) {
    const uint2 ones = ((uint2)signs >> (uint2)(run, run + 4)) & 0x01010101u;
    return (magnitudes ^ ((ones << 8) - ones)) + ones;
}

// Fills the top four bits in, so that each run has an even number of signs.
INLINE uint with_parities(uint cell) {
    const uint stored = cell & 0x0fffffffu;
    uint parities = stored ^ (stored << 16);
    parities ^= parities << 8;
    parities ^= parities << 4;
    return stored | (parities & 0xf0000000u);
}

INLINE uint grid_index(uint2 low, uint extras, uint entry) {
    const uint top = (extras >> (entry * GRID_TOP_BITS)) & ((1u << GRID_TOP_BITS) - 1) & 7u;
    return (((entry < 4 ? low.x : low.y) >> (entry % 4 * 8)) & 0xffu) | (top << 8);
}

// The codes of eight values.
INLINE uint2 grid_run(global const uint *codebook, uint2 low, uint signs, uint extras, uint run) {
#if GRID_SIGNS == SHIFTS
    const uint entry = codebook[grid_index(low, extras, run)];
    const uint is_down = (extras >> (GRID_TOP_BITS == 4 ? 4 * run + 3 : 15)) & 1u;
    return ((uint2)(entry, entry >> 2) & 0x18181818u) | (is_down ? 0u : 0x02020202u);
#elif GRID_ENTRIES == 4
    return with_signs(((global const uint2 *)codebook)[grid_index(low, extras, run)], signs, run);
#else
    const uint2 indices = (uint2)(grid_index(low, extras, 2 * run), grid_index(low, extras, 2 * run + 1));
    return with_signs((uint2)(codebook[indices.x], codebook[indices.y]), signs, run);
#endif
}

// The low bytes of a group's indices.
INLINE uint8 load_low(Row row, uint group) {
    uint8 low = PLANE(uint, row, 0)[CELL(row, group * (GRID_ENTRIES / 4))];
    if (GRID_ENTRIES == 8) low.s1 = PLANE(uint, row, 0)[CELL(row, 2 * group + 1)];
    return low;
}

INLINE Group unpack(Row row, Tiling tiling, uint8 low, uint group, uint part) {
    const uint cell = CELL(row, group);
    uint signs = 0, extras = 0;
    if (GRID_EXTRA_BYTES == 1) extras = PLANE(uchar, row, tiling.subscales_at)[cell];
    if (GRID_EXTRA_BYTES == 2) extras = PLANE(ushort, row, tiling.subscales_at)[cell];
    if (GRID_SIGNS == SHIFTS) extras = (extras << 16) | PLANE(ushort, row, tiling.high_at)[cell];
    else signs = PLANE(uint, row, tiling.high_at)[cell];
    if (GRID_SIGNS == EVEN_SIGNS) {
        extras = rotate(extras | (signs & 0xf0000000u), 4u);
        signs = with_parities(signs);
    }

    Group unpacked;
    unpacked.codes.s01 = grid_run(row.buffer, low.s01, signs, extras, 0);
    unpacked.codes.s23 = grid_run(row.buffer, low.s01, signs, extras, 1);
    unpacked.codes.s45 = grid_run(row.buffer, low.s01, signs, extras, 2);
    unpacked.codes.s67 = grid_run(row.buffer, low.s01, signs, extras, 3);

    const uint nibbles = extras >> (GRID_ENTRIES * GRID_TOP_BITS);
    const uint2 own = (uint2)(nibbles, nibbles >> (4 * (RUNS - 1))) & (GRID_SIGNS == SHIFTS ? 7u : 15u);
    const float d = PLANE(float, row, tiling.scales_at)[CELL(row, group * 32 / SCALE_LEN)];
    unpacked.factors = (float4)(d * convert_float2(2u * own + 1u), 0.0f, 0.0f);
    return unpacked;
}

#endif

// Unpacking Q4_K and Q6_K as the Adreno kernels hold them: with 16-byte cells in the high and subscale planes too, so
// that one texel has a row's top bits for two groups, or its subscales for a whole block of eight.
//
// Adreno's compilers before E031.45 miscompile llama.cpp's Q6_K unpacking, in which its authors found vector shifts and
// masks, vector conversions, vector loads, signed chars and 64-bit offsets at fault. So this uses 32-bit scalars alone.

#if WIDE_CELLS

#define BLOCK_GROUPS 8

// What a block's groups share.
typedef struct {
    uint4 subscales;
    float d, d_min;
} Block;

// Done with integers, since Q6_K's scales are often subnormal, and a GPU's own conversion may make those zero.
INLINE float from_half(uint bits) {
    const uint size = bits & 0x7fffu, exponent = size >= 0x7c00u ? 224u : 112u;
    const float magnitude = size < 0x400u ? (float)size * 0x1p-24f : as_float((size << 13) + (exponent << 23));
    return as_float(as_uint(magnitude) | ((bits & 0x8000u) << 16));
}

INLINE Block block_of(Row row, Tiling tiling, uint4 subscales, uint block) {
    const uint cell = CELL(row, block);
    Block shared = {subscales, 0.0f, 0.0f};
    if (HAS_MINS) {
        const uint both = PLANE(uint, row, tiling.scales_at)[cell];
        shared.d = from_half(both);
        shared.d_min = from_half(both >> 16);
    } else {
        shared.d = from_half(PLANE(uint, row, tiling.scales_at)[cell / 2] >> (cell % 2 * 16));
    }
    return shared;
}

// `low` is the word with this quad's nibbles, and `high` the one with its top bits.
INLINE uint quad_codes(uint low, uint high, uint quad) {
    const uint nibbles = (low >> (quad % 2 * 4)) & 0x0f0f0f0fu;
    return HIGH_BITS ? nibbles | (((high >> (quad % 4 * 2)) & 0x03030303u) << 4) : nibbles;
}

// A group of a block, from its cell of the low plane, and the cell of the high plane that it shares with a neighbour.
INLINE Group block_group(Block block, uint4 low, uint4 high, uint group) {
    const uint first = group % 2 ? high.z : high.x, second = group % 2 ? high.w : high.y;
    Group w;
    w.codes.s0 = quad_codes(low.x, first, 0);
    w.codes.s1 = quad_codes(low.x, first, 1);
    w.codes.s2 = quad_codes(low.y, first, 2);
    w.codes.s3 = quad_codes(low.y, first, 3);
    w.codes.s4 = quad_codes(low.z, second, 4);
    w.codes.s5 = quad_codes(low.z, second, 5);
    w.codes.s6 = quad_codes(low.w, second, 6);
    w.codes.s7 = quad_codes(low.w, second, 7);

    const uint earlier = group & 2 ? block.subscales.y : block.subscales.x;
    const uint later = group & 2 ? block.subscales.w : block.subscales.z;
    const uint bytes = (group & 4 ? later : earlier) >> (group % 2 * 16);
    if (HAS_MINS) {
        const float scale = block.d * (float)(bytes & 0xffu), least = block.d_min * (float)((bytes >> 8) & 0xffu);
        w.factors = (float4)(scale, scale, least, least);
    } else {
        w.factors = (float4)(block.d * signed_byte(bytes, 0), block.d * signed_byte(bytes, 1), 0.0f, 0.0f);
    }
    return w;
}

// The lookup and the general kernels read the same tiles through these two.
INLINE uint8 load_low(Row row, uint group) {
    return (uint8)(PLANE(uint4, row, 0)[CELL(row, group)], (uint4)0);
}

INLINE Group unpack(Row row, Tiling tiling, uint8 low, uint group, uint part) {
    const uint index = group / BLOCK_GROUPS;
    const Block block = block_of(row, tiling, PLANE(uint4, row, tiling.subscales_at)[CELL(row, index)], index);
    const uint4 high = HIGH_BITS ? PLANE(uint4, row, tiling.high_at)[CELL(row, group / 2)] : (uint4)0;
    return block_group(block, low.lo, high, group);
}

#endif

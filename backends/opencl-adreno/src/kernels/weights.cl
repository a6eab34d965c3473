// Unpacking weights of any format, from tiles of TILE_ROWS rows. A group is 32 values of a row.

#define QUANTIZED (LEVELS >= 3)
#define HAS_MINS (SCALE == 2)
#define SIGNED_CODES (LEVELS == 4 || LOW_BITS == 8)
// The runs of a group that have their own scales.
#define RUNS (SCALE_LEN == 16 || SUBSCALES >= 3 ? 2 : 1)
// The groups in a cell of the low plane, or for 8-bit codes in two.
#define CELL_GROUPS (LOW_BITS < 4 ? 4 / LOW_BITS : 1)

// One row of a matrix.
typedef struct {
    global const uint *buffer;
    uint tile, place;  // The tile's first word, and the row within it.
} Row;

INLINE Row row_in(global const uint *buffer, Tiling tiling, uint index) {
    const Row row = {buffer, GRID_WORDS + index / TILE_ROWS * tiling.tile_words, index % TILE_ROWS};
    return row;
}

#define PLANE(type, row, at) ((global const type *)((row).buffer + (row).tile + (at)))
#define CELL(row, index) ((index) * TILE_ROWS + (row).place)

#if !QUANTIZED

INLINE float8 load_floats(Row row, uint octet) {
#if LEVELS == 0
    return (float8)(PLANE(float4, row, 0)[CELL(row, 2 * octet)], PLANE(float4, row, 0)[CELL(row, 2 * octet + 1)]);
#elif LEVELS == 1
    return vloada_half8(CELL(row, octet), PLANE(half, row, 0));
#else
    const uint4 pairs = PLANE(uint4, row, 0)[CELL(row, octet)];
    return as_float8((uint8)(pairs << 16, pairs & 0xffff0000u)).s04152637;
#endif
}

#else

typedef struct {
    uint8 codes;     // A byte for each value.
    float4 factors;  // Each half's scale, and then what is taken off each half's values.
} Group;

// These two are defined below, or for other layouts in grids.cl and k_blocks.cl.
INLINE uint8 load_low(Row row, uint index);
INLINE Group unpack(Row row, Tiling tiling, uint8 low, uint index, uint part);

INLINE Group load_group(Row row, Tiling tiling, uint group) {
    return unpack(row, tiling, load_low(row, group / CELL_GROUPS), group / CELL_GROUPS, group % CELL_GROUPS);
}

#endif
#if QUANTIZED && !GRID_SIGNS && !WIDE_CELLS

// The low bits of CELL_GROUPS groups.
INLINE uint8 load_low(Row row, uint index) {
#if LOW_BITS == 8
    return (uint8)(PLANE(uint4, row, 0)[CELL(row, 2 * index)], PLANE(uint4, row, 0)[CELL(row, 2 * index + 1)]);
#else
    return (uint8)(PLANE(uint4, row, 0)[CELL(row, index)], (uint4)0);
#endif
}

// A group's words in a plane of so many bits, as a byte for each value.
INLINE uint8 spread(uint8 words, uint bits) {
    if (bits == 1) return (words.s00000000 >> (uint8)(0, 1, 2, 3, 4, 5, 6, 7)) & 0x01010101u;
    if (bits == 2) return (words.s00001111 >> (uint8)(0, 2, 4, 6, 0, 2, 4, 6)) & 0x03030303u;
    if (bits == 4) return (words.s00112233 >> (uint8)(0, 4, 0, 4, 0, 4, 0, 4)) & 0x0f0f0f0fu;
    return words;
}

// Looks four codes up at once and in registers: each of their bits chooses between halves of the table.
INLINE uint look_up(uint codes) {
    const uint16 table = convert_uint16(as_uchar16((uint4)(TABLE0, TABLE1, TABLE2, TABLE3))) * 0x01010101u;
    const uint4 bits = ((uint4)codes >> (uint4)(0, 1, 2, 3)) & 0x01010101u, masks = (bits << 8) - bits;
    const uint8 eight = bitselect(table.even, table.odd, (uint8)masks.x);
    const uint4 four = bitselect(eight.even, eight.odd, (uint4)masks.y);
    const uint2 two = bitselect(four.even, four.odd, (uint2)masks.z);
    return bitselect(two.x, two.y, masks.w);
}

INLINE float4 load_factors(Row row, Tiling tiling, uint group) {
    const uint cell = CELL(row, group * 32 / SCALE_LEN);
#if SCALE == 1
    float4 factors = vload_half(cell, PLANE(half, row, tiling.scales_at));
    if (SCALE_LEN == 16) factors.y = vload_half(cell + TILE_ROWS, PLANE(half, row, tiling.scales_at));
#elif SCALE == 2
    float4 factors = vloada_half2(cell, PLANE(half, row, tiling.scales_at)).xxyy;
#else
    const uint exponent = PLANE(uchar, row, tiling.scales_at)[cell];
    float4 factors = as_float(exponent < 2 ? 0x00200000u << exponent : (exponent - 1) << 23);
#endif

#if SUBSCALES == 1
    factors *= (float)PLANE(char, row, tiling.subscales_at)[CELL(row, group)];
#elif SUBSCALES == 2
    factors *= convert_float2(PLANE(uchar2, row, tiling.subscales_at)[CELL(row, group)]).xxyy;
#elif SUBSCALES == 3
    factors.xy *= convert_float2(PLANE(char2, row, tiling.subscales_at)[CELL(row, group)]);
#elif SUBSCALES == 4
    const uint2 bytes = convert_uint2(PLANE(uchar2, row, tiling.subscales_at)[CELL(row, group)]);
    factors *= convert_float4((uint4)(bytes & 15u, bytes >> 4));
#endif
    return factors;
}

// Group `part` of those whose low bits `load_low(row, index)` gives.
INLINE Group unpack(Row row, Tiling tiling, uint8 low, uint index, uint part) {
    const uint group = index * CELL_GROUPS + part;
    if (LOW_BITS <= 2 && part * LOW_BITS >= 2) low.s01 = low.s23;
    if (LOW_BITS == 1 && part % 2 == 1) low.s0 = low.s1;
    uint8 codes = spread(low, LOW_BITS);
#if HIGH_BITS > 0
    uint8 high = PLANE(uint, row, tiling.high_at)[CELL(row, group * HIGH_BITS)];
    if (HIGH_BITS == 2) high.s1 = PLANE(uint, row, tiling.high_at)[CELL(row, 2 * group + 1)];
    codes |= spread(high, HIGH_BITS) << LOW_BITS;
#endif
#if LEVELS == 4
    codes = (uint8)(look_up(codes.s0), look_up(codes.s1), look_up(codes.s2), look_up(codes.s3), look_up(codes.s4),
                    look_up(codes.s5), look_up(codes.s6), look_up(codes.s7));
#endif
    const Group unpacked = {codes, load_factors(row, tiling, group)};
    return unpacked;
}

#endif

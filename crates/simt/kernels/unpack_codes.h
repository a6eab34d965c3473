// Quantized weights, in groups of 32. A value is `scale * level - min`.

// How many parts of a group have a scale of their own.
#define PARTS (SCALE_LEN == 16 || SUBSCALES >= 3 ? 2u : 1u)
#define HAS_MINS (SCALE == 2)
#define HAS_TABLE (LEVELS == 4)
#define EACH_BYTE 0x01010101u
// The groups in a cell of the low plane, and the cells in a group. Neither is less than one.
#define CELL_GROUPS (LOW_BITS >= 4 ? 1u : 4u / LOW_BITS)
#define GROUP_CELLS (LOW_BITS <= 4 ? 1u : LOW_BITS / 4u)

struct Scale { float scale, min; };

DEVICE u32 load_scale(WeightRow row, u32 plane_at, u32 group) {
    const u32 index = SCALE_LEN == 16 ? 2 * group : group / ((SCALE_LEN + 31) / 32);
    const u32 second = SCALE_LEN == 16 ? *cell_of<u16>(row, plane_at, index + 1) : 0;
    if (SCALE == 1) return *cell_of<u16>(row, plane_at, index) | second << 16;
    return SCALE == 4 ? *cell_of<u8>(row, plane_at, index) : *cell_of<u32>(row, plane_at, index);
}

#if GRID_SIGNS
#include "unpack_grids.h"
#else

// Neighbouring groups as they are stored: one, or as many as a cell of the low plane holds.
template <u32 GROUPS> struct Packed {
    u32 low[GROUPS * LOW_BITS];
    u32 high[HIGH_BITS ? GROUPS * HIGH_BITS : 1];
    u32 scale;
    u32 subscales[GROUPS];
};

template <u32 GROUPS> DEVICE Packed<GROUPS> load_packed(WeightRow row, Tiling tiling, u32 first) {
    static_assert(GROUPS == 1 || GROUPS * 32 <= SCALE_LEN, "the groups share a scale");
    constexpr u32 WORDS = GROUPS * LOW_BITS, AT_ONCE = WORDS < 4 ? WORDS : 4;
    Packed<GROUPS> packed = {};
    UNROLL for (u32 i = 0; i < WORDS; i += AT_ONCE) {
        const u32 cell = first / CELL_GROUPS * GROUP_CELLS + i / 4;
        const u32 within = WORDS < 4 ? first % CELL_GROUPS * LOW_BITS : 0;
        const auto words = load<Vector<u32, AT_ONCE>>(cell_of<Words>(row, 0, cell)->at + within);
        UNROLL for (u32 j = 0; j < AT_ONCE; j++) packed.low[i + j] = words.at[j];
    }
#if HIGH_BITS
    UNROLL for (u32 i = 0; i < GROUPS * HIGH_BITS; i++) {
        packed.high[i] = *cell_of<u32>(row, tiling.high_at, first * HIGH_BITS + i);
    }
#endif
    packed.scale = load_scale(row, tiling.scales_at, first);
    UNROLL for (u32 i = 0; i < GROUPS; i++) {
        if (SUBSCALES == 1) packed.subscales[i] = *cell_of<u8>(row, tiling.subscales_at, first + i);
        if (SUBSCALES > 1) packed.subscales[i] = *cell_of<u16>(row, tiling.subscales_at, first + i);
    }
    return packed;
}

template <u32 GROUPS> DEVICE Scale scale_of(const Packed<GROUPS>& packed, u32 group, u32 part) {
    const u32 cell = packed.scale, both = packed.subscales[group], own = both >> 8 * part & 0xFF;
    float scale = from_half(SCALE_LEN == 16 ? cell >> 16 * part : cell), min = HAS_MINS ? from_half(cell >> 16) : 0.0f;
    if (SCALE == 3) scale = as_float(cell);
    if (SCALE == 4) scale = as_float(cell < 2 ? 0x00200000u << cell : (cell - 1) << 23);

    if (SUBSCALES == 1 || SUBSCALES == 3) return {scale * (i8)own, min};
    if (SUBSCALES == 2) return {scale * own, min * (both >> 8)};
    if (SUBSCALES == 4) return {scale * (own & 15), min * (own >> 4)};
    return {scale, min};
}

template <u32 BITS> DEVICE u32 plane_bytes(const u32* words, u32 quad) {
    return words[quad * BITS / 8] >> quad * BITS % 8 & ((1u << BITS) - 1) * EACH_BYTE;
}

// A quad's codes as signed bytes, or their entries in the table. A level is `STEP * code - ZERO`.
template <u32 GROUPS> DEVICE u32 codes_of(const Packed<GROUPS>& packed, u32 quad) {
    const u32 codes = plane_bytes<LOW_BITS>(packed.low, quad) | plane_bytes<HIGH_BITS>(packed.high, quad) << LOW_BITS;
    if (!HAS_TABLE) return codes;
    const u32 ids = codes & 7 * EACH_BYTE, is_upper = (codes >> 3 & EACH_BYTE) * 0xFF;
    return (pick_bytes(TABLE0, TABLE1, ids) & ~is_upper) | (pick_bytes(TABLE2, TABLE3, ids) & is_upper);
}

#endif

// A quad's levels as signed bytes. Setting the top bits keeps each byte from borrowing from the next.
template <u32 GROUPS> DEVICE u32 levels_of(const Packed<GROUPS>& packed, u32 quad) {
    const u32 codes = codes_of(packed, quad);
    return ZERO == 0 ? codes : (codes * STEP + (0x80 - ZERO) * EACH_BYTE) ^ 0x80 * EACH_BYTE;
}

// A group of rounded activations.
struct Rounded {
    Words codes[2];
    Words totals;
};

DEVICE Rounded load_rounded(const u32* row, u32 group) {
    const Words* words = (const Words*)(row + group * ROUNDED_WORDS);
    return {{words[0], words[1]}, words[2]};
}

DEVICE float scale_of(const Rounded& x) { return as_float(x.totals.at[0]); }
DEVICE int sum_of(const Rounded& x, u32 part) { return (int)x.totals.at[PARTS == 1 ? 3 : 1 + part]; }

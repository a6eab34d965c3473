// Formats whose codes are entries of a codebook, in the layout of brisq_gpu::format::Grid. Entries are looked up only
// when their codes are wanted. So a group that is fetched ahead takes few registers, and no fetch waits for another.

#define GRID_SHIFTS 1
#define GRID_EVEN_SIGNS 3
#define ENTRY_QUADS (8 / GRID_ENTRIES)

// A group's cells as they are stored.
template <u32 GROUPS> struct Packed {
    static_assert(GROUPS == 1, "a grid's cells hold one group");
    const u32* codebook;
    u32 low[GRID_ENTRIES / 4];
    u32 high, extra, scale;
};

template <u32 GROUPS> DEVICE Packed<GROUPS> load_packed(WeightRow row, Tiling tiling, u32 group) {
    constexpr u32 WORDS = GRID_ENTRIES / 4;
    Packed<GROUPS> packed = {row.codebook};
    UNROLL for (u32 i = 0; i < WORDS; i++) packed.low[i] = *cell_of<u32>(row, 0, WORDS * group + i);
    if (GRID_SIGNS == GRID_SHIFTS) packed.high = *cell_of<u16>(row, tiling.high_at, group);
    else packed.high = *cell_of<u32>(row, tiling.high_at, group);
    if (GRID_EXTRA_BYTES == 1) packed.extra = *cell_of<u8>(row, tiling.subscales_at, group);
    if (GRID_EXTRA_BYTES == 2) packed.extra = *cell_of<u16>(row, tiling.subscales_at, group);
    packed.scale = load_scale(row, tiling.scales_at, group);
    return packed;
}

DEVICE u32 extras_of(const Packed<1>& packed) {
    if (GRID_SIGNS == GRID_SHIFTS) return packed.extra << 16 | packed.high;
    return GRID_SIGNS == GRID_EVEN_SIGNS ? packed.extra << 4 | packed.high >> 28 : packed.extra;
}

DEVICE u32 signs_of(const Packed<1>& packed) {
    if (GRID_SIGNS != GRID_EVEN_SIGNS) return packed.high;
    // The top four bits make the number of signs even in each eight values.
    const u32 stored = packed.high & 0x0FFFFFFFu;
    u32 parities = stored ^ stored << 16;
    parities ^= parities << 8;
    parities ^= parities << 4;
    return stored | (parities & 0xF0000000u);
}

DEVICE Scale scale_of(const Packed<1>& packed, u32, u32 part) {
    const u32 nibble = extras_of(packed) >> (GRID_ENTRIES * GRID_TOP_BITS + 4 * part);
    return {as_float(packed.scale) * (2 * (nibble & (GRID_SIGNS == GRID_SHIFTS ? 7 : 15)) + 1), 0.0f};
}

// The two quads of an entry of eight share one load, once the compiler has seen both.
DEVICE u32 codes_of(const Packed<1>& packed, u32 quad) {
    const u32 entry = quad / ENTRY_QUADS, extras = extras_of(packed);
    const u32 top = extras >> entry * GRID_TOP_BITS & ((1u << GRID_TOP_BITS) - 1);
    const u32 index = (packed.low[entry / 4] >> entry % 4 * 8 & 0xFF) | (top & 7) << 8;
#if GRID_SIGNS == GRID_SHIFTS
    const bool is_down = GRID_TOP_BITS == 4 ? top >> 3 : extras >> 15;
    return (packed.codebook[index] >> quad % 2 * 2 & 0x18 * EACH_BYTE) | (is_down ? 0 : 2 * EACH_BYTE);
#else
    const auto magnitudes = load<Vector<u32, ENTRY_QUADS>>(packed.codebook + ENTRY_QUADS * index);
    // No magnitude is zero, so negating one byte never carries into the next.
    const u32 ones = signs_of(packed) >> (quad / 2 + quad % 2 * 4) & EACH_BYTE;
    return (magnitudes.at[quad % ENTRY_QUADS] ^ ones * 0xFF) + ones;
#endif
}

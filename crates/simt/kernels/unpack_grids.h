// Formats whose codes are entries of a codebook, in the layout of brisq_gpu::format::Grid. A group is looked up as it is
// loaded, and is then like one with 8-bit codes and bytes for subscales.

#define GRID_SHIFTS 1
#define GRID_EVEN_SIGNS 3

// Fills the top four bits in, so that each eight values have an even number of signs.
DEVICE u32 with_parities(u32 cell) {
    const u32 stored = cell & 0x0FFFFFFFu;
    u32 parities = stored ^ stored << 16;
    parities ^= parities << 8;
    parities ^= parities << 4;
    return stored | (parities & 0xF0000000u);
}

// No magnitude is zero, so negating one byte never carries into the next.
DEVICE u32 with_signs(u32 magnitudes, u32 signs, u32 quad) {
    const u32 ones = signs >> (quad / 2 + quad % 2 * 4) & EACH_BYTE;
    return (magnitudes ^ ones * 0xFF) + ones;
}

// Writes a group's eight words of codes, and gives its subscales.
DEVICE u32 load_grid_group(u32* codes, WeightRow row, Tiling tiling, u32 group) {
    u32 low[GRID_ENTRIES / 4];
    UNROLL for (u32 i = 0; i < GRID_ENTRIES / 4; i++) low[i] = *cell_of<u32>(row, 0, group * (GRID_ENTRIES / 4) + i);
    u32 signs = 0, extras = 0;
    if (GRID_EXTRA_BYTES == 1) extras = *cell_of<u8>(row, tiling.subscales_at, group);
    if (GRID_EXTRA_BYTES == 2) extras = *cell_of<u16>(row, tiling.subscales_at, group);
    if (GRID_SIGNS == GRID_SHIFTS) extras = extras << 16 | *cell_of<u16>(row, tiling.high_at, group);
    else signs = *cell_of<u32>(row, tiling.high_at, group);
    if (GRID_SIGNS == GRID_EVEN_SIGNS) {
        extras = extras << 4 | signs >> 28;
        signs = with_parities(signs);
    }

    UNROLL for (u32 entry = 0; entry < GRID_ENTRIES; entry++) {
        const u32 top = extras >> entry * GRID_TOP_BITS & ((1u << GRID_TOP_BITS) - 1);
        const u32 index = (low[entry / 4] >> entry % 4 * 8 & 0xFF) | (top & 7) << 8;
#if GRID_SIGNS == GRID_SHIFTS
        const bool is_down = GRID_TOP_BITS == 4 ? top >> 3 : extras >> 15;
        const u32 word = row.codebook[index], shift = is_down ? 0 : 2 * EACH_BYTE;
        UNROLL for (u32 i = 0; i < 2; i++) codes[2 * entry + i] = (word >> 2 * i & 0x18 * EACH_BYTE) | shift;
#else
        constexpr u32 QUADS = 8 / GRID_ENTRIES;
        const auto magnitudes = load<Vector<u32, QUADS>>(row.codebook + QUADS * index);
        UNROLL for (u32 i = 0; i < QUADS; i++) {
            codes[QUADS * entry + i] = with_signs(magnitudes.at[i], signs, QUADS * entry + i);
        }
#endif
    }

    const u32 nibbles = extras >> GRID_ENTRIES * GRID_TOP_BITS, mask = GRID_SIGNS == GRID_SHIFTS ? 0x0707 : 0x0F0F;
    return 2 * ((nibbles | nibbles << 4) & mask) + 0x0101;
}

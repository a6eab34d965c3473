// Reads weights in the layout of brisq_gpu::format. The host defines a format's constants.

// One row of a matrix.
struct WeightRow {
    const u32* tile;
    u32 place;
    // Only a format with a grid has one.
    const u32* codebook;
};

DEVICE WeightRow weight_row(const u32* weights, Tiling tiling, u32 row) {
    return {weights + GRID_WORDS + row / TILE_ROWS * tiling.tile_words, row % TILE_ROWS, weights};
}

// No sum of indices can wrap here, so that neighbouring cells share the work of finding an address.
template <class Cell> DEVICE const Cell* cell_of(WeightRow row, u32 plane_at, u32 index) {
    typedef Cell Cells[TILE_ROWS];
    return ((const Cells*)(row.tile + plane_at))[index] + row.place;
}

#define IS_QUANTIZED (SCALE != 0)

#if IS_QUANTIZED
#include "unpack_codes.h"
#else

// Eight floats as they are stored.
#define OCTET_CELLS (LOW_BITS / 16)
struct Octet { Words cells[OCTET_CELLS]; };

DEVICE Octet load_octet(WeightRow row, u32 index) {
    Octet octet;
    UNROLL for (u32 i = 0; i < OCTET_CELLS; i++) octet.cells[i] = *cell_of<Words>(row, 0, index * OCTET_CELLS + i);
    return octet;
}

DEVICE Quad quad_of(const Octet& octet, u32 quad) {
#if LEVELS == 0
    const Words cell = octet.cells[quad];
    return {{as_float(cell.at[0]), as_float(cell.at[1]), as_float(cell.at[2]), as_float(cell.at[3])}};
#else
    const u32 first = octet.cells[0].at[2 * quad], second = octet.cells[0].at[2 * quad + 1];
    if (LEVELS == 1) return from_halves(first, second);
    const u32 top = 0xFFFF0000u;
    return {{as_float(first << 16), as_float(first & top), as_float(second << 16), as_float(second & top)}};
#endif
}

#endif

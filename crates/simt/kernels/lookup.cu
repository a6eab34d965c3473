#include "unpack.h"

DEVICE void unpack_group(Quad (&quads)[8], WeightRow row, Tiling tiling, u32 group) {
#if IS_QUANTIZED
    const Packed<1> packed = load_packed<1>(row, tiling, group);
    UNROLL for (u32 quad = 0; quad < 8; quad++) {
        const Scale scale = scale_of(packed, 0, quad * PARTS / 8);
        quads[quad] = from_bytes(levels_of(packed, quad), scale.scale, scale.min);
    }
#else
    UNROLL for (u32 quad = 0; quad < 8; quad++) quads[quad] = quad_of(load_octet(row, 4 * group + quad / 2), quad % 2);
#endif
}

// A thread takes 32 values.
KERNEL {
    const u32 row = BLOCK_Y, choice = BLOCK_Z, group = BLOCK_X * THREADS + THREAD;
    if (row >= run[p.rows_at] || 32 * group >= p.cols) return;
    const u32 id = (is_present(p.ids) ? id_at(ids, p.ids, row, choice) : row) - p.first;
    if (id >= p.count) return;

    Quad quads[8];
    const u32 stored_row = id / p.expert_rows * p.expert_stride + id % p.expert_rows;
    unpack_group(quads, weight_row(weights, p.tiling, stored_row), p.tiling, group);
    UNROLL for (u32 quad = 0; quad < 8; quad++) {
        const u32 col = 32 * group + 4 * quad;
        store_quad(y, word_of(p.y, row, choice * p.cols + col), left_after(col, p.cols), quads[quad]);
    }
}

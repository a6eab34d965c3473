#include "results.h"

struct Run { Quad quads[MAX_HADAMARD / 4]; };

DEVICE void butterfly(float& a, float& b) {
    const float sum = a + b;
    b = a - b;
    a = sum;
}

// The first two levels lie within a quad, and the others pair whole quads.
KERNEL {
    SHARED(Run, held);
    const u32 row = BLOCK_Y, first = BLOCK_X * p.block, quads = (p.block + 3) / 4;
    if (row >= run[p.rows_at]) return;

    for (u32 i = THREAD; i < quads; i += THREADS) {
        // The zeros after a block of one or two leave its values alone.
        held.quads[i] = hadamard_of_four(load_quad(x, word_of(p.x, row, first + 4 * i), p.block));
    }
    barrier();
    for (u32 span = 1; span < quads; span *= 2) {
        for (u32 pair = THREAD; pair < quads / 2; pair += THREADS) {
            const u32 i = 2 * pair - (pair & (span - 1));
            Quad a = held.quads[i], b = held.quads[i + span];
            UNROLL for (u32 j = 0; j < 4; j++) butterfly(a.at[j], b.at[j]);
            held.quads[i] = a;
            held.quads[i + span] = b;
        }
        barrier();
    }

    const float factor = 1.0f / sqrtf((float)p.block);
    for (u32 i = 4 * THREAD; warp_has_work(i, p.block); i += 4 * THREADS) {
        Quad values = held.quads[smaller(i / 4, quads - 1)];
        UNROLL for (u32 j = 0; j < 4; j++) values.at[j] *= factor;
        store_results({y, p.y, rounded, p.rounded}, row, first + i, left_after(i, p.block), values);
    }
}

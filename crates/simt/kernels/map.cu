// A thread takes four values through every stage. The fused kernel then rotates them.
#include "results.h"
#include "stage.h"
#if FUSED
#include "rotation.h"
#endif

KERNEL {
    const u32 row = BLOCK_Y, col = 4 * (BLOCK_X * THREADS + THREAD), count = left_after(col, p.cols);
    if (row >= run[p.rows_at] || !(FUSED || warp_has_work(col, p.cols))) return;

    Quad values = load_quad(x, word_of(p.x, row, col), count);
    values = apply(p.stages[0], operand0, row, col, count, values);
    values = apply(p.stages[1], operand1, row, col, count, values);
    values = apply(p.stages[2], operand2, row, col, count, values);
    values = apply(p.stages[3], operand3, row, col, count, values);
#if FUSED
    SHARED(RotationRoom<1>, room);
    values = rotate(p.rotation, signs, row, col, count, values, room);
#endif
    store_results({y, p.y, rounded, p.rounded}, row, col, count, values);
}

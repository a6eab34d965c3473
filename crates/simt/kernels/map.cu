#include "results.h"
#include "stage.h"

KERNEL {
    const u32 row = BLOCK_Y, col = 4 * (BLOCK_X * THREADS + THREAD), count = left_after(col, p.cols);
    if (row >= run[p.rows_at] || !warp_has_work(col, p.cols)) return;

    Quad values = load_quad(x, word_of(p.x, row, col), count);
    values = apply(p.stages[0], operand0, row, col, count, values);
    values = apply(p.stages[1], operand1, row, col, count, values);
    values = apply(p.stages[2], operand2, row, col, count, values);
    values = apply(p.stages[3], operand3, row, col, count, values);
    store_results({y, p.y, rounded, p.rounded}, row, col, count, values);
}

#include "stage.h"

// `fast_exp` is too coarse for these weights on Intel's CPU runtime.
KERNEL {
    SHARED(PerWave, highests);
    SHARED(PerWave, totals);
    const u32 row = BLOCK_Y, col = BLOCK_X * THREADS + THREAD;
    if (row >= run[p.rows_at]) return;

    const auto chosen = [&](u32 choice) { return value_at(scores, p.scores, row, id_at(ids, p.ids, row, choice)); };
    const auto rival = [&](u32 i) { return p.experts ? value_at(scores, p.scores, row, i) : chosen(i); };
    const u32 rivals = p.experts ? p.experts : p.choices;
    float highest = MINUS_INFINITY, total = 0.0f;
    for (u32 i = THREAD; i < rivals; i += THREADS) highest = fmaxf(highest, rival(i));
    highest = reduce_block<MAX>(highest, highests);
    for (u32 i = THREAD; i < rivals; i += THREADS) total += expf(rival(i) - highest);
    total = reduce_block<SUM>(total, totals);
    if (col >= p.cols) return;

    float sum = 0.0f;
    UNROLL_BY(4) for (u32 choice = 0; choice < p.choices; choice++) {
        sum += expf(chosen(choice) - highest) * value_at(x, p.x, row, choice * p.cols + col);
    }
    set_value(y, p.y, row, col, apply(p.stage, operand, row, col, sum / total));
}

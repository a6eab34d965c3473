// A block takes a run, in passes of which all but the first find it in the cache. The fused kernel rotates its results.
#include "results.h"
#include "stage.h"
#if FUSED
#include "rotation.h"
#endif

KERNEL {
    SHARED(PerWave, sums);
    SHARED(PerWave, squares);
    const u32 row = BLOCK_Y, first = BLOCK_X * p.width, input = word_of(p.x, row, first);
    if (row >= run[p.rows_at]) return;

    float mean = 0.0f;
    if (p.centred) {
        for (u32 i = THREAD; i < p.width; i += LAUNCHED_THREADS) mean += as_float(x[input + i]);
        mean = reduce_block<SUM>(mean, sums) / p.width;
    }
    float sum = 0.0f;
    UNROLL_BY(8) for (u32 i = THREAD; i < p.width; i += LAUNCHED_THREADS) {
        const float value = as_float(x[input + i]) - mean;
        sum += value * value;
    }
    const float inverse = 1.0f / sqrtf(p.factor * reduce_block<SUM>(sum, squares) + p.eps);

    // Rotating takes the whole block.
    for (u32 i = 4 * THREAD; FUSED ? i - 4 * THREAD < p.width : warp_has_work(i, p.width); i += 4 * LAUNCHED_THREADS) {
        const u32 count = left_after(i, p.width);
        Quad values = load_quad(x, input + i, count), factors = {{1.0f, 1.0f, 1.0f, 1.0f}};
        if (is_present(p.scale)) factors = load_quad(scale, word_of(p.scale, 0, i), count);
        UNROLL for (u32 j = 0; j < 4; j++) values.at[j] = (values.at[j] - mean) * inverse * factors.at[j];
        values = apply(p.stage, operand, row, first + i, count, values);
#if FUSED
        SHARED(RotationRoom<1>, room);
        values = rotate(p.rotation, signs, row, first + i, count, values, room);
#endif
        store_results({y, p.y, rounded, p.rounded}, row, first + i, count, values);
    }
}

// A thread joins the splits of four values. The fused kernel then rotates them.
#include "results.h"
#if FUSED
#include "rotation.h"
#endif

// Values `d` and on of one head. What an empty split holds is loaded and dropped, so that no load waits for another.
template <u32 LEN> DEVICE Vector<float, LEN> merge(const u32* head, u32 splits, u32 dim, u32 d, float sink) {
    float highest = sink;
    UNROLL_BY(8) for (u32 split = 0; split < splits; split++) {
        const u32* partial = head + split * (dim + 2);
        const float score = as_float(partial[0]);
        highest = as_float(partial[1]) != 0.0f ? fmaxf(highest, score) : highest;
    }
    float total = fast_exp(sink - highest);
    Vector<float, LEN> sums = {};
    UNROLL_BY(4) for (u32 split = 0; split < splits; split++) {
        const u32* partial = head + split * (dim + 2);
        const float weight = fast_exp(as_float(partial[0]) - highest), sum = as_float(partial[1]);
        total += sum != 0.0f ? weight * sum : 0.0f;
        UNROLL for (u32 i = 0; i < LEN; i++) {
            const float value = as_float(partial[2 + d + i]);
            sums.at[i] += sum != 0.0f ? weight * value : 0.0f;
        }
    }
    UNROLL for (u32 i = 0; i < LEN; i++) sums.at[i] /= total;
    return sums;
}

KERNEL {
    const u32 row = BLOCK_Y, col = 4 * (BLOCK_X * THREADS + THREAD), count = left_after(col, p.cols);
    if (row >= run[p.rows_at] || !(FUSED || warp_has_work(col, p.cols))) return;

    const auto splits_of = [&](u32 head) { return partials + word_of(p.partials, row, head * p.splits * (p.dim + 2)); };
    const auto sink_of = [&](u32 head) {
        return is_present(p.sinks) ? value_at(sinks, p.sinks, 0, head) : MINUS_INFINITY;
    };
    Quad values = {};
    if (p.dim % 4 == 0) {
        if (count > 0) values = merge<4>(splits_of(col / p.dim), p.splits, p.dim, col % p.dim, sink_of(col / p.dim));
    } else {
        UNROLL for (u32 i = 0; i < 4; i++) {
            const u32 head = (col + i) / p.dim, d = (col + i) % p.dim;
            if (i < count) values.at[i] = merge<1>(splits_of(head), p.splits, p.dim, d, sink_of(head)).at[0];
        }
    }
#if FUSED
    SHARED(RotationRoom<1>, room);
    values = rotate(p.rotation, signs, row, col, count, values, room);
#endif
    store_results({y, p.y, rounded, p.rounded}, row, col, count, values);
}

#include "stage.h"

// The window ends at the last of its registers, so that no index depends on the number of taps.
KERNEL {
    const u32 chain = BLOCK_Y, col = BLOCK_X * THREADS + THREAD;
    if (chain >= run[p.chains.at] || col >= p.cols) return;
    const u32* links = run + p.chains.at + 1 + 2 * chain;
    const u32 state_row = links[0] - p.chains.first, unused = MAX_TAPS - p.tap_count;
    if (state_row >= p.chains.count) return;

    u32* earlier = state + state_row * p.chains.state_words + col;
    float weights[MAX_TAPS], window[MAX_TAPS];
    UNROLL for (u32 i = 0; i < MAX_TAPS; i++) {
        weights[i] = i >= unused ? value_at(taps, p.taps, col, i - unused) : 0.0f;
        window[i] = i > unused ? as_float(earlier[(i - unused - 1) * p.cols]) : 0.0f;
    }
    for (u32 row = links[1]; row != ABSENT; row = run[p.chains.next_at + row]) {
        UNROLL for (u32 i = 0; i + 1 < MAX_TAPS; i++) window[i] = window[i + 1];
        window[MAX_TAPS - 1] = value_at(x, p.x, row, col);
        float sum = 0.0f;
        UNROLL for (u32 i = 0; i < MAX_TAPS; i++) sum += i >= unused ? weights[i] * window[i] : 0.0f;
        set_value(y, p.y, row, col, apply(p.stage, operand, row, col, sum));
    }
    UNROLL for (u32 i = 1; i < MAX_TAPS; i++) {
        if (i > unused) earlier[(i - unused - 1) * p.cols] = as_word(window[i]);
    }
}

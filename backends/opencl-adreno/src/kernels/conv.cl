KERNEL(IN(uint) run, IN(float) x, IN(float) taps, IN(float) operand, OUT(float) state, OUT(float) y, const Conv p) {
    const uint chain = WORKGROUP(1), col = get_global_id(0);
    if (chain >= run[p.chains.at] || col >= p.cols) return;
    const uint state_row = run[p.chains.at + 1 + 2 * chain] - p.chains.first;
    if (state_row >= p.chains.count) return;
    global float *earlier = state + state_row * p.chains.state_words + col;

    // The window ends at the arrays' end, so that any number of taps has constant indices.
    const uint unused = MAX_TAPS - p.tap_count;
    float weights[MAX_TAPS], window[MAX_TAPS];
    UNROLL for (uint i = 0; i < MAX_TAPS; i++) {
        weights[i] = i >= unused ? taps[AT(p.taps, col, i - unused)] : 0.0f;
        window[i] = i >= unused && i < MAX_TAPS - 1 ? earlier[(i - unused) * p.cols] : 0.0f;
    }
    for (uint row = run[p.chains.at + 2 + 2 * chain]; row != ABSENT; row = run[p.chains.next_at + row]) {
        window[MAX_TAPS - 1] = x[AT(p.x, row, col)];
        float sum = 0;
        UNROLL for (uint i = 0; i < MAX_TAPS; i++) sum += i >= unused ? weights[i] * window[i] : 0.0f;
        UNROLL for (uint i = 1; i < MAX_TAPS; i++) window[i - 1] = window[i];
        y[AT(p.y, row, col)] = apply(p.stage, operand, row, col, 1, (float4)sum).x;
    }
    UNROLL for (uint i = 0; i < MAX_TAPS - 1; i++) {
        if (i >= unused) earlier[(i - unused) * p.cols] = window[i];
    }
}

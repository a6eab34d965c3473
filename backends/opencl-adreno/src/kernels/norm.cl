KERNEL(IN(uint) run, IN(float) x, IN(float) scale, IN(float) operand, OUT(float) y, OUT(uint) rounded, const Norm p) {
    local float partial[THREADS];
    local Rounding scratch;
    const uint row = WORKGROUP(1), start = WORKGROUP(0) * p.width;
    if (row >= run[p.rows_at]) return;
    global const float *values = x + AT(p.x, row, start);

    float mean = 0, squares = 0;
    if (p.centred) {
        for (uint i = THREAD; i < p.width; i += THREADS) mean += values[i];
        mean = workgroup_sum(partial, mean) / p.width;
    }
    for (uint i = THREAD; i < p.width; i += THREADS) squares += (values[i] - mean) * (values[i] - mean);
    const float factor = rsqrt(p.factor * workgroup_sum(partial, squares) + p.eps);

    for (uint first = 0; first < p.width; first += 4 * THREADS) {
        const uint i = first + 4 * THREAD, count = sub_sat(p.width, i);
        float4 v = 0;
        if (count > 0) {
            v = (load_quad(values + i, count) - mean) * factor;
            if (PRESENT(p.scale)) v *= load_quad(scale + p.scale.at + i, count);
            v = apply(p.stage, operand, row, start + i, count, v);
        }
        store_results(&scratch, y, p.y, rounded, p.rounded, row, start + i, count, v);
    }
}

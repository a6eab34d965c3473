KERNEL(IN(uint) run, IN(float) x, OUT(float) y, OUT(uint) rounded, const Hadamard p) {
    local float block[MAX_HADAMARD];
    local Rounding scratch;
    const uint row = WORKGROUP(1), start = WORKGROUP(0) * p.block;
    if (row >= run[p.rows_at]) return;

    const float factor = rsqrt((float)p.block);
    for (uint i = THREAD; i < max(p.block, 4u); i += THREADS) {
        block[i] = i < p.block ? factor * x[AT(p.x, row, start + i)] : 0.0f;
    }
    SYNC;
    for (uint gap = 1; gap < p.block; gap *= 2) {
        for (uint pair = THREAD; pair < p.block / 2; pair += THREADS) {
            const uint i = 2 * pair - (pair & (gap - 1));
            const float a = block[i], b = block[i + gap];
            block[i] = a + b;
            block[i + gap] = a - b;
        }
        SYNC;
    }
    for (uint first = 0; first < p.block; first += 4 * THREADS) {
        const uint i = first + 4 * THREAD, count = sub_sat(p.block, i);
        const float4 v = count > 0 ? vload4(0, block + i) : (float4)0;
        store_results(&scratch, y, p.y, rounded, p.rounded, row, start + i, count, v);
    }
}

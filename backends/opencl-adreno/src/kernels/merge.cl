// The four values from `col`, as far as they are in its head.
INLINE float4 merged(Merge p, global const float *partials, global const float *sinks, uint row, uint col) {
    const uint head = col / p.dim, words = p.dim + 2;
    global const float *first = partials + AT(p.partials, row, head * p.splits * words);
    const float sink = PRESENT(p.sinks) ? sinks[p.sinks.at + head] : LOWEST;
    float highest = sink;
    for (uint split = 0; split < p.splits; split++) {
        if (first[split * words + 1] != 0) highest = fmax(highest, first[split * words]);
    }
    float total = PRESENT(p.sinks) ? exp(sink - highest) : 0.0f;
    float4 sums = 0;
    for (uint split = 0; split < p.splits; split++) {
        global const float *part = first + split * words;
        if (part[1] == 0) continue;
        const float weight = exp(part[0] - highest);
        total += weight * part[1];
        sums += weight * vload4(0, part + 2 + col % p.dim);
    }
    return sums / total;
}

KERNEL(IN(uint) run, IN(float) partials, IN(float) sinks, OUT(float) y, OUT(uint) rounded, const Merge p) {
    local Rounding scratch;
    const uint row = WORKGROUP(1), col = 4 * (uint)get_global_id(0), count = sub_sat(p.cols, col);
    if (row >= run[p.rows_at]) return;

    // One turn, unless the thread's values reach into another head.
    float4 v = 0;
    for (uint i = 0; i < min(count, 4u); i += p.dim - (col + i) % p.dim) {
        const float4 next = merged(p, partials, sinks, row, col + i);
        v = i == 0 ? next : PICK3(i - 1, (float4)(v.x, next.xyz), (float4)(v.xy, next.xy), (float4)(v.xyz, next.x));
    }
    store_results(&scratch, y, p.y, rounded, p.rounded, row, col, count, v);
}

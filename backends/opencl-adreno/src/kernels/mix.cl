KERNEL(IN(uint) run, IN(float) x, IN(float) scores, IN(uint) ids, IN(float) operand, OUT(float) y, const Mix p) {
    local float partial[THREADS];
    const uint row = WORKGROUP(1), col = 4 * (uint)get_global_id(0), count = sub_sat(p.cols, col);
    if (row >= run[p.rows_at]) return;
    global const float *score = scores + AT(p.scores, row, 0);
    global const uint *chosen = ids + AT(p.ids, row, 0);

    const uint rivals = p.experts > 0 ? p.experts : p.choices;
    float highest = LOWEST, total = 0;
    for (uint i = THREAD; i < rivals; i += THREADS) highest = fmax(highest, score[p.experts > 0 ? i : chosen[i]]);
    highest = workgroup_max(partial, highest);
    for (uint i = THREAD; i < rivals; i += THREADS) total += exp(score[p.experts > 0 ? i : chosen[i]] - highest);
    total = workgroup_sum(partial, total);
    if (count == 0) return;

    float4 v = 0;
    for (uint choice = 0; choice < p.choices; choice++) {
        v += exp(score[chosen[choice]] - highest) * load_quad(x + AT(p.x, row, choice * p.cols + col), count);
    }
    store_quad(y + AT(p.y, row, col), count, apply(p.stage, operand, row, col, count, v / total));
}

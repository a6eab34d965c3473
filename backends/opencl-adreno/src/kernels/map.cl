KERNEL(IN(uint) run, IN(float) x, IN(float) operand0, IN(float) operand1, IN(float) operand2, IN(float) operand3,
       OUT(float) y, OUT(uint) rounded, const Map p) {
    local Rounding scratch;
    const uint row = WORKGROUP(1), col = 4 * (uint)get_global_id(0), count = sub_sat(p.cols, col);
    if (row >= run[p.rows_at]) return;

    float4 v = 0;
    if (count > 0) {
        v = load_quad(x + AT(p.x, row, col), count);
        // One copy of the stages' code, which is long.
        ROLLED for (uint i = 0; i < 4; i++) {
            const Stage stage = i == 3 ? p.stages[3] : PICK3(i, p.stages[0], p.stages[1], p.stages[2]);
            if (stage.op == ABSENT) break;
            v = apply(stage, i == 3 ? operand3 : PICK3(i, operand0, operand1, operand2), row, col, count, v);
        }
    }
    store_results(&scratch, y, p.y, rounded, p.rounded, row, col, count, v);
}

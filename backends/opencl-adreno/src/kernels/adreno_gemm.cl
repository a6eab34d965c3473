// 64 threads cover a tile's 64 rows and 16 rows of activations. The texture cache shares these among them, so there
// is no local memory and no barrier, either of which would limit the waves that Adreno keeps in flight.

KERNEL(ADRENO_ARGUMENTS) {
    Task task = TASK;
    const uint count = start_gemm(p, &task, run[p.rows_at]);
    Row rows[4];
    UNROLL for (uint i = 0; i < 4; i++) rows[i] = weights_row(p, task, OWN_ROW(i));

    for (uint first = WORKGROUP(1) * PAIRS; first + OWN_PAIR(0) < count; first += (uint)get_num_groups(1) * PAIRS) {
        uint starts[4];
        UNROLL for (uint j = 0; j < 4; j++) {
            starts[j] = activations_at(p, gemm_pair(p, task, first + OWN_PAIR(j), count));
        }
        float4 sums[4] = {(float4)0, (float4)0, (float4)0, (float4)0};
        for (uint cell = 0; cell < p.tiling.cols / 32 / CELL_GROUPS; cell++) {
            uint8 low[4];
            UNROLL for (uint i = 0; i < 4; i++) low[i] = READ_LOW(rows[i], cell);
            // Unrolled, this would take more registers than it saves instructions.
            ROLLED for (uint part = 0; part < CELL_GROUPS; part++) {
                const uint at = 3 * (cell * CELL_GROUPS + part);
                Rounded rounded[4];
                UNROLL for (uint j = 0; j < 4; j++) rounded[j] = read_rounded(x_image, starts[j] + at);
                UNROLL for (uint i = 0; i < 4; i++) {
                    sums[i] += group_products(unpack(rows[i], p.tiling, low[i], cell, part), rounded);
                }
            }
        }
        finish_gemm(p, task, first, count, sums);
    }
}

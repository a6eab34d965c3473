// Sixteen neighbours take sixteen rows of weights, and the next sixteen the next cell of each, so a workgroup reads a
// tile in order. Low-bit weights are far smaller than their activations, so there a thread takes two rows.

#define DEPTH (SPAN / 16)
#define SLICES (THREADS / 16)

KERNEL(MATMUL_ARGUMENTS) {
    local float partial[ROWS * SLICES * SPAN];
    Task task = TASK;
    const uint count = start_gemv(p, &task, run[p.rows_at]), lane = THREAD % 16, slice = THREAD / 16;
    if (count == 0) return;

    Row rows[DEPTH];
    uint starts[ROWS];
    float sums[ROWS][DEPTH] = {{0}};
    UNROLL for (uint i = 0; i < DEPTH; i++) rows[i] = weights_row(p, task, 16 * i + lane);
    UNROLL for (uint j = 0; j < ROWS; j++) starts[j] = activations_at(p, gemv_pair(j, count));

#if QUANTIZED
    for (uint cell = slice; cell < p.tiling.cols / 32 / CELL_GROUPS; cell += SLICES) {
        uint8 low[DEPTH];
        UNROLL for (uint i = 0; i < DEPTH; i++) low[i] = load_low(rows[i], cell);
        UNROLL for (uint part = 0; part < CELL_GROUPS; part++) {
            Group w[DEPTH];
            UNROLL for (uint i = 0; i < DEPTH; i++) w[i] = unpack(rows[i], p.tiling, low[i], cell, part);
            UNROLL for (uint j = 0; j < ROWS; j++) {
                const uint at = starts[j] + 3 * (cell * CELL_GROUPS + part);
                const Rounded rounded = {x[at], x[at + 1], x[at + 2]};
                UNROLL for (uint i = 0; i < DEPTH; i++) sums[j][i] += group_product(w[i], rounded);
            }
        }
    }
#else
    for (uint octet = slice; octet < p.tiling.cols / 8; octet += SLICES) {
        const float8 w = load_floats(rows[0], octet);
        UNROLL for (uint j = 0; j < ROWS; j++) {
            const uint at = starts[j] + 2 * octet;
            sums[j][0] += dot(w.lo, as_float4(x[at])) + dot(w.hi, as_float4(x[at + 1]));
        }
    }
#endif

    UNROLL for (uint j = 0; j < ROWS; j++) {
        UNROLL for (uint i = 0; i < DEPTH; i++) partial[(j * SLICES + slice) * SPAN + 16 * i + lane] = sums[j][i];
    }
    finish_gemv(p, task, count, partial, SLICES);
}

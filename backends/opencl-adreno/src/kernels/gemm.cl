// A workgroup covers 64 rows of weights and PAIRS rows of activations. At each step it unpacks a stretch of both into
// local memory, where a row takes VECTORS vectors: three for each of STAGED_GROUPS groups, or 32 floats.

#define VECTORS (QUANTIZED ? 3 * STAGED_GROUPS : 8)

typedef struct {
    uint4 w[VECTORS][SPAN];
    uint4 x[PAIRS][VECTORS];
    uint starts[PAIRS];
} Stretch;

#if QUANTIZED

// `first` and `end` count a row's vectors.
INLINE void stage_weights(local Stretch *stretch, Row row, Tiling tiling, uint first, uint end) {
    for (uint at = THREAD / SPAN * 3; at < VECTORS && first + at < end; at += THREADS / SPAN * 3) {
        const Group group = load_group(row, tiling, (first + at) / 3);
        stretch->w[at][THREAD % SPAN] = group.codes.lo;
        stretch->w[at + 1][THREAD % SPAN] = group.codes.hi;
        stretch->w[at + 2][THREAD % SPAN] = as_uint4(group.factors);
    }
}

INLINE void multiply(local const Stretch *stretch, uint vectors, private float4 *sums) {
    for (uint at = 0; at < vectors; at += 3) {
        Rounded x[4];
        UNROLL for (uint j = 0; j < 4; j++) {
            local const uint4 *own = stretch->x[OWN_PAIR(j)] + at;
            x[j] = (Rounded){own[0], own[1], own[2]};
        }
        UNROLL for (uint i = 0; i < 4; i++) {
            const uint8 codes = (uint8)(stretch->w[at][OWN_ROW(i)], stretch->w[at + 1][OWN_ROW(i)]);
            sums[i] += group_products((Group){codes, as_float4(stretch->w[at + 2][OWN_ROW(i)])}, x);
        }
    }
}

#else

INLINE void stage_weights(local Stretch *stretch, Row row, Tiling tiling, uint first, uint end) {
    for (uint at = THREAD / SPAN * 2; at < VECTORS; at += THREADS / SPAN * 2) {
        const uint8 values = as_uint8(load_floats(row, (first + at) / 2));
        stretch->w[at][THREAD % SPAN] = values.lo;
        stretch->w[at + 1][THREAD % SPAN] = values.hi;
    }
}

INLINE void multiply(local const Stretch *stretch, uint vectors, private float4 *sums) {
    for (uint at = 0; at < VECTORS; at++) {
        float4 x[4];
        UNROLL for (uint j = 0; j < 4; j++) x[j] = as_float4(stretch->x[OWN_PAIR(j)][at]);
        UNROLL for (uint i = 0; i < 4; i++) {
            const float4 w = as_float4(stretch->w[at][OWN_ROW(i)]);
            sums[i] += (float4)(dot(w, x[0]), dot(w, x[1]), dot(w, x[2]), dot(w, x[3]));
        }
    }
}

#endif

KERNEL(MATMUL_ARGUMENTS) {
    local Stretch stretch;
    Task task = TASK;
    const uint count = start_gemm(p, &task, run[p.rows_at]), end = p.tiling.cols / 32 * (QUANTIZED ? 3 : 8);
    const Row row = weights_row(p, task, THREAD % SPAN);

    for (uint first = WORKGROUP(1) * PAIRS; first < count; first += (uint)get_num_groups(1) * PAIRS) {
        if (THREAD < PAIRS) stretch.starts[THREAD] = activations_at(p, gemm_pair(p, task, first + THREAD, count));
        float4 sums[4] = {(float4)0, (float4)0, (float4)0, (float4)0};
        for (uint at = 0; at < end; at += VECTORS) {
            SYNC;
            stage_weights(&stretch, row, p.tiling, at, end);
            for (uint i = THREAD; i < PAIRS * VECTORS; i += THREADS) {
                stretch.x[i / VECTORS][i % VECTORS] = x[stretch.starts[i / VECTORS] + min(at + i % VECTORS, end - 1)];
            }
            SYNC;
            if (first + OWN_PAIR(0) < count) multiply(&stretch, min(end - at, (uint)VECTORS), sums);
        }
        finish_gemm(p, task, first, count, sums);
    }
}

// What the GEMVs and GEMMs share: finding a workgroup's matrix and activations, products of groups, and storing.
// A workgroup covers SPAN rows of one matrix. Rows past an end repeat the last one, and aren't stored.

#define MATMUL_ARGUMENTS                                                                                     \
    IN(uint) run, IN(uint4) x, IN(uint) weights0, IN(uint) weights1, IN(uint) weights2, IN(float) addend0, \
    IN(float) addend1, IN(float) addend2, IN(float) residual, IN(uint) ids, OUT(float) y, const MatMul p

// A workgroup's part of a launch.
typedef struct {
    global const uint *weights, *ids;
    global const float *addend, *residual;
    global float *y;
    Matrix matrix;
    uint which;      // Of the three matrices.
    uint first_row;  // Of that matrix.
    uint expert;     // Among this launch's. Zero without experts.
} Task;

#define TASK task_of(p, weights0, weights1, weights2, addend0, addend1, addend2, residual, ids, y)

INLINE Task task_of(MatMul p, global const uint *weights0, global const uint *weights1, global const uint *weights2,
                    global const float *addend0, global const float *addend1, global const float *addend2,
                    global const float *residual, global const uint *ids, global float *y) {
    const uint first = WORKGROUP(0) * SPAN, second = p.matrices[0].rows, third = second + p.matrices[1].rows;
    Task task = {.ids = ids, .residual = residual, .y = y, .which = (first >= second) + (first >= third)};
    task.weights = PICK3(task.which, weights0, weights1, weights2);
    task.addend = PICK3(task.which, addend0, addend1, addend2);
    task.matrix = PICK3(task.which, p.matrices[0], p.matrices[1], p.matrices[2]);
    task.first_row = first - PICK3(task.which, 0, second, third);
    return task;
}

// The workgroup's row `n` of weights.
INLINE Row weights_row(MatMul p, Task task, uint n) {
    const uint earlier = task.expert * div_up(task.matrix.rows, TILE_ROWS) * TILE_ROWS;
    return row_in(task.weights, p.tiling, earlier + min(task.first_row + n, task.matrix.rows - 1));
}

// A pair is a row and a choice. Its activations start at this index of `x`.
INLINE uint activations_at(MatMul p, uint2 pair) {
    return AT(p.x, pair.x, pair.y * p.choice_stride) / 4;
}

INLINE void store_product(MatMul p, Task task, uint2 pair, uint n, float product) {
    if (task.first_row + n >= task.matrix.rows) return;
    const uint col = pair.y * task.matrix.rows + task.first_row + n;
    if (PRESENT(task.matrix.addend)) product += task.addend[AT(task.matrix.addend, pair.x, col)];
    if (PRESENT(p.residual)) product += task.residual[AT(p.residual, pair.x, col)];
    task.y[AT(p.y, pair.x, task.matrix.y_col + col)] = product;
}

#ifdef ROWS

// Finds a GEMV's expert, and gives the number of its pairs: up to ROWS, or zero if it has nothing to do.
INLINE uint start_gemv(MatMul p, private Task *task, uint rows) {
    const uint count = min(sub_sat(rows, WORKGROUP(1) * ROWS), (uint)ROWS);
    if (count == 0 || p.choices == 0) return count;
    task->expert = task->ids[AT(p.ids, WORKGROUP(1), WORKGROUP(2))] - p.first_expert;
    return task->expert < p.experts;
}

INLINE uint2 gemv_pair(uint index, uint count) {
    return (uint2)(WORKGROUP(1) * ROWS + min(index, count - 1), WORKGROUP(2));
}

// Adds up and stores `partial[pair][slice][n]`, once every thread has written its part and called this.
INLINE void finish_gemv(MatMul p, Task task, uint count, local const float *partial, uint slices) {
    SYNC;
    for (uint i = THREAD; i < count * SPAN; i += THREADS) {
        float product = 0;
        for (uint slice = 0; slice < slices; slice++) product += partial[(i / SPAN * slices + slice) * SPAN + i % SPAN];
        store_product(p, task, gemv_pair(i / SPAN, count), i % SPAN, product);
    }
}

#else

// In a GEMM, a thread has 4 by 4 results. Its rows of weights are 16 apart, so that neighbours read and write in order.
#define PAIRS (THREADS / 4)
#define OWN_ROW(i) (THREAD % 16 + 16 * (i))
#define OWN_PAIR(j) (THREAD / 16 * 4 + (j))

// Finds a GEMM's expert, and gives the number of its pairs.
INLINE uint start_gemm(MatMul p, private Task *task, uint rows) {
    task->expert = WORKGROUP(2);
    return p.choices == 0 ? rows : task->ids[AT(p.ids, p.first_expert + task->expert, 0)];
}

INLINE uint2 gemm_pair(MatMul p, Task task, uint index, uint count) {
    index = min(index, count - 1);
    if (p.choices == 0) return (uint2)(index, 0);
    const uint pair = task.ids[AT(p.ids, p.first_expert + task.expert, 1 + index)];
    return (uint2)(pair / p.choices, pair % p.choices);
}

// Stores a thread's results, of which `sums[i].sj` is for its row `i` and its pair `j`.
INLINE void finish_gemm(MatMul p, Task task, uint first, uint count, private const float4 *sums) {
    for (uint j = 0; j < 4 && first + OWN_PAIR(j) < count; j++) {
        const uint2 pair = gemm_pair(p, task, first + OWN_PAIR(j), count);
        UNROLL for (uint i = 0; i < 4; i++) {
            store_product(p, task, pair, OWN_ROW(i), j == 3 ? sums[i].w : PICK3(j, sums[i].x, sums[i].y, sums[i].z));
        }
    }
}

#endif

#if QUANTIZED

// A group of rounded activations: three of `x`'s vectors.
typedef struct {
    uint4 first, second;
    uint4 facts;  // The scale, and the sums of the first codes, of the second, and of all.
} Rounded;

// A run's part of a product, from the sum of its codes times the activations', and the sum of the latter.
INLINE float scaled_run(Dots dots, uint sum, float2 factors) {
    const float levels = STEP * dots - ZERO * (Dots)as_int(sum);
    return HAS_MINS ? factors.x * levels - factors.y * as_int(sum) : factors.x * levels;
}

INLINE float group_product(Group w, Rounded x) {
    const Dots first = dot16(w.codes.lo, x.first, 0), second = dot16(w.codes.hi, x.second, RUNS == 1 ? first : 0);
    if (RUNS == 1) return as_float(x.facts.x) * scaled_run(second, x.facts.w, w.factors.xz);
    const float runs = scaled_run(first, x.facts.y, w.factors.xz) + scaled_run(second, x.facts.z, w.factors.yw);
    return as_float(x.facts.x) * runs;
}

INLINE float4 group_products(Group w, private const Rounded *x) {
    return (float4)(group_product(w, x[0]), group_product(w, x[1]), group_product(w, x[2]), group_product(w, x[3]));
}

#endif

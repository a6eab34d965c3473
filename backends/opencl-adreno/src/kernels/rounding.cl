// Rounding to eight bits. Each thread has four values, and eight neighbours share a scale.

typedef struct {
    uint largest[THREADS];
    int sums[THREADS];
} Rounding;

typedef struct {
    char4 codes;
    float scale;
} Codes;

// Every thread must call it, and reach a barrier before the next call.
INLINE Codes round_quad(local Rounding *scratch, float4 v) {
    // Compared as integers, a NaN is the largest, and so isn't lost.
    const uint4 sizes = as_uint4(fabs(v));
    scratch->largest[THREAD] = max(max(sizes.x, sizes.y), max(sizes.z, sizes.w));
    SYNC;
    uint largest = 0;
    UNROLL for (uint i = 0; i < 8; i++) largest = max(largest, scratch->largest[(THREAD & ~7u) + i]);
    const float scale = as_float(largest) / 127.0f;
    const Codes rounded = {convert_char4_sat_rte(scale > 0.0f ? v / scale : (float4)0), scale};
    return rounded;
}

// Writes the `count` values from `col`, if any, in the forms that are wanted. Every thread must call it.
INLINE void store_results(local Rounding *scratch, global float *y, View y_view, global uint *rounded, View view,
                          uint row, uint col, uint count, float4 v) {
    if (PRESENT(y_view) && count > 0) store_quad(y + AT(y_view, row, col), count, v);
    if (!PRESENT(view)) return;

    const Codes own = round_quad(scratch, v);
    scratch->sums[THREAD] = own.codes.x + own.codes.y + own.codes.z + own.codes.w;
    SYNC;
    if (count == 0) return;
    global uint *group = rounded + AT(view, row, col / 32 * 12);
    group[THREAD % 8] = as_uint(own.codes);
    if (THREAD % 8 == 0) {
        local const int *sums = scratch->sums + THREAD;
        const int first = sums[0] + sums[1] + sums[2] + sums[3], second = sums[4] + sums[5] + sums[6] + sums[7];
        vstore4(as_uint4((int4)(as_int(own.scale), first, second, first + second)), 2, group);
    }
}

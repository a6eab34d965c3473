// A step of GEMM on float weights. Products are F32, since activations can be past the range of F16.

#define STEP_COLS 32u

struct Fetched {
    Octet weights;
    Quad activations[2];
};

#if LEVELS == 1
typedef Narrow Weight;
#else
typedef float Weight;
#endif

struct Staged {
    Cells<Vector<Weight, 4>> weights;
    Cells<Quad> activations;
};

DEVICE Fetched fetch(WeightRow row, Tiling, const u32* token, u32 step) {
    const Quad* quads = (const Quad*)(token + step * STEP_COLS) + 2 * TOKEN_QUARTER;
    return {load_octet(row, 4 * step + ROW_QUARTER), {quads[0], quads[1]}};
}

DEVICE void stage(Staged& staged, const Fetched& fetched) {
    UNROLL for (u32 i = 0; i < 2; i++) {
        staged.weights.at[2 * ROW_QUARTER + i][STAGED_ROW] = convert<Weight>(quad_of(fetched.weights, i));
        staged.activations.at[2 * TOKEN_QUARTER + i][STAGED_TOKEN] = convert<float>(fetched.activations[i]);
    }
}

DEVICE void multiply(float (&sums)[4][4], const Staged& staged) {
    UNROLL_BY(2) for (u32 cell = 0; cell < 8; cell++) {
        Quad weights[4];
        UNROLL for (u32 i = 0; i < 4; i++) weights[i] = convert<float>(staged.weights.at[cell][own_row(i)]);
        UNROLL for (u32 j = 0; j < 4; j++) {
            const Quad activations = staged.activations.at[cell][own_token(j)];
            UNROLL for (u32 i = 0; i < 4; i++) sums[i][j] = add_dot(weights[i], activations, sums[i][j]);
        }
    }
}

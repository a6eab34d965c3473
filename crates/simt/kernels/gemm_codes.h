// A step of GEMM on quantized weights: four groups, which are staged as signed bytes whatever the format.

#define STEP_COLS 128u

// 1.5 * 2^23 as a float's bits. An integer sum that starts here becomes a float by a subtraction, which is several
// times as fast as a conversion.
#define DOT_START 0x4B400000

struct Fetched {
    Packed<1> weights;
    Rounded activations;
};

struct Staged {
    Cells<Words> weights, activations;
    float weight_scales[4][PARTS][SIDE], activation_scales[4][SIDE];
#if HAS_MINS
    float weight_mins[4][PARTS][SIDE], activation_sums[4][PARTS][SIDE];
#endif
};

// Past the end of the rows, the last weights come again, and the activations are zeros.
DEVICE Fetched fetch(WeightRow row, Tiling tiling, const u32* token, u32 step) {
    const u32 groups = tiling.cols / 32 - 4 * step;
    Fetched fetched = {};
    fetched.weights = load_packed<1>(row, tiling, smaller(4 * step + ROW_QUARTER, tiling.cols / 32 - 1));
    if (TOKEN_QUARTER < groups) fetched.activations = load_rounded(token, 4 * step + TOKEN_QUARTER);
    return fetched;
}

DEVICE void stage(Staged& staged, const Fetched& fetched) {
    UNROLL for (u32 half = 0; half < 2; half++) {
        Words levels;
        UNROLL for (u32 i = 0; i < 4; i++) levels.at[i] = levels_of(fetched.weights, 4 * half + i);
        staged.weights.at[2 * ROW_QUARTER + half][STAGED_ROW] = levels;
        staged.activations.at[2 * TOKEN_QUARTER + half][STAGED_TOKEN] = convert<u32>(fetched.activations.codes[half]);
    }
    const float activation_scale = scale_of(fetched.activations);
    staged.activation_scales[TOKEN_QUARTER][STAGED_TOKEN] = activation_scale;
    UNROLL for (u32 part = 0; part < PARTS; part++) {
        const Scale scale = scale_of(fetched.weights, 0, part);
        staged.weight_scales[ROW_QUARTER][part][STAGED_ROW] = scale.scale;
#if HAS_MINS
        staged.weight_mins[ROW_QUARTER][part][STAGED_ROW] = scale.min;
        const float sum = activation_scale * sum_of(fetched.activations, part);
        staged.activation_sums[TOKEN_QUARTER][part][STAGED_TOKEN] = sum;
#endif
    }
}

// Adds the dot products of one cell, which is 16 values.
DEVICE void add_dots(int (&dots)[4][4], const Staged& staged, u32 cell) {
    Words weights[4];
    UNROLL for (u32 i = 0; i < 4; i++) weights[i] = staged.weights.at[cell][own_row(i)];
    UNROLL for (u32 j = 0; j < 4; j++) {
        const Words activations = staged.activations.at[cell][own_token(j)];
        UNROLL for (u32 i = 0; i < 4; i++) {
            UNROLL for (u32 k = 0; k < 4; k++) dots[i][j] = dot4(weights[i].at[k], activations.at[k], dots[i][j]);
        }
    }
}

DEVICE void add_part(float (&sums)[4][4], const Staged& staged, u32 group, u32 part) {
    int dots[4][4];
    UNROLL for (u32 i = 0; i < 16; i++) dots[i / 4][i % 4] = DOT_START;
    // Both halves at once take too many registers.
    UNROLL_BY(1) for (u32 half = 0; half < 2 / PARTS; half++) add_dots(dots, staged, 2 * group + part + half);
    UNROLL for (u32 i = 0; i < 4; i++) {
        UNROLL for (u32 j = 0; j < 4; j++) {
            const u32 row = own_row(i), token = own_token(j);
            const float scale = staged.weight_scales[group][part][row] * staged.activation_scales[group][token];
            sums[i][j] += scale * (as_float(dots[i][j]) - as_float(DOT_START));
#if HAS_MINS
            sums[i][j] -= staged.weight_mins[group][part][row] * staged.activation_sums[group][part][token];
#endif
        }
    }
}

DEVICE void multiply(float (&sums)[4][4], const Staged& staged) {
    UNROLL_BY(1) for (u32 group = 0; group < 4; group++) {
        UNROLL for (u32 part = 0; part < PARTS; part++) add_part(sums, staged, group, part);
    }
}

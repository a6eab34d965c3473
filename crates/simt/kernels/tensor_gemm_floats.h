// A step of the tensor cores' GEMM on F16 or BF16 weights: 32 columns, which are staged as halves.
//
// An activation has more range and more digits than a half. So a token's values are divided by a power of two that
// suits their largest, and each is split into its nearest half and what that leaves, which are both multiplied. BF16
// weights are divided in the same way, and need no split.

#define STEP_COLS 32u
#define IS_BF16 (LEVELS == 2)

struct Fetched {
    Octet weights[4];
    Quad activations[OWN_TOKENS][2];
};

struct Staged {
    WeightCells weights[4];
    TokenCells nearest[4], rest[4];
    PerRow weight_units;
    PerToken activation_units;
};

DEVICE Fetched fetch(const Sources& sources, Tiling tiling, u32 step) {
    const u32 first = 4 * smaller(step, (tiling.cols - 1) / STEP_COLS);
    Fetched fetched;
    UNROLL for (u32 i = 0; i < 4; i++) fetched.weights[i] = load_octet(sources.row, first + i);
    UNROLL for (u32 i = 0; i < OWN_TOKENS; i++) {
        const Quad* quads = (const Quad*)sources.tokens[i] + 2 * (first + QUARTER);
        UNROLL for (u32 j = 0; j < 2; j++) fetched.activations[i][j] = quads[j];
    }
    return fetched;
}

// The power of two that brings a magnitude to between 2^14 and 2^15, or the nearest whose inverse is a normal float.
DEVICE float unit_for(float largest) {
    const u32 exponent = as_word(fmaxf(largest, 0x1p-112f)) & 0x7F800000u;
    return as_float(exponent - (14u << 23));
}

DEVICE float inverse_of(float unit) { return as_float(0x7F000000u - as_word(unit)); }

DEVICE void stage_weights(Staged& staged, const Octet (&weights)[4]) {
    float largest = 0.0f;
    UNROLL for (u32 i = 0; i < 8; i++) largest = fmaxf(largest, largest_of(quad_of(weights[i / 2], i % 2)));
    const float unit = unit_for(largest), inverse = inverse_of(unit);
    if (IS_BF16) own_row(staged.weight_units) = unit;
    UNROLL for (u32 cell = 0; cell < 4; cell++) {
        Words halves = weights[cell].cells[0];
        UNROLL for (u32 i = 0; i < 4; i++) {
            const Quad quad = quad_of(weights[cell], i / 2);
            if (IS_BF16) halves.at[i] = to_halves(quad.at[i % 2 * 2] * inverse, quad.at[i % 2 * 2 + 1] * inverse);
        }
        own_row(staged.weights[cell]) = halves;
    }
}

DEVICE void stage(Staged& staged, const Fetched& fetched, Tiling) {
    stage_weights(staged, fetched.weights);
    UNROLL for (u32 i = 0; i < OWN_TOKENS; i++) {
        const Quad* quads = fetched.activations[i];
        const float unit = unit_for(reduce_lanes<MAX, 4>(fmaxf(largest_of(quads[0]), largest_of(quads[1]))));
        Words nearest, rest;
        UNROLL for (u32 j = 0; j < 4; j++) {
            const float first = quads[j / 2].at[j % 2 * 2] * inverse_of(unit);
            const float second = quads[j / 2].at[j % 2 * 2 + 1] * inverse_of(unit);
            nearest.at[j] = to_halves(first, second);
            rest.at[j] = to_halves(first - from_half(nearest.at[j]), second - from_half(nearest.at[j] >> 16));
        }
        own_token(staged.nearest[QUARTER], i) = nearest;
        own_token(staged.rest[QUARTER], i) = rest;
        if (QUARTER == 0) own_token(staged.activation_units, i) = unit;
    }
}

DEVICE void multiply(Sums& sums, const Staged& staged, Tiling tiling, u32 step) {
    if (step >= tiling.cols / STEP_COLS) return;
    Words weights[2][2];
    UNROLL for (u32 i = 0; i < 4; i++) weights[i / 2][i % 2] = weight_fragment(staged.weights + i / 2 * 2, i % 2);
    const Quad weight_units = IS_BF16 ? of_results(staged.weight_units) : Quad{{1.0f, 1.0f, 1.0f, 1.0f}};

    UNROLL for (u32 run = 0; run < TOKENS / 16; run++) {
        Quad dots[2][2] = {};
        // Tensor cores truncate their sums, so the small terms go first.
        UNROLL for (u32 pass = 0; pass < 4; pass++) {
            const Words tokens = token_fragments((pass < 2 ? staged.rest : staged.nearest) + pass % 2 * 2, run);
            UNROLL for (u32 i = 0; i < 4; i++) {
                add_half_dots(dots[i / 2][i % 2], weights[pass % 2][i % 2].at, tokens.at + i / 2 * 2);
            }
        }
        const Quad units = of_results(staged.activation_units, run);
        UNROLL for (u32 tile = 0; tile < 2; tile++) {
            UNROLL for (u32 i = 0; i < 8; i++) {
                const float dot = dots[tile][i / 4].at[i % 4] * weight_units.at[i / 2];
                sums[2 * run + tile][i / 4].at[i % 4] += dot * units.at[2 * tile + i % 2];
            }
        }
    }
}

// A step of the tensor cores' GEMM on quantized weights: four groups, which are staged as signed bytes.
//
// Each group has its own scales, so every integer result must be scaled, and that is most of the work. It takes two
// instructions. A sum that starts at DOT_START has the bits of the float `1.5 * 2^23 + dot`, so one fused multiply-add
// gives `scale * dot` with a single rounding, and another adds that times the activations' scale.

#define STEP_COLS 128u
#define DOT_START 0x4B400000

// The groups that all rows have a whole number of.
#define WHOLE_GROUPS (SCALE_LEN >= 128 ? 4u : SCALE_LEN == 64 ? 2u : 1u)
// The groups that share their weights' scales.
#define ALIKE_GROUPS (SUBSCALES == 0 ? WHOLE_GROUPS : 1u)

// Where the levels fill the range of a signed field, a code needs only to be moved to the top of its byte, and to
// have one bit of that byte flipped. That gives the level times LEVEL_FACTOR.
#define IS_PLAIN (LEVELS == 3 && HIGH_BITS == 0)
#if IS_PLAIN && ((LOW_BITS == 1 && STEP == 2 && ZERO == 1) || (LOW_BITS == 2 && STEP == 1 && ZERO == 1))
#define LEVEL_FACTOR -64.0f
#define FLIPPED_BIT 0x40u
#elif IS_PLAIN && LOW_BITS == 4 && STEP == 1 && ZERO == 8
#define LEVEL_FACTOR 16.0f
#define FLIPPED_BIT 0x80u
#else
#define LEVEL_FACTOR 1.0f
#define FLIPPED_BIT 0u
#endif

// Constants that the compiler takes for variables, since they include a zero that it doesn't know of. Otherwise ptxas
// makes them anew before each use.
struct Constants {
    u32 flips;
    Dots start;
};

DEVICE Constants constants_for(Tiling tiling) {
    Constants constants;
    constants.flips = FLIPPED_BIT * EACH_BYTE + tiling.cols % 32;
    UNROLL for (u32 i = 0; i < 4; i++) constants.start.at[i] = DOT_START + tiling.cols % (2u << i);
    return constants;
}

DEVICE u32 staged_levels(const Packed<CELL_GROUPS>& packed, u32 quad, u32 flips) {
    if (FLIPPED_BIT == 0) return levels_of(packed, quad);
    const u32 tops = packed.low[quad * LOW_BITS / 8] << (8 - LOW_BITS - quad * LOW_BITS % 8);
    return (tops & (0xFF00u >> LOW_BITS & 0xFF) * EACH_BYTE) ^ flips;
}

struct Fetched {
    Packed<CELL_GROUPS> weights[4 / CELL_GROUPS];
    Rounded activations[OWN_TOKENS];
};

struct Staged {
    WeightCells weights[8];
    TokenCells activations[8];
    PerRow weight_scales[4 / ALIKE_GROUPS][PARTS];
    PerToken activation_scales[4];
#if HAS_MINS
    PerRow weight_mins[4 / ALIKE_GROUPS][PARTS];
    PerToken activation_sums[4][PARTS];
#endif
};

DEVICE Fetched fetch(const Sources& sources, Tiling tiling, u32 step) {
    const u32 last = (tiling.cols - 1) / 32;
    Fetched fetched;
    UNROLL for (u32 i = 0; i < 4; i += CELL_GROUPS) {
        const u32 whole = smaller(step * (4 / WHOLE_GROUPS) + i / WHOLE_GROUPS, last / WHOLE_GROUPS);
        const u32 group = whole * WHOLE_GROUPS + i % WHOLE_GROUPS;
        fetched.weights[i / CELL_GROUPS] = load_packed<CELL_GROUPS>(sources.row, tiling, group);
    }
    const u32 group = smaller(4 * step + QUARTER, last);
    UNROLL for (u32 i = 0; i < OWN_TOKENS; i++) fetched.activations[i] = load_rounded(sources.tokens[i], group);
    return fetched;
}

// The product of a scale and DOT_START must be exact, so two of its bits must be spare. An F16 has more.
DEVICE float staged_scale(Scale scale) {
    const float divided = scale.scale * (1.0f / LEVEL_FACTOR);
    return SCALE == 3 || SUBSCALES != 0 ? as_float(as_word(divided) & ~3u) : divided;
}

DEVICE void stage_weights(Staged& staged, const Packed<CELL_GROUPS>& packed, u32 group, u32 flips) {
    const u32 within = group % CELL_GROUPS;
    UNROLL for (u32 half = 0; half < 2; half++) {
        Words levels;
        UNROLL for (u32 i = 0; i < 4; i++) levels.at[i] = staged_levels(packed, 8 * within + 4 * half + i, flips);
        own_row(staged.weights[2 * group + half]) = levels;
    }
    if (group % ALIKE_GROUPS != 0) return;
    UNROLL for (u32 part = 0; part < PARTS; part++) {
        const Scale scale = scale_of(packed, within, part);
        own_row(staged.weight_scales[group / ALIKE_GROUPS][part]) = staged_scale(scale);
#if HAS_MINS
        own_row(staged.weight_mins[group / ALIKE_GROUPS][part]) = scale.min;
#endif
    }
}

DEVICE void stage(Staged& staged, const Fetched& fetched, Tiling tiling) {
    UNROLL for (u32 group = 0; group < 4; group++) {
        stage_weights(staged, fetched.weights[group / CELL_GROUPS], group, constants_for(tiling).flips);
    }

    TokenCells* cells = staged.activations + 2 * QUARTER;
    UNROLL for (u32 i = 0; i < OWN_TOKENS; i++) {
        const Rounded& x = fetched.activations[i];
        UNROLL for (u32 half = 0; half < 2; half++) own_token(cells[half], i) = x.codes[half];
        const float scale = scale_of(x);
        own_token(staged.activation_scales[QUARTER], i) = scale;
#if HAS_MINS
        UNROLL for (u32 part = 0; part < PARTS; part++) {
            own_token(staged.activation_sums[QUARTER][part], i) = scale * sum_of(x, part);
        }
#endif
    }
}

// What a warp has of the weights in one part of a group.
struct Weights {
    Words fragments[2];
    // The scales of a lane's four rows, and their products with minus DOT_START.
    Quad scales, offsets;
    Quad mins;
};

// Loads what differs from the part before.
DEVICE void load_weights(Weights& weights, const Staged& staged, u32 group, u32 part) {
    UNROLL for (u32 half = 0; half < 2; half++) {
        if (part == 0) weights.fragments[half] = weight_fragment(staged.weights + 2 * group, half);
    }
    if (group % ALIKE_GROUPS != 0) return;
    weights.scales = of_results(staged.weight_scales[group / ALIKE_GROUPS][part]);
    UNROLL for (u32 i = 0; i < 4; i++) weights.offsets.at[i] = weights.scales.at[i] * -as_float(DOT_START);
#if HAS_MINS
    weights.mins = of_results(staged.weight_mins[group / ALIKE_GROUPS][part]);
#endif
}

// Adds that part to the results of a run of 16 tokens.
DEVICE void add_run(Sums& sums, const Weights& weights, const Staged& staged, u32 group, u32 part, u32 run,
                    Dots start) {
    const Words tokens = token_fragments(staged.activations + 2 * group, run);
    const Quad token_scales = of_results(staged.activation_scales[group], run);
    UNROLL for (u32 product = 0; product < 4; product++) {
        const u32 tile = product / 2, half = product % 2;
        Dots dots = start;
        if (PARTS == 1) add_dots_of_32(dots, weights.fragments[half].at, tokens.at + 2 * tile);
        else add_dots_of_16(dots, weights.fragments[half].at + 2 * part, tokens.at + 2 * tile + part);

        UNROLL for (u32 i = 0; i < 4; i++) {
            const u32 row = 2 * half + i / 2, token = 2 * tile + i % 2;
            const float scaled = fmaf(as_float(dots.at[i]), weights.scales.at[row], weights.offsets.at[row]);
            sums[2 * run + tile][half].at[i] += scaled * token_scales.at[token];
        }
    }
#if HAS_MINS
    const Quad token_sums = of_results(staged.activation_sums[group][part], run);
    UNROLL for (u32 i = 0; i < 16; i++) {
        const u32 tile = i / 8, row = i % 8 / 2, token = 2 * tile + i % 2;
        sums[2 * run + tile][row / 2].at[i % 4] -= weights.mins.at[row] * token_sums.at[token];
    }
#endif
}

// The branch before each part also keeps ptxas from starting so many products at once that it spills registers.
DEVICE void multiply(Sums& sums, const Staged& staged, Tiling tiling, u32 step) {
    const Dots start = constants_for(tiling).start;
    Weights weights;
    UNROLL for (u32 i = 0; i < 4 * PARTS; i++) {
        if (4 * PARTS * step + i >= tiling.cols / (32 / PARTS)) return;
        load_weights(weights, staged, i / PARTS, i % PARTS);
        UNROLL for (u32 run = 0; run < TOKENS / 16; run++) {
            add_run(sums, weights, staged, i / PARTS, i % PARTS, run, start);
        }
    }
}

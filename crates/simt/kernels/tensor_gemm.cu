// GEMM on tensor cores. A warp makes the results of 32 matrix rows and TOKENS tokens, as tiles of 16 by 8.
//
// A block is ROW_WARPS by COL_WARPS warps. Those that differ in rows share their activations. Those that differ in
// columns take turns along the rows, and add their sums at the end: that keeps the GPU busy when there are few tokens.
// In each step a lane unpacks one matrix row into shared memory, and four lanes stage a token, while the loads of the
// next step are in flight.
#include "platform_tensor.h"
#include "matmul.h"

#define ROW_WARP (THREAD / WARP % ROW_WARPS)
#define COL_WARP (THREAD / WARP / ROW_WARPS % COL_WARPS)
// The tokens of which a thread stages a quarter.
#define OWN_TOKENS (TOKENS / 8 / ROW_WARPS)
#define FIRST_TOKEN (8 * ROW_WARP + LANE / 4)
#define TOKEN_GAP (8 * ROW_WARPS)
#define QUARTER (LANE % 4)
static_assert(THREADS == ROW_WARPS * COL_WARPS * WARP, "the warps fill the block");
static_assert(OWN_TOKENS > 0 && TOKENS % 16 == 0, "every thread stages a token, and tokens come in runs of 16");

// A warp's results: for each 8 tokens, a fragment for each 16 rows.
typedef Quad Sums[TOKENS / 8][2];

// Cells of 16 bytes, as `load_matrices` takes them. The padding spreads a token's cells over the banks.
//
// Below, a thread's own place is always added to a pointer apart from the constants. Summed as indices they could wrap,
// and the compiler would keep each address in a register of its own.
typedef Words WeightCells[ROW_WARPS * WARP];
typedef Words TokenCells[TOKENS + 1];

DEVICE Words& own_row(WeightCells& cells) { return cells[ROW_WARP * WARP + LANE]; }
DEVICE Words& own_token(TokenCells& cells, u32 i) { return (cells + FIRST_TOKEN)[i * TOKEN_GAP]; }

// The fragment A of the warp's rows `16 * half` and on, from two cells of each.
DEVICE Words weight_fragment(const WeightCells* cells, u32 half) {
    return load_matrices(cells[LANE / 16] + (ROW_WARP * WARP + LANE % 16) + 16 * half);
}

// The fragments B of tokens `16 * run` and on, and of those 8 later, from two cells of each.
DEVICE Words token_fragments(const TokenCells* cells, u32 run) {
    return load_matrices(cells[LANE / 8 % 2] + (LANE / 16 * 8 + LANE % 8) + 16 * run);
}

// A number for each of the block's rows, so ordered that one load gives a lane those of its four rows of results.
struct PerRow { Quad quads[ROW_WARPS][8]; };
DEVICE float& own_row(PerRow& numbers) { return numbers.quads[ROW_WARP][LANE % 8].at[LANE / 8]; }
DEVICE Quad of_results(const PerRow& numbers) { return numbers.quads[ROW_WARP][LANE / 4]; }

// A number for each token, so ordered that one load gives a lane those of its four results in a run of 16 tokens.
struct PerToken { Quad quads[TOKENS / 16][4]; };
DEVICE u32 place_of(u32 token) { return token / 16 * 16 + token % 8 / 2 * 4 + token / 8 % 2 * 2 + token % 2; }
DEVICE float& own_token(PerToken& numbers, u32 i) {
    return ((float*)numbers.quads + place_of(FIRST_TOKEN))[place_of(i * TOKEN_GAP)];
}
DEVICE Quad of_results(const PerToken& numbers, u32 run) { return numbers.quads[run][LANE % 4]; }

// Where a thread's loads come from.
struct Sources {
    WeightRow row;
    const u32* tokens[OWN_TOKENS];
};

#if IS_QUANTIZED
#include "tensor_gemm_codes.h"
#else
#include "tensor_gemm_floats.h"
#endif

// Results leave through shared memory, so many tokens at a time, so that a lane can store a row.
#define ROUND (TOKENS < 32 ? TOKENS : 32u)
// The tokens whose addends a lane loads together.
#define BATCH (ROUND / COL_WARPS < 8 ? ROUND / COL_WARPS : 8u)
// For a token. With the padding, a fragment's words are in different banks.
#define RESULT_WORDS (WARP + 4)

union Room {
    Staged staged[COL_WARPS];
    float results[COL_WARPS][ROW_WARPS][ROUND][RESULT_WORDS];
};

struct Pairs { Pair at[TOKENS]; };

DEVICE void hand_over(Room& room, const Sums& sums, u32 first) {
    float* own = room.results[COL_WARP][ROW_WARP][LANE % 4 * 2] + LANE / 4;
    UNROLL for (u32 tile = 0; tile < ROUND / 8; tile++) {
        UNROLL for (u32 i = 0; i < 8; i++) {
            own[(8 * tile + i % 2) * RESULT_WORDS + i / 2 * 8] = sums[first / 8 + tile][i / 4].at[i % 4];
        }
    }
}

// Stores this lane's row for the first `count` tokens of a round. All of `pairs` can be read from.
DEVICE void store_round(u32* y, const u32* residual, const MatMul& p, const Target& target, const Room& room,
                        const Pair* pairs, u32 count) {
    const Matrix matrix = target.matrix;
    UNROLL_BY(1) for (u32 first = COL_WARP * BATCH; first < count; first += COL_WARPS * BATCH) {
        const auto row_of = [&](u32 i) { return pairs[first + i].row; };
        const auto col_of = [&](u32 i) { return pairs[first + i].choice * matrix.rows + target.first + LANE; };
        float dots[BATCH] = {};
        UNROLL for (u32 i = 0; i < BATCH; i++) {
            UNROLL for (u32 warp = 0; warp < COL_WARPS; warp++) {
                dots[i] += room.results[warp][ROW_WARP][first + i][LANE];
            }
        }
        if (is_present(matrix.addend)) {
            UNROLL for (u32 i = 0; i < BATCH; i++) {
                dots[i] += value_at(target.addend, matrix.addend, row_of(i), col_of(i));
            }
        }
        if (is_present(p.residual)) {
            UNROLL for (u32 i = 0; i < BATCH; i++) dots[i] += value_at(residual, p.residual, row_of(i), col_of(i));
        }
        UNROLL for (u32 i = 0; i < BATCH; i++) {
            if (first + i < count) set_value(y, p.y, row_of(i), matrix.y_col + col_of(i), dots[i]);
        }
    }
}

// A block takes up to TOKENS from `first` on, out of all the `tokens` of an expert or of the run.
struct Batch { u32 expert, first, tokens; };

// With experts, the grid's second dimension counts each expert's batches in turn. A lane counts those of a few experts.
DEVICE Batch find_batch(const u32* ids, const MatMul& p, u32 index) {
    const auto tokens_of = [&](u32 expert) { return id_at(ids, p.ids, p.first_expert + expert, 0); };
    const auto batches_of = [&](u32 expert) { return (tokens_of(expert) + TOKENS - 1) / TOKENS; };
    const u32 each = (p.experts + WARP - 1) / WARP, end = smaller((LANE + 1) * each, p.experts);
    u32 own = 0, before = 0;
    UNROLL_BY(4) for (u32 expert = LANE * each; expert < end; expert++) own += batches_of(expert);
    u32 total = own;
    UNROLL for (u32 mask = 1; mask < WARP; mask *= 2) {
        const u32 others = shuffle_xor(total, mask);
        before += LANE & mask ? others : 0;
        total += others;
    }

    Batch found = {};
    if (index - before < own) {
        u32 expert = LANE * each, left = index - before;
        UNROLL_BY(1) while (left >= batches_of(expert)) left -= batches_of(expert++);
        found = {expert, left * TOKENS, tokens_of(expert)};
    }
    return {reduce_lanes<SUM>(found.expert), reduce_lanes<SUM>(found.first), reduce_lanes<SUM>(found.tokens)};
}

KERNEL {
    SHARED(Room, room);
    SHARED(Pairs, pairs);
    const Batch batch = p.choices ? find_batch(ids, p, BLOCK_Y) : Batch{0, BLOCK_Y * TOKENS, run[p.rows_at]};
    const u32 count = smaller(left_after(batch.first, batch.tokens), TOKENS);
    if (count == 0) return;
    const u32* route = p.choices ? ids + word_of(p.ids, p.first_expert + batch.expert, 0) : nullptr;
    UNROLL_BY(1) for (u32 i = THREAD; i < TOKENS; i += THREADS) {
        pairs.at[i] = pair_of(p, route, batch.first + smaller(i, count - 1));
    }
    barrier();

    // A warp past the last row repeats the last warp's work, and stores nothing.
    const u32 first_row = (BLOCK_X * ROW_WARPS + ROW_WARP) * WARP;
    const Target target = TARGET(smaller(first_row, (all_rows(p) - 1) / WARP * WARP));
    Sources sources;
    sources.row = weight_row(target, p.tiling, batch.expert, LANE);
    UNROLL for (u32 i = 0; i < OWN_TOKENS; i++) {
        sources.tokens[i] = activations(x, p, pairs.at[FIRST_TOKEN + i * TOKEN_GAP]);
    }

    // Steps past the end of the rows load the last columns again, and aren't multiplied.
    const u32 steps = (p.tiling.cols + STEP_COLS - 1) / STEP_COLS;
    Sums sums = {};
    Fetched fetched = fetch(sources, p.tiling, COL_WARP);
    UNROLL_BY(1) for (u32 turn = 0; turn < steps; turn += COL_WARPS) {
        stage(room.staged[COL_WARP], fetched, p.tiling);
        barrier();
        // Without a branch around these loads, ptxas would move them to after the products.
        if (turn + COL_WARPS < steps) fetched = fetch(sources, p.tiling, turn + COL_WARPS + COL_WARP);
        multiply(sums, room.staged[COL_WARP], p.tiling, turn + COL_WARP);
        barrier();
    }

    UNROLL for (u32 done = 0; done < TOKENS; done += ROUND) {
        if (done > 0) barrier();
        hand_over(room, sums, done);
        barrier();
        if (first_row + LANE >= all_rows(p)) continue;
        store_round(y, residual, p, target, room, pairs.at + done, smaller(left_after(done, count), ROUND));
    }
}

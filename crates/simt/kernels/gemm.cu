// A block makes 64 by 64 results, and a thread 4 by 4. Each step stages 128 bytes of every matrix row and every token
// in shared memory, while the loads of the next step are in flight.
#include "matmul.h"

#define SIDE 64u
static_assert(THREADS == 4 * SIDE, "four threads stage a row");

// The matrix row and the token of which a thread stages a quarter, in the order that suits each one's memory.
#define STAGED_ROW (THREAD % SIDE)
#define ROW_QUARTER (THREAD / SIDE)
#define STAGED_TOKEN (THREAD / 4)
#define TOKEN_QUARTER (THREAD % 4)

// With the padding, neither order meets bank conflicts.
template <class Cell> struct Cells { Cell at[8][SIDE + 1]; };

// The matrix rows and the tokens of a thread's results.
DEVICE u32 own_row(u32 i) { return 16 * i + THREAD % 16; }
DEVICE u32 own_token(u32 j) { return THREAD / 16 * 4 + j; }

#if IS_QUANTIZED
#include "gemm_codes.h"
#else
#include "gemm_floats.h"
#endif

KERNEL {
    SHARED(Staged, staged);
    const u32 expert = BLOCK_Z, steps = (p.tiling.cols + STEP_COLS - 1) / STEP_COLS;
    const u32* route = p.choices ? ids + word_of(p.ids, p.first_expert + expert, 0) : nullptr;
    const u32 tokens = p.choices ? route[0] : run[p.rows_at];
    const Target target = TARGET(BLOCK_X * SIDE);
    const WeightRow row = weight_row(target, p.tiling, expert, STAGED_ROW);

    for (u32 first = BLOCK_Y * SIDE; first < tokens; first += BLOCKS_Y * SIDE) {
        const u32* token = activations(x, p, pair_of(p, route, smaller(first + STAGED_TOKEN, tokens - 1)));
        // The same for a whole warp. An expert often has only a few tokens.
        const bool has_tokens = first + own_token(0) / 8 * 8 < tokens;
        float sums[4][4] = {};
        Fetched fetched = fetch(row, p.tiling, token, 0);
        for (u32 step = 0; step < steps; step++) {
            stage(staged, fetched);
            barrier();
            if (step + 1 < steps) fetched = fetch(row, p.tiling, token, step + 1);
            if (has_tokens) multiply(sums, staged);
            barrier();
        }
        UNROLL for (u32 j = 0; j < 4; j++) {
            if (first + own_token(j) >= tokens) continue;
            const Pair pair = pair_of(p, route, first + own_token(j));
            UNROLL for (u32 i = 0; i < 4; i++) store_dot(y, residual, p, target, pair, own_row(i), sums[i][j]);
        }
    }
}

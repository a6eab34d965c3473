// The input of a fused GEMV, which each block normalises, rotates and rounds for itself, into shared memory.
//
// The norm's divisor is one factor for the whole row, so it is left for the results. One pass is then enough.
#include "results.h"
#include "rotation.h"

// The quads that a thread loads together. A row of floats leaves little room for them in shared memory.
#define OWN_QUADS ((IS_QUANTIZED ? 1024 : 512) / THREADS)

struct Input {
    Words cells[IS_QUANTIZED ? MAX_NORMED / 32 * ROUNDED_WORDS / 4 : MAX_NORMED / 4];
    RotationRoom<OWN_QUADS> room;
    PerWave squares;
};

// Fills `input.cells`, and gives the factor on each dot product.
DEVICE float normalise(Input& input, const Parameters& p, const u32* x, const u32* scale, const u32* signs) {
    const u32 cols = p.tiling.cols;
    const View whole = {0, 0}, absent = {ABSENT, 0};
    u32* words = (u32*)input.cells;
    const Results results = {words, IS_QUANTIZED ? absent : whole, words, IS_QUANTIZED ? whole : absent};

    float squares = 0.0f;
    UNROLL_BY(1) for (u32 first = 0; first < cols; first += 4 * OWN_QUADS * THREADS) {
        const auto col_of = [&](u32 i) { return first + 4 * (i * THREADS + THREAD); };
        // Quads past the end repeat the last, so that no load needs a test.
        const auto own = [&](const u32* buffer, View view, u32 i) {
            return load<Quad>(buffer + word_of(view, 0, smaller(col_of(i), cols - 4)));
        };
        Quad quads[OWN_QUADS], scales[OWN_QUADS], flips[OWN_QUADS];
        UNROLL for (u32 i = 0; i < OWN_QUADS; i++) {
            const Quad ones = {{1.0f, 1.0f, 1.0f, 1.0f}};
            quads[i] = own(x, p.x, i);
            scales[i] = is_present(p.scale) ? own(scale, p.scale, i) : ones;
            flips[i] = is_present(p.rotation.signs) ? own(signs, p.rotation.signs, i) : ones;
        }
        UNROLL for (u32 i = 0; i < OWN_QUADS; i++) {
            if (col_of(i) < cols) squares = add_dot(quads[i], quads[i], squares);
            quads[i] = product_of(product_of(quads[i], scales[i]), flips[i]);
        }
        if (p.rotation.block != 0) transform(quads, p.rotation.block, input.room);
        UNROLL for (u32 i = 0; i < OWN_QUADS; i++) {
            store_results(results, 0, col_of(i), col_of(i) < cols ? 4 : 0, quads[i]);
        }
    }
    // Its barrier also lets the block read the cells.
    return 1.0f / sqrtf(p.factor * reduce_block<SUM>(squares, input.squares) + p.eps);
}

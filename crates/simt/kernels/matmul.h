// What GEMV and GEMM share: finding a block's matrix, its activations, and the place of a result.
#include "unpack.h"

struct Target {
    Matrix matrix;
    const u32* weights;
    const u32* addend;
    // The block's first row within the matrix.
    u32 first;
};

// The matrix that holds row `first` of the three together.
#define TARGET(first)                                                                        \
    target_of(first, {p.matrices[0], weights0, addend0}, {p.matrices[1], weights1, addend1}, \
              {p.matrices[2], weights2, addend2})

DEVICE Target target_of(u32 first, Target a, Target b, Target c) {
    Target target = a;
    target.first = first;
    if (first >= a.matrix.rows) {
        target = b;
        target.first = first - a.matrix.rows;
    }
    if (first >= a.matrix.rows + b.matrix.rows) {
        target = c;
        target.first = first - a.matrix.rows - b.matrix.rows;
    }
    return target;
}

DEVICE u32 all_rows(const MatMul& p) { return p.matrices[0].rows + p.matrices[1].rows + p.matrices[2].rows; }

// Row `offset` of the block. Past the end of the matrix it is the last row, so that no load needs a test.
DEVICE WeightRow weight_row(const Target& target, Tiling tiling, u32 expert, u32 offset) {
    const u32 rows = target.matrix.rows, padded_rows = (rows + TILE_ROWS - 1) / TILE_ROWS * TILE_ROWS;
    return weight_row(target.weights, tiling, expert * padded_rows + smaller(target.first + offset, rows - 1));
}

// A row of activations, and one of its choices of expert.
struct Pair { u32 row, choice; };

// One of a GEMM's tokens. With experts, `route` is the count and the list of the expert's pairs.
DEVICE Pair pair_of(const MatMul& p, const u32* route, u32 token) {
    return p.choices ? Pair{route[1 + token] / p.choices, route[1 + token] % p.choices} : Pair{token, 0};
}

DEVICE const u32* activations(const u32* x, const MatMul& p, Pair pair) {
    return x + word_of(p.x, pair.row, pair.choice * p.choice_stride);
}

DEVICE void store_dot(u32* y, const u32* residual, const MatMul& p, const Target& target, Pair pair, u32 offset,
                      float dot) {
    const Matrix matrix = target.matrix;
    if (target.first + offset >= matrix.rows) return;
    const u32 col = pair.choice * matrix.rows + target.first + offset;
    if (is_present(matrix.addend)) dot += value_at(target.addend, matrix.addend, pair.row, col);
    if (is_present(p.residual)) dot += value_at(residual, p.residual, pair.row, col);
    set_value(y, p.y, pair.row, matrix.y_col + col, dot);
}

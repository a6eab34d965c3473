// A block takes a tile of 16 matrix rows and reads it in order, 16 bytes to a load. A thread has the same piece of two
// rows, so that each load of activations serves both, and eight threads share that load. It asks for PIECES pieces of
// each row before it uses any, with no branch between them, so that they wait for the memory together.
//
// The fused kernel first normalises its input. It has fewer blocks than tiles, so that this is done less often.
#include "matmul.h"
#if FUSED
#include "gemv_norm.h"
#endif

#define PLACES (TILE_ROWS / 2)
#define PLACE (THREAD % PLACES)
#define SLICES (LAUNCHED_THREADS / PLACES)

// For each row of activations, and each of a thread's two matrix rows.
typedef float Sums[ROWS][2];

#if IS_QUANTIZED

#define GROUPS (PIECE_COLS / 32)
typedef Packed<GROUPS> Piece;

DEVICE Piece load_piece(WeightRow row, Tiling tiling, u32 piece) {
    return load_packed<GROUPS>(row, tiling, piece * GROUPS);
}

// The dot product of a part's levels with its activations' codes.
DEVICE int level_dot(const Packed<GROUPS>& packed, u32 group, u32 part, const Rounded& x) {
    int dot = 0, sixteenfold = 0;
    UNROLL for (u32 i = part * 8 / PARTS; i < (part + 1) * 8 / PARTS; i++) {
        const u32 quad = 8 * group + i, shift = quad * LOW_BITS % 8, codes = x.codes[i / 4].at[i % 4];
        // At one or two bits the unpacking costs more than the reading. Codes in the top half of a byte can stay
        // there, and share the shift of those below.
        if (LOW_BITS <= 2 && HIGH_BITS == 0 && shift >= 4) {
            const u32 mask = ((1u << LOW_BITS) - 1) * EACH_BYTE << 4;
            sixteenfold = dot4(packed.low[quad * LOW_BITS / 8] >> shift % 4 & mask, codes, sixteenfold);
        } else {
            dot = dot4(codes_of(packed, quad), codes, dot);
        }
    }
    return (int)STEP * (dot + (sixteenfold >> 4)) - (int)ZERO * sum_of(x, part);
}

DEVICE float group_dot(const Piece& packed, u32 group, const Rounded& x) {
    float dot = 0.0f;
    UNROLL for (u32 part = 0; part < PARTS; part++) {
        const Scale scale = scale_of(packed, group, part);
        const float scaled = scale.scale * level_dot(packed, group, part, x);
        dot = part == 0 ? scaled : dot + scaled;
        if (HAS_MINS) dot -= scale.min * sum_of(x, part);
    }
    return dot;
}

// Adds the dot products of two rows' pieces with one row of activations, times `weight`.
DEVICE void add_pieces(float (&sums)[2], const Piece (&pieces)[2], const u32* xs, u32 piece, float weight) {
    UNROLL for (u32 group = 0; group < GROUPS; group++) {
        const Rounded x = load_rounded(xs, piece * GROUPS + group);
        UNROLL for (u32 i = 0; i < 2; i++) sums[i] += weight * scale_of(x) * group_dot(pieces[i], group, x);
    }
}

#else

static_assert(PIECE_COLS == 8, "a piece is an octet");
typedef Octet Piece;

DEVICE Piece load_piece(WeightRow row, Tiling, u32 piece) { return load_octet(row, piece); }

DEVICE void add_pieces(float (&sums)[2], const Piece (&pieces)[2], const u32* xs, u32 piece, float weight) {
    const Quad first = load<Quad>(xs + PIECE_COLS * piece), second = load<Quad>(xs + PIECE_COLS * piece + 4);
    UNROLL for (u32 i = 0; i < 2; i++) {
        sums[i] += weight * add_dot(quad_of(pieces[i], 1), second, add_dot(quad_of(pieces[i], 0), first, 0.0f));
    }
}

#endif

// Adds a thread's share of the tile. `upper` is in its first half, and the thread's other row is in the second.
DEVICE void add_tile(Sums& sums, WeightRow upper, Tiling tiling, const u32* const (&xs)[ROWS]) {
    WeightRow lower = upper;
    lower.place += PLACES;
    const u32 last = (tiling.cols - 1) / PIECE_COLS;
    UNROLL_BY(1) for (u32 first = THREAD / PLACES; first <= last; first += PIECES * SLICES) {
        // A piece past the end is the last one again, and counts for nothing.
        const auto index_of = [&](u32 i) { return smaller(first + i * SLICES, last); };
        Piece pieces[PIECES][2];
        UNROLL for (u32 i = 0; i < PIECES; i++) {
            pieces[i][0] = load_piece(upper, tiling, index_of(i));
            pieces[i][1] = load_piece(lower, tiling, index_of(i));
        }
        UNROLL for (u32 i = 0; i < PIECES; i++) {
            const float weight = i == 0 || first + i * SLICES <= last ? 1.0f : 0.0f;
            UNROLL for (u32 row = 0; row < ROWS; row++) add_pieces(sums[row], pieces[i], xs[row], index_of(i), weight);
        }
    }
}

struct WaveSums { float of[THREADS / NARROWEST_WAVE][ROWS][TILE_ROWS]; };

// Adds up the block's sums. Thread `16 * row + i` gets that of matrix row `i`, for each of the ROWS.
DEVICE float total_of(Sums& sums, WaveSums& wave_sums) {
    UNROLL for (u32 row = 0; row < ROWS; row++) {
        UNROLL for (u32 i = 0; i < 2; i++) {
            float sum = sums[row][i] + shuffle_xor(sums[row][i], PLACES);
            if (WAVE > 2 * PLACES) sum += shuffle_xor(sum, 2 * PLACES);
            if (WAVE > WARP) sum += shuffle_xor(sum, WARP);
            if (THREAD % WAVE < PLACES) wave_sums.of[THREAD / WAVE][row][i * PLACES + PLACE] = sum;
        }
    }
    barrier();
    if (THREAD >= ROWS * TILE_ROWS) return 0.0f;
    float total = 0.0f;
    UNROLL for (u32 wave = 0; wave < THREADS / NARROWEST_WAVE; wave++) {
        if (wave * WAVE < LAUNCHED_THREADS) total += wave_sums.of[wave][THREAD / TILE_ROWS][THREAD % TILE_ROWS];
    }
    return total;
}

// A thread's first row. The rows that pad a tile are zeros, so they can be read like any other.
DEVICE WeightRow upper_row(const Target& target, Tiling tiling, u32 expert) {
    WeightRow row = weight_row(target, tiling, expert, 0);
    row.place = PLACE;
    return row;
}

// Starts to load the first bytes of a tile, which are then on their way during other work.
DEVICE void prefetch_tile(WeightRow row, Tiling tiling) {
    if (32 * THREAD < tiling.tile_words) prefetch(row.tile + 32 * THREAD);
}

#if FUSED

// Tiles take these in turn, so that one barrier is enough for each.
struct Turns { WaveSums of[2]; };

KERNEL {
    SHARED(Input, input);
    SHARED(Turns, turns);
    prefetch_tile(upper_row(TARGET(BLOCK_X * TILE_ROWS), p.tiling, 0), p.tiling);
    const float factor = normalise(input, p, x, scale, signs);
    const u32* const xs[ROWS] = {(const u32*)input.cells};

    u32 turn = 0;
    UNROLL_BY(1) for (u32 first = BLOCK_X * TILE_ROWS; first < all_rows(p); first += BLOCKS_X * TILE_ROWS) {
        const u32 next = first + BLOCKS_X * TILE_ROWS;
        if (next < all_rows(p)) prefetch_tile(upper_row(TARGET(next), p.tiling, 0), p.tiling);
        const Target target = TARGET(first);
        Sums sums = {};
        add_tile(sums, upper_row(target, p.tiling, 0), p.tiling, xs);
        const float dot = factor * total_of(sums, turns.of[turn]);
        if (THREAD < TILE_ROWS) store_dot(y, residual, p, target, {0, 0}, THREAD, dot);
        turn ^= 1;
    }
}

#else

KERNEL {
    SHARED(WaveSums, wave_sums);
    const Target target = TARGET(BLOCK_X * TILE_ROWS);
    // The weights need not wait for the count of rows.
    if (p.choices == 0) prefetch_tile(upper_row(target, p.tiling, 0), p.tiling);
    const u32 first_row = BLOCK_Y * ROWS, choice = BLOCK_Z;
    const u32 count = smaller(left_after(first_row, run[p.rows_at]), ROWS);
    if (count == 0) return;
    const u32 expert = p.choices ? id_at(ids, p.ids, first_row, choice) - p.first_expert : 0;
    if (p.choices && expert >= p.experts) return;

    const u32* xs[ROWS];
    UNROLL for (u32 i = 0; i < ROWS; i++) xs[i] = activations(x, p, {first_row + smaller(i, count - 1), choice});
    Sums sums = {};
    add_tile(sums, upper_row(target, p.tiling, expert), p.tiling, xs);
    const float dot = total_of(sums, wave_sums);
    const u32 i = THREAD / TILE_ROWS;
    if (i < count) store_dot(y, residual, p, target, {first_row + i, choice}, THREAD % TILE_ROWS, dot);
}

#endif

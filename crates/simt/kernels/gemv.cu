// A block takes a tile of 16 matrix rows and reads it in order, 16 bytes to a thread. The 16 threads that have the same
// columns of different rows share each load of activations.
#include "matmul.h"

#define SLICES (LAUNCHED_THREADS / TILE_ROWS)

#if IS_QUANTIZED

// With several rows, the activations of four groups take too many registers.
#define GROUPS (LOW_BITS >= 4 ? 1u : ROWS > 1 ? 2u : 4u / LOW_BITS)
#define PIECE (32 * GROUPS)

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

DEVICE void add_piece(float (&sums)[ROWS], WeightRow row, Tiling tiling, const u32* (&xs)[ROWS], u32 piece) {
    const Packed<GROUPS> packed = load_packed<GROUPS>(row, tiling, piece * GROUPS);
    UNROLL for (u32 i = 0; i < ROWS; i++) {
        UNROLL for (u32 group = 0; group < GROUPS; group++) {
            const Rounded x = load_rounded(xs[i], piece * GROUPS + group);
            float dot = 0.0f;
            UNROLL for (u32 part = 0; part < PARTS; part++) {
                const Scale scale = scale_of(packed, group, part);
                const float scaled = scale.scale * level_dot(packed, group, part, x);
                dot = part == 0 ? scaled : dot + scaled;
                if (HAS_MINS) dot -= scale.min * sum_of(x, part);
            }
            sums[i] += scale_of(x) * dot;
        }
    }
}

#else

#define PIECE 8

DEVICE void add_piece(float (&sums)[ROWS], WeightRow row, Tiling, const u32* (&xs)[ROWS], u32 piece) {
    const Octet octet = load_octet(row, piece);
    UNROLL for (u32 quad = 0; quad < 2; quad++) {
        UNROLL for (u32 i = 0; i < ROWS; i++) {
            sums[i] = add_dot(quad_of(octet, quad), load<Quad>(xs[i] + PIECE * piece + 4 * quad), sums[i]);
        }
    }
}

#endif

// Enough loads in flight to hide the memory's latency, even with one block on each processor.
#if ROWS > 1
#define IN_FLIGHT UNROLL_BY(1)
#elif IS_QUANTIZED
#define IN_FLIGHT UNROLL_BY(2)
#else
#define IN_FLIGHT UNROLL_BY(4)
#endif

struct WaveSums { float of[THREADS / NARROWEST_WAVE][ROWS][TILE_ROWS]; };

KERNEL {
    SHARED(WaveSums, wave_sums);
    const u32 first_row = BLOCK_Y * ROWS, choice = BLOCK_Z, count = left_after(first_row, run[p.rows_at]);
    if (count == 0) return;
    const u32 expert = p.choices ? id_at(ids, p.ids, first_row, choice) - p.first_expert : 0;
    if (p.choices && expert >= p.experts) return;

    const Target target = TARGET(BLOCK_X * TILE_ROWS);
    const u32 place = THREAD % TILE_ROWS;
    const WeightRow row = weight_row(target, p.tiling, expert, place);
    const u32* xs[ROWS];
    UNROLL for (u32 i = 0; i < ROWS; i++) xs[i] = activations(x, p, {first_row + smaller(i, count - 1), choice});

    float sums[ROWS] = {};
    IN_FLIGHT for (u32 piece = THREAD / TILE_ROWS; piece < p.tiling.cols / PIECE; piece += SLICES) {
        add_piece(sums, row, p.tiling, xs, piece);
    }

    UNROLL for (u32 i = 0; i < ROWS; i++) {
        if (WAVE > TILE_ROWS) sums[i] += shuffle_xor(sums[i], TILE_ROWS);
        if (WAVE > WARP) sums[i] += shuffle_xor(sums[i], WARP);
        if (THREAD % WAVE < TILE_ROWS) wave_sums.of[THREAD / WAVE][i][place] = sums[i];
    }
    barrier();
    const u32 i = THREAD / TILE_ROWS;
    if (i >= smaller(count, ROWS)) return;
    float dot = 0.0f;
    for (u32 wave = 0; wave < LAUNCHED_THREADS / WAVE; wave++) dot += wave_sums.of[wave][i][place];
    store_dot(y, residual, p, target, {first_row + i, choice}, place, dot);
}

// The Hadamard rotation of values that a block holds in registers, four to a thread and in order. Two of its levels lie
// within a thread and five within a warp. The others go through shared memory, all at once.

template <u32 LEN> struct RotationRoom { Quad quads[LEN][THREADS]; };

// Transforms each run of `block` values in each of LEN rows of the block's quads. The whole block calls it, and has at
// least `block / 4` threads.
template <u32 LEN> DEVICE void transform(Quad (&quads)[LEN], u32 block, RotationRoom<LEN>& room) {
    const float factor = 1.0f / sqrtf((float)block);
    UNROLL for (u32 i = 0; i < LEN; i++) {
        UNROLL for (u32 j = 0; j < 4; j++) quads[i].at[j] *= factor;
        quads[i] = hadamard_of_four(quads[i]);
    }
    UNROLL_BY(1) for (u32 mask = 1; mask < smaller(block / 4, WARP); mask *= 2) {
        const float sign = LANE & mask ? -1.0f : 1.0f;
        UNROLL for (u32 i = 0; i < 4 * LEN; i++) {
            float& value = quads[i / 4].at[i % 4];
            value = sign * value + shuffle_xor(value, mask);
        }
    }
    if (block <= 4 * WARP) return;

    UNROLL for (u32 i = 0; i < LEN; i++) {
        room.quads[i][THREAD] = quads[i];
        quads[i] = {};
    }
    barrier();
    const u32 warps = block / (4 * WARP), own = THREAD / WARP % warps;
    UNROLL_BY(1) for (u32 other = 0; other < warps; other++) {
        // An entry of the matrix is negative if its row and its column share an odd number of bits.
        const float sign = 0x96 >> (own & other) & 1 ? -1.0f : 1.0f;
        UNROLL for (u32 i = 0; i < LEN; i++) {
            const Quad quad = room.quads[i][THREAD + (other - own) * WARP];
            UNROLL for (u32 j = 0; j < 4; j++) quads[i].at[j] += sign * quad.at[j];
        }
    }
    barrier();
}
static_assert(MAX_ROTATION == 8 * 4 * WARP && MAX_ROTATION <= 4 * THREADS, "a run is at most eight warps");

// Rotates a kernel's results, of which the first `count` mean anything. The whole block calls it.
DEVICE Quad rotate(Rotation rotation, const u32* signs, u32 row, u32 col, u32 count, Quad values,
                   RotationRoom<1>& room) {
    Quad quads[1] = {values};
    if (is_present(rotation.signs)) {
        quads[0] = product_of(values, load_quad(signs, word_of(rotation.signs, row, col), count));
    }
    transform(quads, rotation.block, room);
    return quads[0];
}

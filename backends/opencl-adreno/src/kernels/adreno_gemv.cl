// Each lane of a wave has one of a tile's 64 rows, and the waves take turns along them, four groups at a time.
// One read fetches a turn's activations for the whole wave: sixteen lanes serve each pair, and broadcast what they got.
// A turn of Q4_K or Q6_K is half a block, so a lane reads the block's scales once for it.

#define WAVES (THREADS / 64)

#if defined(IN_WAVES) && BROADCAST

#define LANE get_sub_group_local_id()
#define WAVE get_sub_group_id()
#define ACTIVATIONS(pair, group) from_lanes(texel, 16 * (pair) + 3 * ((group) - first))

INLINE uint4 from_lane(uint4 texel, uint lane) {
    return (uint4)(sub_group_broadcast(texel.x, lane), sub_group_broadcast(texel.y, lane),
                   sub_group_broadcast(texel.z, lane), sub_group_broadcast(texel.w, lane));
}

INLINE Rounded from_lanes(uint4 texel, uint lane) {
    const Rounded rounded = {from_lane(texel, lane), from_lane(texel, lane + 1), from_lane(texel, lane + 2)};
    return rounded;
}

#else

// With no subgroups of 64, every lane reads the activations itself.
#undef IN_WAVES
#define IN_WAVES
#define LANE (THREAD % 64)
#define WAVE (THREAD / 64)
#define ACTIVATIONS(pair, group) read_rounded(x_image, activations_at(p, gemv_pair(pair, count)) + 3 * (group))

#endif

IN_WAVES KERNEL(ADRENO_ARGUMENTS) {
    local float partial[ROWS * WAVES * SPAN];
    Task task = TASK;
    const uint count = start_gemv(p, &task, run[p.rows_at]), groups = p.tiling.cols / 32;
    if (count == 0) return;

    const Row row = weights_row(p, task, LANE);
    const uint served = activations_at(p, gemv_pair(LANE / 16, count));
    float sums[ROWS] = {0};
    uint8 held = 0;  // The cell that neighbouring groups share.
    for (uint first = 4 * WAVE; first < groups; first += 4 * WAVES) {
        const uint4 texel = read_imageui(x_image, (int)(served + min(3 * first + LANE % 16, 3 * groups - 1)));
#if WIDE_CELLS
        const Block block = READ_BLOCK(row, first);
#endif
        ROLLED for (uint group = first; group < min(first + 4, groups); group++) {
#if WIDE_CELLS
            if (group % 2 == 0) held.lo = READ_HIGH(row, group);
            const Group w = block_group(block, READ_CELL(row, 0, group), held.lo, group);
#else
            if (group % CELL_GROUPS == 0) held = READ_LOW(row, group / CELL_GROUPS);
            const Group w = unpack(row, p.tiling, held, group / CELL_GROUPS, group % CELL_GROUPS);
#endif
            ROLLED for (uint j = 0; j < (ROWS == 1 ? 1 : count); j++) {
                const float product = group_product(w, ACTIVATIONS(j, group));
                UNROLL for (uint i = 0; i < ROWS; i++) sums[i] += i == j ? product : 0.0f;
            }
        }
    }

    UNROLL for (uint j = 0; j < ROWS; j++) partial[(j * WAVES + WAVE) * SPAN + LANE] = sums[j];
    finish_gemv(p, task, count, partial, WAVES);
}

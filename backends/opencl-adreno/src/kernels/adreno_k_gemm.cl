// The GEMM for Q4_K and Q6_K, whose groups cost more to unpack than to multiply by one row of activations. So a thread
// unpacks a group of two rows of weights, and holds it while TOKENS rows of activations pass. 32 neighbours cover a
// tile's 64 rows, and read the same activations. There is no local memory and no barrier.

#define LANES (SPAN / 2)
#define COVERED (THREADS / LANES * TOKENS)

KERNEL(ADRENO_ARGUMENTS) {
    Task task = TASK;
    const uint count = start_gemm(p, &task, run[p.rows_at]), lane = THREAD % LANES;
    const Row upper = weights_row(p, task, lane), lower = weights_row(p, task, LANES + lane);
    const uint stride = (uint)get_num_groups(1) * COVERED;

    for (uint first = WORKGROUP(1) * COVERED + THREAD / LANES * TOKENS; first < count; first += stride) {
        uint starts[TOKENS];
        float upper_sums[TOKENS], lower_sums[TOKENS];
        UNROLL for (uint j = 0; j < TOKENS; j++) {
            starts[j] = activations_at(p, gemm_pair(p, task, first + j, count));
            upper_sums[j] = 0;
            lower_sums[j] = 0;
        }
        for (uint start = 0; start < p.tiling.cols / 32; start += BLOCK_GROUPS) {
            const Block upper_block = READ_BLOCK(upper, start), lower_block = READ_BLOCK(lower, start);
            ROLLED for (uint group = start; group < start + BLOCK_GROUPS; group++) {
                // The top bits come from the cache for every second group, which costs less than eight registers.
                const Group a = block_group(upper_block, READ_CELL(upper, 0, group), READ_HIGH(upper, group), group);
                const Group b = block_group(lower_block, READ_CELL(lower, 0, group), READ_HIGH(lower, group), group);
                UNROLL for (uint j = 0; j < TOKENS; j++) {
                    const Rounded rounded = read_rounded(x_image, starts[j] + 3 * group);
                    upper_sums[j] += group_product(a, rounded);
                    lower_sums[j] += group_product(b, rounded);
                }
            }
        }
        UNROLL for (uint j = 0; j < TOKENS; j++) {
            if (first + j < count) {
                const uint2 pair = gemm_pair(p, task, first + j, count);
                store_product(p, task, pair, lane, upper_sums[j]);
                store_product(p, task, pair, LANES + lane, lower_sums[j]);
            }
        }
    }
}

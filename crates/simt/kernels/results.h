// Results that are wanted as floats, rounded, or both. A thread has four values, and a warp 128 in a row.

struct Results {
    u32* floats;
    View floats_view;
    u32* rounded;
    View rounded_view;
};

// Whether any lane of the warp has a column below `cols`. If so, all its lanes must go on to `store_results`.
DEVICE bool warp_has_work(u32 col, u32 cols) { return col - 4 * LANE < cols; }

// Stores the first `count` values. Eight lanes round a group together.
DEVICE void store_results(Results results, u32 row, u32 col, u32 count, Quad values) {
    const View floats = results.floats_view;
    if (is_present(floats)) store_quad(results.floats, word_of(floats, row, col), count, values);
    if (!is_present(results.rounded_view)) return;

    const float scale = reduce_lanes<MAX, 8>(largest_of(values)) / 127.0f;
    u32 codes = 0;
    UNROLL for (u32 i = 0; i < 4; i++) codes |= (u32)(u8)round_to_code(values.at[i], scale) << 8 * i;
    const int half_sum = reduce_lanes<SUM, 4>(dot4(codes, 0x01010101u, 0));
    const int other_sum = shuffle_xor(half_sum, 4);
    if (count == 0) return;

    u32* group = results.rounded + word_of(results.rounded_view, row, col / 32 * ROUNDED_WORDS);
    group[LANE % 8] = codes;
    const Words totals = {{as_word(scale), (u32)half_sum, (u32)other_sum, (u32)(half_sum + other_sum)}};
    if (LANE % 8 == 0) store(group + 8, totals);
}

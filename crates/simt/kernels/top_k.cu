// A number that sorts as the score does. NaNs get a place too, so that the ranks are always a permutation.
DEVICE u32 sort_key(float score) {
    const u32 bits = score == 0.0f ? 0 : as_word(score);
    return bits >> 31 ? ~bits : bits | 0x80000000u;
}

KERNEL {
    const u32 row = BLOCK_Y;
    if (row >= run[p.rows_at]) return;

    for (u32 col = THREAD; col < p.cols; col += THREADS) {
        const u32 own = sort_key(value_at(scores, p.scores, row, col));
        u32 rank = 0;
        UNROLL_BY(8) for (u32 other = 0; other < p.cols; other++) {
            const u32 key = sort_key(value_at(scores, p.scores, row, other));
            rank += key > own || (key == own && other < col);
        }
        if (rank < p.k) ids[word_of(p.ids, row, rank)] = col;
    }
}

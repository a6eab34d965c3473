// An integer in the order of the scores. NaNs get a place too, so every rank is taken once.
INLINE int order(float score) {
    const int bits = as_int(score);
    return bits < 0 ? -(bits & INT_MAX) : bits;
}

KERNEL(IN(uint) run, IN(float) scores, OUT(uint) ids, const TopK p) {
    const uint row = WORKGROUP(1);
    if (row >= run[p.rows_at]) return;
    for (uint col = THREAD; col < p.cols; col += THREADS) {
        const int own = order(scores[AT(p.scores, row, col)]);
        uint rank = 0;
        for (uint other = 0; other < p.cols; other++) {
            const int rival = order(scores[AT(p.scores, row, other)]);
            rank += rival > own || (rival == own && other < col);
        }
        if (rank < p.k) ids[AT(p.ids, row, rank)] = col;
    }
}

KERNEL {
    const u32 row = BLOCK_Y, col = BLOCK_X * THREADS + THREAD;
    if (row >= run[p.rows_at] || col >= p.cols) return;

    const u32 place = col % p.width, index = col / p.width;
    const u32 source = index / p.count * p.outer_step + index % p.count * p.inner_step + place;
    y[word_of(p.y, row, col)] = place < p.kept ? x[word_of(p.x, row, source)] : 0;
}

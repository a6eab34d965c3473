KERNEL {
    const u32 row = BLOCK_Y, choice = BLOCK_Z, col = BLOCK_X * THREADS + THREAD;
    if (row >= run[p.rows_at] || col >= p.cols) return;

    const u32 id = id_at(ids, p.ids, row, choice) - p.first;
    if (id < p.count) y[word_of(p.y, row, choice * p.cols + col)] = table[word_of(p.table, id, col)];
}

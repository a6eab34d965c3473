KERNEL {
    SHARED(u32, found);
    const u32 expert = BLOCK_X, pairs = run[p.rows_at] * p.choices;
    u32* route = routes + word_of(p.routes, expert, 0);

    if (THREAD == 0) found = 0;
    barrier();
    for (u32 pair = THREAD; pair < pairs; pair += THREADS) {
        if (id_at(ids, p.ids, pair / p.choices, pair % p.choices) == expert) route[1 + count_up(&found)] = pair;
    }
    barrier();
    if (THREAD == 0) route[0] = found;
}

KERNEL(IN(uint) run, IN(uint) ids, OUT(uint) routes, const Route p) {
    local uint found;
    const uint expert = WORKGROUP(0), pairs = run[p.rows_at] * p.choices;
    if (THREAD == 0) found = 0;
    SYNC;
    for (uint pair = THREAD; pair < pairs; pair += THREADS) {
        if (ids[AT(p.ids, pair / p.choices, pair % p.choices)] == expert) {
            routes[AT(p.routes, expert, 1 + atomic_inc(&found))] = pair;
        }
    }
    SYNC;
    if (THREAD == 0) routes[AT(p.routes, expert, 0)] = found;
}

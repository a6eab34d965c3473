KERNEL(IN(uint) run, IN(uint) table, IN(uint) ids, OUT(uint) y, const Select p) {
    const uint row = WORKGROUP(1), choice = WORKGROUP(2), col = get_global_id(0);
    if (row >= run[p.rows_at] || col >= p.cols) return;
    const uint id = ids[AT(p.ids, row, choice)] - p.first;
    if (id < p.count) y[AT(p.y, row, choice * p.cols + col)] = table[AT(p.table, id, col)];
}

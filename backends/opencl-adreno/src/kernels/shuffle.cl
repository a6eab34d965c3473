KERNEL(IN(uint) run, IN(uint) x, OUT(uint) y, const Shuffle p) {
    const uint row = WORKGROUP(1), col = get_global_id(0);
    if (row >= run[p.rows_at] || col >= p.cols) return;
    const uint place = col % p.width, piece = col / p.width;
    const uint source = piece / p.count * p.outer_step + piece % p.count * p.inner_step + place;
    y[AT(p.y, row, col)] = place < p.kept ? x[AT(p.x, row, source)] : 0;
}

// The last bit of a large angle shows in its sine, so each product is rounded as the reference rounds it.
#pragma OPENCL FP_CONTRACT OFF

KERNEL(IN(uint) run, IN(uint) positions, IN(float) frequencies, OUT(float) y, const Angles p) {
    const uint row = WORKGROUP(1), i = get_global_id(0);
    if (row >= run[p.rows_at] || i >= p.count) return;
    float angle = 0;
    for (uint axis = 0; axis < p.axes; axis++) {
        angle += (float)positions[AT(p.positions, row, axis)] * frequencies[AT(p.frequencies, axis, i)];
    }
    y[AT(p.y, row, i)] = p.magnitude * cos(angle);
    y[AT(p.y, row, p.count + i)] = p.magnitude * sin(angle);
}

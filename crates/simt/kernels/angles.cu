KERNEL {
    const u32 row = BLOCK_Y, i = BLOCK_X * THREADS + THREAD;
    if (row >= run[p.rows_at] || i >= p.count) return;

    // At 10^6, the last bit of an angle is a sixteenth of a radian, so each step must round as the definition does.
    float angle = 0.0f;
    for (u32 axis = 0; axis < p.axes; axis++) {
        const float position = (float)id_at(positions, p.positions, row, axis);
        angle += lone_product(position, value_at(frequencies, p.frequencies, axis, i));
    }
    set_value(y, p.y, row, i, p.magnitude * cosf(angle));
    set_value(y, p.y, row, p.count + i, p.magnitude * sinf(angle));
}

// Uses each feature that is defined, so that the host can see whether it compiles and gives the right results.

#ifdef IN_WAVES
IN_WAVES
#endif
KERNEL(IN(uint) codes, IN(uint) x, OUT(int) results) {
    local float scratch[THREADS];
    const float product = dot4(codes[THREAD], x[THREAD], 1);
    int result = (int)workgroup_sum(scratch, product);
#ifdef IN_WAVES
    const uint place = 64 * get_sub_group_id() + get_sub_group_local_id();
    const bool is_last = sub_group_broadcast(place, 63) == (place | 63);
    if (get_sub_group_size() != 64 || !is_last) result = 0;
#endif
    results[THREAD] = result;
}

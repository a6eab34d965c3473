// An infinite key or value would make NaNs of all later tokens.
DEVICE u16 to_finite_half(float v) { return to_half(v > 65504.0f ? 65504.0f : v < -65504.0f ? -65504.0f : v); }

// A warp takes a head, 32 values at a time, which is a block of a Q8_0 page.
KERNEL {
    const u32 row = BLOCK_Y;
    if (row >= run[p.rows_at]) return;

    u32 head = (BLOCK_X * THREADS + THREAD) / WARP;
    const u32 query_heads = p.segments[0].heads, key_heads = p.segments[1].heads;
    const bool is_query = head < query_heads, is_value = head >= query_heads + key_heads;
    head -= is_query ? 0 : is_value ? query_heads + key_heads : query_heads;
    const Segment segment = is_query ? p.segments[0] : is_value ? p.segments[2] : p.segments[1];
    if (head >= segment.heads) return;

    const u32 slot = is_query ? 0 : id_at(slots, p.slots, row, 0);
    if (!is_query && slot / PAGE_TOKENS - p.first_page >= p.page_count) return;
    const Pool pool = is_value ? p.value_pool : p.key_pool;
    const u32 page_at = is_query ? 0 : (slot / PAGE_TOKENS - pool.base) * pool.page_words;
    u32* page = (is_value ? value_pool : key_pool) + page_at;
    const u32* input = (is_query ? queries : is_value ? values : keys) + word_of(segment.x, row, head * segment.dim);

    float inverse = 1.0f;
    if (segment.normed) {
        float squares = 0.0f;
        for (u32 d = LANE; d < segment.dim; d += WARP) squares += as_float(input[d]) * as_float(input[d]);
        inverse = 1.0f / sqrtf(reduce_lanes<SUM>(squares) / segment.dim + segment.eps);
    }
    const auto normed = [&](u32 d) {
        const float value = as_float(input[d]) * inverse;
        const u32* scale = is_query ? query_scale : key_scale;
        return is_present(segment.scale) ? value * value_at(scale, segment.scale, 0, d) : value;
    };
    const auto turned = [&](u32 d) {
        if (d >= 2 * segment.pairs) return normed(d);
        const bool is_second = p.adjacent ? d % 2 == 1 : d >= segment.pairs;
        const u32 gap = p.adjacent ? 1 : segment.pairs, first = is_second ? d - gap : d;
        const u32 pair = p.adjacent ? d / 2 : first;
        const float a = normed(first), b = normed(first + gap);
        const float cosine = value_at(angles, p.angles, row, pair);
        const float sine = value_at(angles, p.angles, row, segment.pairs + pair);
        return is_second ? a * sine + b * cosine : a * cosine - b * sine;
    };

    // Q8_0 heads are whole blocks, so no lane misses the shuffles.
    for (u32 d = LANE; d < segment.dim; d += WARP) {
        const float value = turned(d);
        const u32 index = (head * PAGE_TOKENS + slot % PAGE_TOKENS) * segment.dim + d;
        if (is_query) {
            set_value(y, p.y, row, head * segment.dim + d, value);
        } else if (pool.scales_at == 0) {
            ((u16*)page)[index] = to_finite_half(value);
        } else {
            const float scale = reduce_lanes<MAX>(fabsf(value)) / 127.0f;
            ((i8*)page)[index] = (i8)round_to_code(value, scale);
            if (LANE == 0) ((u16*)(page + pool.scales_at))[index / 32] = to_finite_half(scale);
        }
    }
}

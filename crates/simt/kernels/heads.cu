// A warp takes a head: the queries' first, then the keys', then the values'.
#include "head.h"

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
    const u32* input = is_query ? queries : is_value ? values : keys;
    const HeadBuffers buffers = {input, is_query ? query_scale : key_scale, angles};
    prepare_head(p, segment, buffers, row, head, [&](u32 d, float value) {
        if (is_query) set_value(y, p.y, row, head * segment.dim + d, value);
        else store_in_pool(is_value ? value_pool : key_pool, pool, slot, head, segment.dim, d, value);
    });
}

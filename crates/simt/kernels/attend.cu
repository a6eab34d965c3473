// Flash attention, a page at a time. The block stages the page, and each warp has queries of its own. For their
// scores a lane takes one of the page's tokens, and for their results a few of the head's values.
#include "page.h"

#define OWN (QUERIES * WARP / THREADS)
#define LANE_VALUES (SLICE / WARP)
static_assert(PAGE_TOKENS == WARP && OWN * THREADS == QUERIES * WARP, "a lane has a token, and a warp whole queries");

struct Queries { NarrowQuad quads[QUERIES][DIM / 4]; };
struct Weights { Quad quads[QUERIES][PAGE_TOKENS / 4]; };

// One query's progress.
struct Softmax {
    u32 start, end;
    float highest;
    // Of this lane's tokens only.
    float total;
    float sums[SLICES][LANE_VALUES];
};

DEVICE void add_scores(float (&scores)[OWN], const Queries& queries, const Staged& keys, u32 slice, u32 dim) {
    const u32 quads = (smaller(left_after(slice * SLICE, dim), SLICE) + 3) / 4;
    UNROLL_BY(2) for (u32 quad = 0; quad < quads; quad++) {
        const Quad key = convert<float>(keys.quads[LANE][quad]);
        UNROLL for (u32 i = 0; i < OWN; i++) {
            const NarrowQuad query = queries.quads[THREAD / WARP * OWN + i][slice * SLICE / 4 + quad];
            scores[i] = add_dot(convert<float>(query), key, scores[i]);
        }
    }
}

// Over each warp, for each of its queries. The whole block calls it, since a warp that is several waves has to meet in
// shared memory. There must be a barrier before the next call.
template <Reduction HOW> DEVICE void reduce_own(float (&values)[OWN], Weights& meeting) {
    if constexpr (NARROWEST_WAVE >= WARP) {
        UNROLL for (u32 i = 0; i < OWN; i++) values[i] = reduce_lanes<HOW>(values[i]);
    } else {
        Quad (*const lanes)[WARP / 4] = meeting.quads + THREAD / WARP * OWN;
        UNROLL for (u32 i = 0; i < OWN; i++) lanes[i][LANE / 4].at[LANE % 4] = values[i];
        barrier();
        UNROLL for (u32 i = 0; i < OWN; i++) {
            Quad all = lanes[i][0];
            UNROLL for (u32 j = 4; j < WARP; j++) {
                all.at[j % 4] = combine<HOW>(all.at[j % 4], lanes[i][j / 4].at[j % 4]);
            }
            values[i] = combine<HOW>(combine<HOW>(all.at[0], all.at[1]), combine<HOW>(all.at[2], all.at[3]));
        }
    }
}

DEVICE bool sees(const Softmax& softmax, u32 entry) { return entry >= softmax.start && entry < softmax.end; }

// Takes in a page's scores and the highest so far, and gives the weight of this lane's token.
DEVICE float weigh(Softmax& softmax, float score, float highest, u32 entry) {
    const float kept = fast_exp(softmax.highest - highest);
    const float weight = sees(softmax, entry) ? fast_exp(score - highest) : 0.0f;
    softmax.highest = highest;
    softmax.total = kept * softmax.total + weight;
    UNROLL for (u32 slice = 0; slice < SLICES; slice++) {
        UNROLL for (u32 j = 0; j < LANE_VALUES; j++) softmax.sums[slice][j] *= kept;
    }
    return weight;
}

DEVICE void add_values(Softmax (&own)[OWN], const Weights& weights, const Staged& values, u32 slice, u32 end_place) {
    UNROLL_BY(1) for (u32 place = 0; place < end_place; place += 4) {
        Vector<float, LANE_VALUES> tokens[4];
        UNROLL for (u32 t = 0; t < 4; t++) {
            const Narrow* token = (const Narrow*)values.quads[place + t];
            tokens[t] = convert<float>(load<Vector<Narrow, LANE_VALUES>>(token + LANE * LANE_VALUES));
        }
        UNROLL for (u32 i = 0; i < OWN; i++) {
            const Quad weight = weights.quads[THREAD / WARP * OWN + i][place / 4];
            UNROLL for (u32 t = 0; t < 4; t++) {
                UNROLL for (u32 j = 0; j < LANE_VALUES; j++) own[i].sums[slice][j] += weight.at[t] * tokens[t].at[j];
            }
        }
    }
}

DEVICE void store_partial(u32* partial, const Softmax& softmax, float total, u32 dim) {
    if (LANE == 0) {
        partial[0] = as_word(softmax.highest);
        partial[1] = as_word(total);
    }
    UNROLL for (u32 slice = 0; slice < SLICES; slice++) {
        UNROLL for (u32 j = 0; j < LANE_VALUES; j++) {
            const u32 d = slice * SLICE + LANE * LANE_VALUES + j;
            if (d < dim) partial[2 + d] = as_word(softmax.sums[slice][j]);
        }
    }
}

KERNEL {
    SHARED(Queries, held);
    SHARED(Staged, staged);
    SHARED(Weights, weights);
    SHARED(Weights, meeting);
    if (BLOCK_Z >= run[p.tiles_at]) return;
    const u32* tile = run + p.tiles_at + 1 + TILE_WORDS * BLOCK_Z;
    const u32 first_row = tile[0], list = tile[2], start = tile[3], end = tile[4];
    const u32 split = BLOCK_X, kv_head = BLOCK_Y / p.chunks, first_query = BLOCK_Y % p.chunks * QUERIES;
    const u32 count = smaller(left_after(first_query, tile[1] * p.group), QUERIES), first_own = THREAD / WARP * OWN;
    if (count == 0) return;
    const auto row_of = [&](u32 query) { return first_row + (first_query + query) / p.group; };
    const auto head_of = [&](u32 query) { return kv_head * p.group + (first_query + query) % p.group; };
    const auto partial_of = [&](u32 query) {
        const u32 index = head_of(query) * p.all_splits + p.first_split + split;
        return partials + word_of(p.partials, row_of(query), index * (p.value_dim + 2));
    };

    const u32 end_page = (end - 1) / PAGE_TOKENS + 1;
    const u32 share = (end_page - start / PAGE_TOKENS + p.splits - 1) / p.splits;
    const u32 first_page = start / PAGE_TOKENS + split * share;
    if (first_page >= end_page) {
        if (THREAD < count) partial_of(THREAD)[1] = as_word(0.0f);
        return;
    }

    UNROLL_BY(1) for (u32 i = THREAD; i < QUERIES * DIM / 4; i += THREADS) {
        const u32 query = i / (DIM / 4), d = i % (DIM / 4) * 4;
        const u32 word = word_of(p.queries, row_of(query), head_of(query) * p.key_dim + d);
        held.quads[query][d / 4] = narrowed(load_quad(queries, word, query < count ? left_after(d, p.key_dim) : 0));
    }
    Softmax own[OWN] = {};
    UNROLL for (u32 i = 0; i < OWN; i++) {
        // Finite, so that a page with no entry for the query changes nothing.
        own[i].highest = -1e38f;
        if (first_own + i < count) {
            own[i].start = id_at(spans, p.spans, row_of(first_own + i), 1);
            own[i].end = id_at(spans, p.spans, row_of(first_own + i), 2);
        }
    }

    const bool has_queries = first_own < count;
    for (u32 index = first_page; index < smaller(first_page + share, end_page); index++) {
        const u32 page = id_at(pages, p.pages, list + index, 0), first_entry = index * PAGE_TOKENS;
        if (page - p.first_page >= p.page_count) continue;
        const u32 first_place = left_after(first_entry, start), end_place = smaller(end - first_entry, PAGE_TOKENS);
        const auto in_pool = [&](const u32* buffer, Pool pool, u32 dim) {
            const u32* words = buffer + (page - pool.base) * pool.page_words;
            return PageHead{words, pool.scales_at, kv_head, dim, first_place, end_place};
        };
        const PageHead keys = in_pool(key_pool, p.key_pool, p.key_dim);
        const PageHead values = in_pool(value_pool, p.value_pool, p.value_dim);
        Fetched next_keys = fetch_slice<Q8_KEYS>(keys, 0), next_values = fetch_slice<Q8_VALUES>(values, 0);

        float scores[OWN] = {};
        UNROLL_BY(1) for (u32 slice = 0; slice < SLICES; slice++) {
            stage_slice<Q8_KEYS>(staged, next_keys, keys, slice);
            if (slice + 1 < SLICES) next_keys = fetch_slice<Q8_KEYS>(keys, slice + 1);
            if (has_queries) add_scores(scores, held, staged, slice, p.key_dim);
        }
        const u32 entry = first_entry + LANE;
        float highests[OWN];
        UNROLL for (u32 i = 0; i < OWN; i++) {
            scores[i] *= p.scale;
            if (p.softcap != 0.0f) scores[i] = p.softcap * tanhf(scores[i] / p.softcap);
            highests[i] = sees(own[i], entry) ? fmaxf(scores[i], own[i].highest) : own[i].highest;
        }
        reduce_own<MAX>(highests, meeting);
        UNROLL for (u32 i = 0; i < OWN; i++) {
            weights.quads[first_own + i][LANE / 4].at[LANE % 4] = weigh(own[i], scores[i], highests[i], entry);
        }
        UNROLL for (u32 slice = 0; slice < SLICES; slice++) {
            stage_slice<Q8_VALUES>(staged, next_values, values, slice);
            if (slice + 1 < SLICES) next_values = fetch_slice<Q8_VALUES>(values, slice + 1);
            if (has_queries) add_values(own, weights, staged, slice, end_place);
        }
    }
    float totals[OWN];
    UNROLL for (u32 i = 0; i < OWN; i++) totals[i] = own[i].total;
    reduce_own<SUM>(totals, meeting);
    UNROLL for (u32 i = 0; i < OWN; i++) {
        if (first_own + i < count) store_partial(partial_of(first_own + i), own[i], totals[i], p.value_dim);
    }
}

// Flash attention, a page at a time. The workgroup is four teams of 32, and each has a quarter of the queries.
// A team's threads each score one entry, and then each sum one quad of every slab of the values.

var<storage> queries: array<f32>;
var<storage> pages: array<u32>;
var<storage> spans: array<u32>;
var<storage, read_write> partials: array<f32>;

const OWN = QUERIES / 4u;
const SLABS = DIM / SLAB;
const LEAST_PAGES = 2u;

var<workgroup> scaled_queries: array<array<vec4f, DIM / 4u>, QUERIES>;
// For each query, a word from each thread of its team: the weights of a page's entries, or parts of a reduction.
var<workgroup> exchange: array<array<f32, 32>, QUERIES>;

// What a thread knows of each of its team's queries.
var<private> span: array<vec2u, OWN>;
var<private> top: array<f32, OWN>;
var<private> weight_sum: array<f32, OWN>;
var<private> sums: array<array<vec4f, SLABS>, OWN>;

struct Work {
    first_row: u32,
    kv_head: u32,
    first_query: u32,
    // Those of the workgroup's queries that exist.
    count: u32,
}

fn row_and_head(work: Work, query: u32) -> vec2u {
    let index = work.first_query + min(query, work.count - 1u);
    return vec2(work.first_row + index / p.group, work.kv_head * p.group + index % p.group);
}

fn own_query(i: u32) -> u32 {
    return thread / 32u * OWN + i;
}

fn load_queries(work: Work) {
    for (var index = thread; index < QUERIES * DIM / 4u; index += THREADS) {
        let col = 4u * index % DIM;
        let source = row_and_head(work, 4u * index / DIM);
        let v = queries_quad(at(p.queries, source.x, source.y * p.key_dim) + quad_cols(col, p.key_dim));
        scaled_queries[4u * index / DIM][col / 4u] = select(vec4(0.0), v * p.scale, col + QUAD < vec4(p.key_dim));
    }
    for (var i = 0u; i < OWN; i++) {
        let words = at(p.spans, row_and_head(work, own_query(i)).x, 0u);
        span[i] = vec2(spans[words + 1u], spans[words + 2u]);
        top[i] = LOWEST;
    }
}

// Replaces each of a thread's values with the largest or the sum among its team's.
fn across_teams(values: ptr<function, array<f32, OWN>>, is_max: bool) {
    for (var i = 0u; i < OWN; i++) {
        (*values)[i] = across_lanes(vec4((*values)[i]), 32u, is_max).x;
    }
    if LANES < 32u {
        workgroupBarrier();
        for (var i = 0u; i < OWN; i++) {
            exchange[own_query(i)][thread % 32u] = (*values)[i];
        }
        workgroupBarrier();
        for (var i = 0u; i < OWN; i++) {
            var v = vec4(exchange[own_query(i)][0]);
            for (var lane = LANES; lane < 32u; lane += LANES) {
                v = join(v, vec4(exchange[own_query(i)][lane]), is_max);
            }
            (*values)[i] = v.x;
        }
        workgroupBarrier();
    }
}

fn score_page(work: Work, page: u32, places: vec2u) -> array<f32, OWN> {
    var scores = array<f32, OWN>();
    for (var col = 0u; col < p.key_dim; col += SLAB) {
        workgroupBarrier();
        load_slab(true, p.key_pool, p.key_dim, page, work.kv_head, places, col);
        workgroupBarrier();
        if own_query(0u) < work.count {
            for (var quad = 0u; quad < min(ceil_div(p.key_dim - col, 4u), SLAB_QUADS); quad++) {
                let key = widen(slab[thread % 32u][quad]);
                for (var i = 0u; i < OWN; i++) {
                    scores[i] += dot(key, scaled_queries[own_query(i)][col / 4u + quad]);
                }
            }
        }
    }
    return scores;
}

// Leaves the entries' weights in `exchange`, and rescales what was summed under a lower top score.
fn weigh(entry: u32, raw_scores: array<f32, OWN>) {
    var scores = raw_scores;
    var tops: array<f32, OWN>;
    for (var i = 0u; i < OWN; i++) {
        if p.softcap != 0.0 {
            scores[i] = p.softcap * safe_tanh(vec4(scores[i] / p.softcap)).x;
        }
        scores[i] = select(LOWEST, scores[i], entry >= span[i].x && entry < span[i].y);
        tops[i] = max(scores[i], top[i]);
    }
    across_teams(&tops, true);
    for (var i = 0u; i < OWN; i++) {
        let fading = exp(max(top[i] - tops[i], -100.0));
        let weight = select(exp(scores[i] - tops[i]), 0.0, scores[i] == LOWEST);
        exchange[own_query(i)][thread % 32u] = weight;
        top[i] = tops[i];
        weight_sum[i] = weight_sum[i] * fading + weight;
        for (var part = 0u; part < SLABS; part++) {
            sums[i][part] *= fading;
        }
    }
}

fn sum_page(work: Work, page: u32, places: vec2u) {
    for (var part = 0u; part < SLABS; part++) {
        workgroupBarrier();
        load_slab(false, p.value_pool, p.value_dim, page, work.kv_head, places, part * SLAB);
        workgroupBarrier();
        if own_query(0u) < work.count {
            for (var place = places.x; place < places.y; place++) {
                let value = widen(slab[place][thread % SLAB_QUADS]);
                for (var i = 0u; i < OWN; i++) {
                    sums[i][part] += exchange[own_query(i)][place] * value;
                }
            }
        }
    }
}

fn write_partials(work: Work, split: u32) {
    var totals = weight_sum;
    across_teams(&totals, false);
    let lane = thread % 32u;
    for (var i = 0u; i < OWN; i++) {
        if own_query(i) < work.count && lane < SLAB_QUADS {
            let place = row_and_head(work, own_query(i));
            let start = at(p.partials, place.x, (place.y * p.all_splits + p.first_split + split) * (p.value_dim + 2u));
            if lane < 2u {
                partials[start + lane] = select(top[i], totals[i], lane == 1u);
            }
            for (var part = 0u; part < SLABS; part++) {
                let col = part * SLAB + 4u * lane;
                let v = sums[i][part];
                for (var j = 0u; j < 4u && col + j < p.value_dim; j++) {
                    partials[start + 2u + col + j] = v[j];
                }
            }
        }
    }
}

fn main(group: vec3u) {
    if group.z >= run[p.tiles_at] {
        return;
    }
    let tile = p.tiles_at + 1u + 5u * group.z;
    let first_query = group.y % p.chunks * QUERIES;
    let tile_queries = run[tile + 1u] * p.group;
    if first_query >= tile_queries {
        return;
    }
    let work = Work(run[tile], group.y / p.chunks, first_query, min(tile_queries - first_query, QUERIES));
    let list = run[tile + 2u];
    let entries = vec2(run[tile + 3u], run[tile + 4u]);
    let listed = vec2(entries.x / 32u, ceil_div(entries.y, 32u));
    let per_split = max(ceil_div(listed.y - listed.x, p.splits), LEAST_PAGES);
    let first = listed.x + group.x * per_split;
    if first < listed.y {
        load_queries(work);
    }
    for (var index = first; index < min(first + per_split, listed.y); index++) {
        let page = pages[at(p.pages, list + index, 0u)];
        if page - p.first_page < p.page_count {
            let places = clamp(entries, vec2(32u * index), vec2(32u * index + 32u)) - 32u * index;
            weigh(32u * index + thread % 32u, score_page(work, page, places));
            sum_page(work, page, places);
        }
    }
    write_partials(work, group.x);
}

// Flash attention, a page at a time. The workgroup is four teams of 32, and each has a quarter of the queries.
// A team's threads each score one entry, and then each sum one quad of every slab of the values.

const OWN = QUERIES / 4u;
// Wider heads take turns, a slab of this many values at a time.
const SLAB = min(DIM, 128u);
const SLAB_QUADS = SLAB / 4u;
const SLABS = DIM / SLAB;

// A page's keys or values. The spare quad puts each entry in other banks than its neighbour.
var<workgroup> slab: array<array<Half4, SLAB_QUADS + 1u>, 32>;
var<workgroup> scaled_queries: array<array<vec4f, DIM / 4u>, QUERIES>;
// For each query, a word from each thread of its team: the weights of a page's entries, or parts of a reduction.
var<workgroup> exchange: array<array<f32, 32>, QUERIES>;

// What a thread knows of each of its team's queries.
var<private> span: array<vec2u, OWN>;
var<private> top: array<f32, OWN>;
var<private> weight_sum: array<f32, OWN>;
var<private> sums: array<array<vec4f, SLABS>, OWN>;

fn own_query(i: u32) -> u32 {
    return thread / 32u * OWN + i;
}

fn start(work: Work) {
    for (var index = thread; index < QUERIES * DIM / 4u; index += THREADS) {
        let query = 4u * index / DIM;
        let col = 4u * index % DIM;
        scaled_queries[query][col / 4u] = query_quad(work, query, col) * p.scale;
    }
    for (var i = 0u; i < OWN; i++) {
        span[i] = query_span(work, own_query(i));
        top[i] = LOWEST;
    }
}

// Fills the slab from column `first_col` of a head.
fn load_slab(is_key: bool, work: Work, page: Page, first_col: u32) {
    for (var done = 0u; done < 32u * SLAB; done += 8u * THREADS) {
        let place = (done + 8u * thread) / SLAB;
        let within = 8u * thread % SLAB;
        let v = eight_columns(is_key, work, page, place, first_col + within);
        slab[place][within / 4u] = narrow(v[0]);
        slab[place][within / 4u + 1u] = narrow(v[1]);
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

fn score_page(work: Work, page: Page) -> array<f32, OWN> {
    var scores = array<f32, OWN>();
    for (var col = 0u; col < p.key_dim; col += SLAB) {
        workgroupBarrier();
        load_slab(true, work, page, col);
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

fn sum_page(work: Work, page: Page) {
    for (var part = 0u; part < SLABS; part++) {
        workgroupBarrier();
        load_slab(false, work, page, part * SLAB);
        workgroupBarrier();
        if own_query(0u) < work.count {
            for (var place = page.places.x; place < page.places.y; place++) {
                let value = widen(slab[place][thread % SLAB_QUADS]);
                for (var i = 0u; i < OWN; i++) {
                    sums[i][part] += exchange[own_query(i)][place] * value;
                }
            }
        }
    }
}

fn attend_page(work: Work, page: Page) {
    weigh(page.first_entry + thread % 32u, score_page(work, page));
    sum_page(work, page);
}

fn write_partials(work: Work, split: u32) {
    var totals = weight_sum;
    across_teams(&totals, false);
    let lane = thread % 32u;
    for (var i = 0u; i < OWN; i++) {
        if own_query(i) < work.count && lane < SLAB_QUADS {
            let first = partials_at(work, own_query(i), split);
            if lane < 2u {
                partials[first + lane] = select(top[i], totals[i], lane == 1u);
            }
            for (var part = 0u; part < SLABS; part++) {
                let col = part * SLAB + 4u * lane;
                let v = sums[i][part];
                for (var j = 0u; j < 4u && col + j < p.value_dim; j++) {
                    partials[first + 2u + col + j] = v[j];
                }
            }
        }
    }
}

// What both kernels for attention share: finding a workgroup's queries and pages. A kernel adds `start`, which is
// called before the first page, `attend_page` and `write_partials`.

var<storage> queries: array<f32>;
var<storage> pages: array<u32>;
var<storage> spans: array<u32>;
var<storage, read_write> partials: array<f32>;

const LEAST_PAGES = 2u;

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

// A query's four values from `col`, with zeros past the end of its head.
fn query_quad(work: Work, query: u32, col: u32) -> vec4f {
    let source = row_and_head(work, query);
    let v = queries_quad(at(p.queries, source.x, source.y * p.key_dim) + quad_cols(col, p.key_dim));
    return select(vec4(0.0), v, col + QUAD < vec4(p.key_dim));
}

fn query_span(work: Work, query: u32) -> vec2u {
    let words = at(p.spans, row_and_head(work, query).x, 0u);
    return vec2(spans[words + 1u], spans[words + 2u]);
}

fn partials_at(work: Work, query: u32, split: u32) -> u32 {
    let place = row_and_head(work, query);
    return at(p.partials, place.x, (place.y * p.all_splits + p.first_split + split) * (p.value_dim + 2u));
}

// A page, and those of its places that the workgroup's queries may attend to.
struct Page {
    id: u32,
    first_entry: u32,
    places: vec2u,
}

// Eight of a key's or a value's columns. Other places than the page's become zeros, since they may hold NaNs.
fn eight_columns(is_key: bool, work: Work, page: Page, place: u32, col: u32) -> mat2x4f {
    let dim = select(p.value_dim, p.key_dim, is_key);
    if place < page.places.x || place >= page.places.y || col >= dim {
        return mat2x4f();
    }
    let index = (work.kv_head * 32u + place) * dim + col;
    if is_key {
        return key_pool_eight(page.id, index, dim - col);
    }
    return value_pool_eight(page.id, index, dim - col);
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
        start(work);
    }
    for (var index = first; index < min(first + per_split, listed.y); index++) {
        let id = pages[at(p.pages, list + index, 0u)];
        if id - p.first_page < p.page_count {
            let places = clamp(entries, vec2(32u * index), vec2(32u * index + 32u)) - 32u * index;
            attend_page(work, Page(id, 32u * index, places));
        }
    }
    write_partials(work, group.x);
}

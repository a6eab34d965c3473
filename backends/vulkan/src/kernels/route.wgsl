var<storage> ids: array<u32>;
var<storage, read_write> routes: array<u32>;

var<workgroup> found: atomic<u32>;

fn main(group: vec3u) {
    if thread == 0u {
        atomicStore(&found, 0u);
    }
    workgroupBarrier();
    for (var pair = thread; pair < run[p.rows_at] * p.choices; pair += THREADS) {
        if ids[at(p.ids, pair / p.choices, pair % p.choices)] == group.x {
            routes[at(p.routes, group.x, 1u + atomicAdd(&found, 1u))] = pair;
        }
    }
    workgroupBarrier();
    if thread == 0u {
        routes[at(p.routes, group.x, 0u)] = atomicLoad(&found);
    }
}

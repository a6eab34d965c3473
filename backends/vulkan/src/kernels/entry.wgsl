#if MATRICES
// The number of the thread's subgroup in its workgroup.
var<private> subgroup: u32;
#end

// A launch may be dispatched in slices, so a workgroup's place is counted from the slice's first.
@compute @workgroup_size(THREADS)
fn entry(
    @builtin(workgroup_id) group: vec3u,
    @builtin(local_invocation_index) index: u32,
#if MATRICES
    @builtin(subgroup_id) subgroup_id: u32,
#end
) {
    thread = index;
#if MATRICES
    subgroup = subgroup_id;
#end
    main(p.first_group.xyz + group);
}

@compute @workgroup_size(THREADS)
fn entry(
    @builtin(workgroup_id) group: vec3u,
    @builtin(num_workgroups) groups: vec3u,
    @builtin(local_invocation_index) index: u32,
) {
    thread = index;
    grid = groups;
    main(group);
}

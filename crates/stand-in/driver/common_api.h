// The calls in which CUDA and HIP differ only by name. Each includes this file, after it has defined NAME and GPU.

API NAME(cuMemGetInfo_v2, hipMemGetInfo)(size_t* left, size_t* all) {
    LOCKED;
    return *all = GPU_BYTES, *left = GPU_BYTES - GPU->used_bytes, SUCCESS;
}

API NAME(cuMemAlloc_v2, hipMalloc)(void** out, size_t size) {
    LOCKED;
    return DeviceMemory::allocate(GPU, out, size);
}

API NAME(cuMemFree_v2, hipFree)(void* address) {
    LOCKED;
    return destroy<DeviceMemory>(GPU, address);
}

API NAME(cuMemHostAlloc, hipHostMalloc)(void** out, size_t size, unsigned) {
    LOCKED;
    return PinnedMemory::allocate(GPU, out, size);
}

API NAME(cuMemFreeHost, hipHostFree)(void* address) {
    LOCKED;
    return destroy<PinnedMemory>(GPU, address);
}

API NAME(cuStreamCreate, hipStreamCreateWithFlags)(void** out, unsigned flags) {
    LOCKED;
    return create_stream(GPU, out, flags);
}

API NAME(cuStreamDestroy_v2, hipStreamDestroy)(void* stream) {
    LOCKED;
    return destroy<Stream>(GPU, stream);
}

API NAME(cuStreamSynchronize, hipStreamSynchronize)(void* stream) {
    LOCKED;
    return synchronize(GPU, stream);
}

API NAME(cuMemsetD8Async, hipMemsetD8Async)(void* to, unsigned char value, size_t len, void* stream) {
    LOCKED;
    return fill(GPU, to, value, len, stream);
}

API NAME(cuMemcpyHtoDAsync_v2, hipMemcpyHtoDAsync)(void* to, void* from, size_t len, void* stream) {
    LOCKED;
    return copy<DeviceMemory, PinnedMemory>(GPU, to, from, len, stream);
}

API NAME(cuMemcpyDtoHAsync_v2, hipMemcpyDtoHAsync)(void* to, void* from, size_t len, void* stream) {
    LOCKED;
    return copy<PinnedMemory, DeviceMemory>(GPU, to, from, len, stream);
}

API NAME(cuModuleLoadData, hipModuleLoadData)(void** out, const char* code) {
    LOCKED;
    return load_module(GPU, out, code);
}

API NAME(cuModuleUnload, hipModuleUnload)(void* module) {
    LOCKED;
    return destroy<Module>(GPU, module);
}

API NAME(cuModuleGetFunction, hipModuleGetFunction)(void** out, void* module, const char* name) {
    LOCKED;
    return find_function(GPU, out, module, name);
}

API NAME(cuLaunchKernel, hipModuleLaunchKernel)(
    void* function, unsigned x, unsigned y, unsigned z, unsigned block_x, unsigned block_y, unsigned block_z,
    unsigned shared, void* stream, void** arguments, void** extra) {
    LOCKED;
    return launch_kernel(GPU, stream,
                         prepare(GPU, function, {x, y, z}, {block_x, block_y, block_z}, shared, arguments, extra));
}

API NAME(cuGraphCreate, hipGraphCreate)(void** out, unsigned) {
    LOCKED;
    return enrol(GPU, out, new Graph);
}

API NAME(cuGraphDestroy, hipGraphDestroy)(void* graph) {
    LOCKED;
    return destroy<Graph>(GPU, graph);
}

API NAME(cuGraphInstantiateWithFlags, hipGraphInstantiateWithFlags)(void** out, void* graph, uint64_t) {
    LOCKED;
    return instantiate(GPU, out, graph);
}

API NAME(cuGraphExecDestroy, hipGraphExecDestroy)(void* graph) {
    LOCKED;
    return destroy<Executable>(GPU, graph);
}

API NAME(cuGraphLaunch, hipGraphLaunch)(void* graph, void* stream) {
    LOCKED;
    return launch_graph(GPU, graph, stream);
}

#undef NAME
#undef GPU

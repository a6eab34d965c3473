// HIP. Each thread has a current device, which starts as the first.

thread_local int hip_device;

Gpu* hip_gpu(int device) {
    demand(device == 0 || device == 1, "there is no such device");
    return &hip_gpus[device];
}

EXPORT const char* hipGetErrorString(int status) { return meaning_of(status); }
API hipRuntimeGetVersion(int* version) { return *version = 79900000, SUCCESS; }
API hipGetDeviceCount(int* count) { return *count = 2, SUCCESS; }
API hipGetDevice(int* device) { return *device = hip_device, SUCCESS; }
API hipSetDevice(int device) { return hip_gpu(hip_device = device), SUCCESS; }

// The size and the offsets are those that ROCm 6.3's hip_runtime_api.h gives.
API hipGetDevicePropertiesR0600(char* properties, int device) {
    memset(properties, 0x55, 1472);
    strcpy(properties, hip_gpu(device)->name);
    *(size_t*)(properties + 288) = GPU_BYTES;
    *(int*)(properties + 388) = PROCESSORS;
    *(int*)(properties + 396) = 0;
    strcpy(properties + 1160, hip_gpu(device)->target);
    return SUCCESS;
}

struct HipKernelNode {
    Index block;
    void** extra;
    void* function;
    Index grid;
    void** arguments;
    unsigned shared_bytes;
};

API hipGraphAddKernelNode(size_t* out, void* graph, const size_t* after, size_t count, const HipKernelNode* node) {
    LOCKED;
    return add_node(hip_gpu(hip_device), out, graph, after, count, *node);
}

#define NAME(cuda, hip) hip
#define GPU hip_gpu(hip_device)
#include "common_api.h"

// CUDA's driver API. Each thread has a stack of contexts, which starts empty.

thread_local std::vector<Gpu*> contexts;
bool is_started;

Gpu* cuda_gpu(int device) {
    demand(is_started, "cuInit wasn't called");
    demand(device >= 0 && device < CUDA_GPUS, "there is no such device");
    return &cuda_gpus[device];
}

Gpu* current_context() {
    demand(!contexts.empty() && contexts.back()->retained > 0, "no live context is current");
    return contexts.back();
}

API cuInit(unsigned) { LOCKED; return is_started = true, SUCCESS; }
API cuDriverGetVersion(int* version) { return *version = 13000, SUCCESS; }
API cuGetErrorString(int status, const char** text) { return *text = meaning_of(status), SUCCESS; }
API cuDeviceGetCount(int* count) { return cuda_gpu(0), *count = CUDA_GPUS, SUCCESS; }
API cuDeviceGet(int* device, int ordinal) { return cuda_gpu(*device = ordinal), SUCCESS; }
API cuDeviceGetName(char* to, int room, int device) { return strncpy(to, cuda_gpu(device)->name, room), SUCCESS; }
API cuDeviceTotalMem_v2(size_t* bytes, int) { return *bytes = GPU_BYTES, SUCCESS; }

API cuDeviceGetAttribute(int* value, int attribute, int device) {
    enum { MULTIPROCESSORS = 16, INTEGRATED = 18, MAJOR = 75, MINOR = 76 };
    switch (attribute) {
    case MULTIPROCESSORS: return *value = PROCESSORS, SUCCESS;
    case INTEGRATED: return *value = 0, SUCCESS;
    case MAJOR: return *value = cuda_gpu(device)->capability / 10, SUCCESS;
    case MINOR: return *value = cuda_gpu(device)->capability % 10, SUCCESS;
    default: return demand(false, "the stand-in lacks this attribute"), NOT_FOUND;
    }
}

API cuDevicePrimaryCtxGetState(int device, unsigned* flags, int* is_active) {
    LOCKED;
    return *flags = 0, *is_active = cuda_gpu(device)->retained > 0, SUCCESS;
}

API cuDevicePrimaryCtxRetain(Gpu** context, int device) {
    LOCKED;
    return (*context = cuda_gpu(device))->retained++, SUCCESS;
}

API cuDevicePrimaryCtxRelease_v2(int device) {
    LOCKED;
    Gpu* gpu = cuda_gpu(device);
    demand(gpu->retained-- > 0, "a context was released too often");
    for (auto& [_, object] : objects) demand(gpu->retained || object->gpu != gpu, "a context ended before its objects");
    return SUCCESS;
}

API cuCtxPushCurrent_v2(Gpu* context) {
    demand(contexts.empty(), "a context was left current");
    return contexts.push_back(context), SUCCESS;
}

API cuCtxPopCurrent_v2(Gpu** context) { LOCKED; return *context = current_context(), contexts.pop_back(), SUCCESS; }

struct CudaKernelNode {
    void* function;
    Index grid, block;
    unsigned shared_bytes;
    void **arguments, **extra;
    void *kernel, *context;
};

API cuGraphAddKernelNode_v2(size_t* out, void* graph, const size_t* after, size_t count, const CudaKernelNode* node) {
    LOCKED;
    return add_node(current_context(), out, graph, after, count, *node);
}

#define NAME(cuda, hip) cuda
#define GPU current_context()
#include "common_api.h"

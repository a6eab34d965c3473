// The GPUs, what can be made on them, and the faults that tests ask for. CUDA and HIP number these errors alike.

enum Status { SUCCESS = 0, OUT_OF_MEMORY = 2, NOT_FOUND = 500, LAUNCH_FAILED = 719 };

struct Gpu {
    const char* name;
    // What its machine code must have been compiled for.
    const char* target;
    unsigned wave;
    bool is_hip;
    // For CUDA, as 86 for 8.6.
    unsigned capability;
    int retained;
    size_t used_bytes;
};

constexpr size_t GPU_BYTES = size_t(4) << 30;
constexpr int PROCESSORS = 2;

// The second CUDA device is newer than the compiler.
Gpu cuda_gpus[] = {{"Stand-in for sm_86", "sm_86", 32, false, 86},
                   {"Stand-in for sm_130", "sm_130", 32, false, 130},
                   {"Stand-in for sm_75", "sm_75", 32, false, 75}};
constexpr int CUDA_GPUS = sizeof(cuda_gpus) / sizeof(Gpu);
Gpu hip_gpus[] = {{"Stand-in for gfx1100", "gfx1100", 32, true}, {"Stand-in for gfx90a", "gfx90a:xnack-", 64, true}};

// The tests' `Counts`.
struct Counts {
    uint64_t live, made, submissions, downloads, waits, faults;
} counts;

// How many more allocations or calls succeed, if it isn't negative.
int64_t allocations_left = -1, calls_left = -1;
bool is_lost;

bool runs_out(int64_t& left) {
    if (left < 0 || left-- > 0) return false;
    counts.faults++;
    return true;
}

bool has_failed() { return is_lost = is_lost || runs_out(calls_left); }

struct Object {
    Gpu* gpu;
    // The work in streams that uses it.
    int uses = 0;
    virtual ~Object() = default;
};

// By handle. Memory's is its address.
std::map<const char*, Object*> objects;

template <class T> T* object_of(Gpu* gpu, const void* handle) {
    const auto found = objects.find((const char*)handle);
    T* object = found == objects.end() ? nullptr : dynamic_cast<T*>(found->second);
    demand(object, "a handle is stale, or of another sort");
    demand(object->gpu == gpu, "a handle was used while another device was current");
    return object;
}

// Takes `object`, even if it fails.
int enrol(Gpu* gpu, void** out, Object* object, void* handle = nullptr) {
    object->gpu = gpu;
    if (has_failed() || runs_out(allocations_left)) return delete object, is_lost ? LAUNCH_FAILED : OUT_OF_MEMORY;
    *out = handle ? handle : object;
    objects[(const char*)*out] = object;
    counts.made++;
    return SUCCESS;
}

template <class T> int destroy(Gpu* gpu, void* handle) {
    T* object = object_of<T>(gpu, handle);
    demand(object->uses == 0, "something was destroyed while queued work needed it");
    objects.erase((const char*)handle);
    delete object;
    return has_failed() ? LAUNCH_FAILED : SUCCESS;
}

// It ends at a page that can't be touched, and starts as NaNs.
template <bool IS_ON_DEVICE> struct Memory : Object {
    static constexpr size_t PAGE = 4096, GUARD = 1 << 20;
    size_t bytes, mapped;
    char *mapping, *start;

    Memory(Gpu* owner, size_t size) : bytes(size), mapped((size + PAGE - 1) / PAGE * PAGE + 2 * GUARD) {
        demand(size > 0 && size % 16 == 0, "an allocation is empty, or of an odd size");
        mapping = (char*)mmap(nullptr, mapped, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
        demand(mapping != MAP_FAILED, "mmap failed");
        demand(mprotect(mapping + GUARD, mapped - 2 * GUARD, PROT_READ | PROT_WRITE) == 0, "mprotect failed");
        start = mapping + mapped - GUARD - size;
        if (IS_ON_DEVICE) memset(mapping + GUARD, 0xFF, mapped - 2 * GUARD), owner->used_bytes += size;
    }

    ~Memory() override {
        munmap(mapping, mapped);
        if (IS_ON_DEVICE) gpu->used_bytes -= bytes;
    }

    static int allocate(Gpu* gpu, void** out, size_t size) {
        if (IS_ON_DEVICE && size > GPU_BYTES - gpu->used_bytes) return OUT_OF_MEMORY;
        Memory* memory = new Memory(gpu, size);
        return enrol(gpu, out, memory, memory->start);
    }

    static Memory* holding(Gpu* gpu, const void* address, size_t len) {
        auto after = objects.upper_bound((const char*)address);
        demand(after != objects.begin(), "an address is in no allocation");
        Memory* memory = object_of<Memory>(gpu, (--after)->first);
        demand((const char*)address + len <= memory->start + memory->bytes, "a range is past its allocation");
        return memory;
    }
};

using DeviceMemory = Memory<true>;
using PinnedMemory = Memory<false>;

// It is its own function too.
struct Module : Object {
    std::string source, name;
    // What CUDA code was compiled for.
    unsigned capability;
    KernelInterface* kernel = nullptr;
};

int load_module(Gpu* gpu, void** out, const char* code) {
    const std::string target(code, strcspn(code, "\n"));
    unsigned capability = gpu->capability;
    const bool is_ptx = sscanf(code, "compute_%u", &capability) == 1;
    demand(is_ptx ? capability <= gpu->capability : target == gpu->target, "code is for another target");
    Module* module = new Module;
    module->source = code + target.size() + 1;
    module->capability = capability;
    return enrol(gpu, out, module);
}

int find_function(Gpu* gpu, void** out, void* handle, const char* name) {
    Module* module = object_of<Module>(gpu, *out = handle);
    module->name = name;
    if (has_failed()) return LAUNCH_FAILED;
    return module->source.find("#define NAME " + module->name + "\n") == std::string::npos ? NOT_FOUND : SUCCESS;
}

API stand_in_fail(int64_t allocations, int64_t calls) {
    LOCKED;
    return allocations_left = allocations, calls_left = calls, is_lost = false, SUCCESS;
}

API stand_in_count(Counts* out) {
    LOCKED;
    counts.live = objects.size();
    for (const Gpu& gpu : cuda_gpus) counts.live += gpu.retained;
    return *out = counts, SUCCESS;
}

// A Vulkan driver that passes every call on to the one in REAL_DRIVER, except for the fault that FAULT names:
//   memory N   allocations fail, after the first N
//   loss N     the device is lost, after N submissions, waits and polls
//   drop N     the submission after the first N is left undone, and reported as done, as wgpu does on Metal
//   matrices   kernels with cooperative matrices fail to compile
//   crash      loading it ends the process
#include <dlfcn.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { OUT_OF_DEVICE_MEMORY = -2, DEVICE_LOST = -4, INVALID_SHADER = -1000012000 };

// Each function that is wrapped has at most four arguments, all of them integers or pointers.
#define ARGUMENTS uintptr_t a, uintptr_t b, uintptr_t c, uintptr_t d
typedef int (*Function)(ARGUMENTS);
typedef void* (*Lookup)(void* owner, const char* name);

static int strikes(const char* kind, const char* function) {
    static long calls;
    const char* fault = getenv("FAULT");
    const size_t len = strlen(kind);
    if (!fault || strncmp(fault, kind, len) != 0) return 0;
    const long late = calls++ - atol(fault + len);
    if (late < 0 || (late > 0 && strcmp(kind, "drop") == 0)) return 0;
    return fprintf(stderr, "the fault struck in %s\n", function), 1;
}

static void* real(const char* name) {
    if (strikes("crash", name)) abort();
    return dlsym(dlopen(getenv("REAL_DRIVER"), RTLD_NOW), name);
}

static Function real_vkAllocateMemory;
static int own_vkAllocateMemory(ARGUMENTS) {
    return strikes("memory", "vkAllocateMemory") ? OUT_OF_DEVICE_MEMORY : real_vkAllocateMemory(a, b, c, d);
}

// The real call comes first, so that no work is left running on what its caller then frees.
#define LOSES(name, wait)                                             \
    static Function real_##name;                                      \
    static int own_##name(ARGUMENTS) {                                \
        const int status = real_##name(a, b, c, d);                   \
        return strikes("loss", #name) ? (wait, DEVICE_LOST) : status; \
    }
LOSES(vkQueueWaitIdle, (void)0)
LOSES(vkWaitSemaphores, (void)0)
LOSES(vkGetSemaphoreCounterValue, (void)0)

static Function real_vkQueueSubmit;
static int own_vkQueueSubmit(ARGUMENTS) {
    // This is `commandBufferCount` in the one VkSubmitInfo. The semaphores are still signalled.
    if (strikes("drop", "vkQueueSubmit")) ((uint32_t*)c)[10] = 0;
    const int status = real_vkQueueSubmit(a, b, c, d);
    return strikes("loss", "vkQueueSubmit") ? (real_vkQueueWaitIdle(a, 0, 0, 0), DEVICE_LOST) : status;
}

// The start of VkShaderModuleCreateInfo. In SPIR-V, the capabilities follow a header of five words.
typedef struct { uintptr_t type, next, flags, bytes; const uint32_t* words; } Module;
enum { OP_CAPABILITY = 0x20011, COOPERATIVE_MATRIX = 6022 };

static int has_matrices(const Module* module) {
    for (const uint32_t* word = module->words + 5; word[0] == OP_CAPABILITY; word += 2) {
        if (word[1] == COOPERATIVE_MATRIX) return 1;
    }
    return 0;
}

static Function real_vkCreateShaderModule;
static int own_vkCreateShaderModule(ARGUMENTS) {
    if (has_matrices((const Module*)b) && strikes("matrices", "vkCreateShaderModule")) return INVALID_SHADER;
    return real_vkCreateShaderModule(a, b, c, d);
}

static void* wrapped(const char* name, void* function);
static Lookup real_vkGetDeviceProcAddr;
static void* own_vkGetDeviceProcAddr(void* device, const char* name) {
    return wrapped(name, real_vkGetDeviceProcAddr(device, name));
}

static void* wrapped(const char* name, void* function) {
#define WRAP(known) \
    if (function && strcmp(name, #known) == 0) return real_##known = function, own_##known;
    WRAP(vkAllocateMemory)
    WRAP(vkCreateShaderModule)
    WRAP(vkQueueWaitIdle)
    WRAP(vkQueueSubmit)
    WRAP(vkWaitSemaphores)
    WRAP(vkGetSemaphoreCounterValue)
    WRAP(vkGetDeviceProcAddr)
    return function;
}

int vk_icdNegotiateLoaderICDInterfaceVersion(uint32_t* version) {
    return ((int (*)(uint32_t*))real(__func__))(version);
}

void* vk_icdGetInstanceProcAddr(void* instance, const char* name) {
    return wrapped(name, ((Lookup)real(__func__))(instance, name));
}

// A Vulkan driver that passes every call on to the one in REAL_DRIVER, except for the fault that FAULT names:
//   memory N   allocations fail, after the first N
//   loss N     the device is lost, after N submissions, waits and polls
//   crash      loading it ends the process
#include <dlfcn.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { OUT_OF_DEVICE_MEMORY = -2, DEVICE_LOST = -4 };

// Each function that is wrapped has at most four arguments, all of them integers or pointers.
#define ARGUMENTS uintptr_t a, uintptr_t b, uintptr_t c, uintptr_t d
typedef int (*Function)(ARGUMENTS);
typedef void* (*Lookup)(void* owner, const char* name);

static int strikes(const char* kind, const char* function) {
    static long calls;
    const char* fault = getenv("FAULT");
    const size_t len = strlen(kind);
    if (!fault || strncmp(fault, kind, len) != 0 || calls++ < atol(fault + len)) return 0;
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
LOSES(vkQueueSubmit, real_vkQueueWaitIdle(a, 0, 0, 0))
LOSES(vkWaitSemaphores, (void)0)
LOSES(vkGetSemaphoreCounterValue, (void)0)

static void* wrapped(const char* name, void* function);
static Lookup real_vkGetDeviceProcAddr;
static void* own_vkGetDeviceProcAddr(void* device, const char* name) {
    return wrapped(name, real_vkGetDeviceProcAddr(device, name));
}

static void* wrapped(const char* name, void* function) {
#define WRAP(known) \
    if (function && strcmp(name, #known) == 0) return real_##known = function, own_##known;
    WRAP(vkAllocateMemory)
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

// One library in place of CUDA's driver, NVRTC, HIP and hiprtc. Whatever a real one might punish ends the process.
#include <dlfcn.h>
#include <signal.h>
#include <sys/mman.h>
#include <unistd.h>

#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <functional>
#include <map>
#include <mutex>
#include <string>
#include <vector>

#define EXPORT extern "C" __attribute__((visibility("default")))
#define API EXPORT int
#define LOCKED const std::lock_guard<std::mutex> lock(mutex)

std::mutex mutex;
// The kernel's name, while one runs.
const char* running;

inline void demand(bool holds, const char* fault) {
    if (holds) return;
    fprintf(stderr, "stand-in driver: %s%s%s\n", fault, running ? ", in " : "", running ? running : "");
    abort();
}

#include "interface.h"

#include "fragments.h"

#include "blocks.h"
#include "compiler.h"
#include "objects.h"
#include "streams.h"

#include "cuda.h"
#include "hip.h"

// What the stand-in knows, and how a call is refused.

#define EXPORT extern "C" __attribute__((visibility("default")))

using aclError = int;
using aclnnStatus = int32_t;
using aclrtContext = void*;
using aclrtStream = void*;
using aclmdlRI = void*;

enum Status {
    REPEATED_INIT = 100002,
    BAD_PARAMETER = 107000,
    NULL_ARGUMENT = 161001,
    BAD_ARGUMENT = 161002,
    NO_MEMORY = 207001,
    WRONG_CHIP = 361001,
};

struct Refusal {
    int status;
    const char* why;
};

[[noreturn]] static void die(const char* function, const char* rule) {
    fprintf(stderr, "the stand-in for CANN: %s broke the rule that %s\n", function, rule);
    abort();
}

// A rule that CANN checks, and one that it trusts the caller to keep.
#define REQUIRE(rule) ((rule) ? void() : throw Refusal{BAD_ARGUMENT, #rule})
#define TRUST(rule, words) ((rule) ? void() : die(current_function, words))

struct Bytes {
    uint8_t* start;
    size_t count;
    bool meets(Bytes other) const { return start < other.start + other.count && other.start < start + count; }
};

struct Task {
    const char* function;
    std::vector<Bytes> uses;
    std::function<void()> run;
};

struct Context {};

struct Stream {
    Context* context;
    std::vector<Task> queued, captured;
    bool is_capturing = false;
};

struct Model {
    Context* context;
    std::vector<Task> tasks;
};

struct Allocation {
    size_t bytes;
    bool is_host;
    Context* context;
};

static struct State {
    std::mutex mutex;
    bool has_started = false;
    std::set<Context*> contexts;
    std::set<Stream*> streams;
    std::set<Model*> models;
    std::map<uint8_t*, Allocation> allocations;
    // Tensors, scalars, arrays, lists and executors, each with the context that was current when it was made.
    std::map<const void*, Context*> handles;
    std::map<std::string, long> calls;
    // For a function, the calls that will still succeed, and then its status.
    std::map<std::string, std::pair<long, int>> faults;
}& state = *new State;

static thread_local Context* current_context;
static thread_local Stream* capturing_stream;
static thread_local const char* current_function;
static thread_local std::string recent_error;

static const char* chip_name() {
    const char* name = getenv("ASCEND_STAND_IN_CHIP");
    return name ? name : "Ascend910B3";
}

static const bool IS_310P = strstr(chip_name(), "310P");

// Every exported function goes through here.
static int guarded(const char* function, const std::function<void()>& body) {
    std::lock_guard<std::mutex> lock(state.mutex);
    current_function = function;
    state.calls[function]++;
    try {
        auto fault = state.faults.find(function);
        if (fault != state.faults.end() && fault->second.first-- == 0)
            throw Refusal{fault->second.second, "a test asked"};
        body();
        return 0;
    } catch (Refusal refusal) {
        recent_error = std::string("EZ1001: ") + function + "\n    needs " + refusal.why;
        return refusal.status;
    }
}

static Context* context() {
    TRUST(state.contexts.count(current_context), "the thread has a live context");
    return current_context;
}

static Stream& stream_of(aclrtStream handle) {
    auto stream = static_cast<Stream*>(handle);
    TRUST(state.streams.count(stream) && stream->context == context(), "the stream is the current context's");
    return *stream;
}

static void enqueue(aclrtStream handle, Task task) {
    Stream& stream = stream_of(handle);
    (stream.is_capturing ? stream.captured : stream.queued).push_back(std::move(task));
}

static Bytes allocated(const void* address, size_t count, bool is_host) {
    auto start = static_cast<uint8_t*>(const_cast<void*>(address));
    auto after = state.allocations.upper_bound(start);
    TRUST(after != state.allocations.begin(), "memory is allocated");
    auto& [base, allocation] = *--after;
    TRUST(start + count <= base + allocation.bytes, "an access stays within its allocation");
    TRUST(allocation.is_host == is_host && allocation.context == context(), "memory is of the right side and context");
    return {start, count};
}

static bool is_used(const std::vector<Task>& tasks, Bytes bytes) {
    for (auto& task : tasks)
        for (Bytes used : task.uses)
            if (used.meets(bytes)) return true;
    return false;
}

static void ensure_idle(Bytes bytes) {
    for (Stream* stream : state.streams) TRUST(!is_used(stream->queued, bytes), "no queued task uses the memory");
}

template <class T>
static T* adopt(T* handle) {
    state.handles[handle] = current_context;
    return handle;
}

// The whole of a function that makes a handle, or else gives null.
template <class Make>
static auto created(const char* function, Make make) {
    decltype(make())* made = nullptr;
    guarded(function, [&] { made = adopt(new auto(make())); });
    return made;
}

template <class T>
static void discard(const T* handle) {
    TRUST(state.handles.erase(handle), "a handle is ended once");
    delete handle;
}

template <class T>
static const T& live(const T* handle) {
    if (!handle) throw Refusal{NULL_ARGUMENT, "an argument that isn't null"};
    TRUST(state.handles.count(handle), "an argument is a live handle");
    return *handle;
}

// For tests: how often a function has been called.
EXPORT long standInCalls(const char* function) {
    std::lock_guard<std::mutex> lock(state.mutex);
    return state.calls[function];
}

// For tests: makes one call of a function fail, after some more that succeed.
EXPORT void standInFail(const char* function, long successes, int status) {
    std::lock_guard<std::mutex> lock(state.mutex);
    state.faults[function] = {successes, status};
}

// For tests: the bytes that allocations take of the device.
EXPORT size_t standInBytes() {
    size_t total = 0;
    for (auto& [base, allocation] : state.allocations) {
        size_t page = allocation.bytes > 1 << 20 ? 2 << 20 : 32, padded = (allocation.bytes + 31) / 32 * 32 + 32;
        if (!allocation.is_host) total += (padded + page - 1) / page * page;
    }
    return total;
}

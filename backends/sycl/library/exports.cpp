// The end of the kernel library: the C functions that src/api.rs declares. No exception leaves them.

namespace oneapi = sycl::ext::oneapi::experimental;

enum Status : int { DONE, FAILED, OUT_OF_MEMORY };

static thread_local char last_error[2048];

static Status fail(Status status, const char* message) {
    std::snprintf(last_error, sizeof last_error, "%s", message);
    return status;
}

template <class Work> static Status guarded(Work work) noexcept {
    try {
        work();
        return DONE;
    } catch (const std::bad_alloc&) {
        return fail(OUT_OF_MEMORY, "there is too little memory");
    } catch (const sycl::exception& error) {
        // A driver may commit memory only when it is first used, and that fault has no code of its own.
        const bool is_memory = error.code() == sycl::errc::memory_allocation || std::strstr(error.what(), "_MEMORY");
        return fail(is_memory ? OUT_OF_MEMORY : FAILED, error.what());
    } catch (const std::exception& error) {
        return fail(FAILED, error.what());
    } catch (...) {
        return fail(FAILED, "the runtime gave no reason");
    }
}

struct Stream {
    // The first fault of queued work. The handler mustn't throw it, since a queue's destructor calls that too.
    std::shared_ptr<std::exception_ptr> fault = std::make_shared<std::exception_ptr>();
    sycl::queue queue;

    explicit Stream(Device& on) : queue(on.context(), on.device, keeper(), sycl::property::queue::in_order()) {}

    sycl::async_handler keeper() const {
        return [fault = fault](const sycl::exception_list& faults) {
            if (!*fault && faults.size() > 0) *fault = *faults.begin();
        };
    }
};

// Building the bundle leaves the compiled kernel with the context, where launches find it.
struct Module {
    const Entry& entry;
    sycl::kernel_bundle<sycl::bundle_state::executable> bundle;
};

// A chain of launches.
struct Graph {
    oneapi::command_graph<oneapi::graph_state::modifiable> nodes;
    std::optional<oneapi::node> last;
};

typedef oneapi::command_graph<oneapi::graph_state::executable> Executable;

// `Launch` in src/api.rs.
struct Launch {
    const Module* module;
    uint32_t grid[3], threads;
    void* const* arguments;

    void operator()(sycl::handler& handler) const {
        const sycl::range<3> all(grid[2], grid[1], size_t{grid[0]} * threads);
        module->entry.submit(handler, {all, {1, 1, threads}}, arguments);
    }
};

static const Entry& entry_named(const char* name) {
    for (const Entry& entry : ENTRIES) {
        if (std::strcmp(entry.name, name) == 0) return entry;
    }
    throw std::invalid_argument(std::string("the library has no kernel ") + name);
}

static void* allocate(Device& on, size_t bytes, sycl::usm::alloc kind) {
    void* address = sycl::aligned_alloc(256, bytes, on.device, on.context(), kind);
    return address ? address : throw std::bad_alloc();
}

#ifdef _WIN32
#define EXPORT extern "C" __declspec(dllexport)
#else
#define EXPORT extern "C" __attribute__((visibility("default")))
#endif

// This one function keeps its name and its type in every version.
EXPORT uint64_t brisq_sycl_version() { return VERSION; }

// Why this thread's last call failed.
EXPORT const char* brisq_sycl_error() { return last_error; }

EXPORT Status brisq_sycl_count(size_t* count) { return guarded([&] { *count = devices().size(); }); }

EXPORT Status brisq_sycl_describe(size_t index, Device** device, Description* about) {
    return guarded([&] {
        *device = devices().at(index);
        *about = describe((*device)->device);
    });
}

EXPORT Status brisq_sycl_allocate(Device* on, size_t bytes, void** address) {
    return guarded([&] { *address = allocate(*on, bytes, sycl::usm::alloc::device); });
}

EXPORT Status brisq_sycl_allocate_pinned(Device* on, size_t bytes, void** address) {
    return guarded([&] { *address = allocate(*on, bytes, sycl::usm::alloc::host); });
}

EXPORT Status brisq_sycl_free(Device* on, void* address) {
    return guarded([&] { sycl::free(address, on->context()); });
}

EXPORT Status brisq_sycl_new_stream(Device* on, Stream** stream) { return guarded([&] { *stream = new Stream(*on); }); }

EXPORT Status brisq_sycl_delete_stream(Stream* stream) { return guarded([&] { delete stream; }); }

EXPORT Status brisq_sycl_new_module(Device* on, const char* name, Module** module) {
    return guarded([&] {
        const Entry& entry = entry_named(name);
        constexpr auto READY = sycl::bundle_state::executable;
        *module = new Module{entry, sycl::get_kernel_bundle<READY>(on->context(), {on->device}, {entry.id()})};
    });
}

EXPORT Status brisq_sycl_delete_module(Module* module) { return guarded([&] { delete module; }); }

EXPORT Status brisq_sycl_new_graph(Device* on, Graph** graph) {
    return guarded([&] { *graph = new Graph{{on->context(), on->device}}; });
}

EXPORT Status brisq_sycl_delete_graph(Graph* graph) { return guarded([&] { delete graph; }); }

EXPORT Status brisq_sycl_append(Graph* graph, const Launch* launch) {
    return guarded([&] {
        sycl::property_list after;
        if (graph->last) after = {oneapi::property::node::depends_on(*graph->last)};
        graph->last = graph->nodes.add(*launch, after);
    });
}

EXPORT Status brisq_sycl_new_executable(const Graph* graph, Executable** executable) {
    return guarded([&] { *executable = new Executable(graph->nodes.finalize()); });
}

EXPORT Status brisq_sycl_delete_executable(Executable* executable) { return guarded([&] { delete executable; }); }

// The queue is in order, so nothing here asks for an event, which costs time.
EXPORT Status brisq_sycl_launch(Stream* stream, const Launch* launch) {
    return guarded([&] { oneapi::submit(stream->queue, *launch); });
}

EXPORT Status brisq_sycl_launch_graph(Stream* stream, Executable* executable) {
    return guarded([&] {
        oneapi::submit(stream->queue, [&](sycl::handler& handler) { handler.ext_oneapi_graph(*executable); });
    });
}

EXPORT Status brisq_sycl_zero(Stream* stream, void* address, size_t bytes) {
    return guarded([&] { oneapi::memset(stream->queue, address, 0, bytes); });
}

EXPORT Status brisq_sycl_copy(Stream* stream, void* to, const void* from, size_t bytes) {
    return guarded([&] { oneapi::memcpy(stream->queue, to, from, bytes); });
}

EXPORT Status brisq_sycl_wait(Stream* stream) {
    return guarded([&] {
        stream->queue.wait_and_throw();
        if (*stream->fault) std::rethrow_exception(*stream->fault);
    });
}

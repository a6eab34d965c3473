// Launches, graphs and streams. Queued work runs as late as it may: when its stream is waited for.

constexpr size_t MAX_SHARED_BYTES = 48 << 10, MAX_ARGUMENT_BYTES = 4096;

struct Launch {
    void* function;
    Index grid, block;
    std::vector<std::vector<uint64_t>> arguments;
    std::vector<void*> buffers;
};

Launch prepare(Gpu* gpu, void* function, Index grid, Index block, unsigned shared, void** arguments, void** extra) {
    Module* module = object_of<Module>(gpu, function);
    if (!module->kernel) module->kernel = compiler::build(module->source, gpu->is_hip);
    const KernelInterface& kernel = *module->kernel;
    demand(!extra && shared == 0, "the stand-in has no packed arguments or dynamic shared memory");
    demand(block.x && block.x <= kernel.most_threads && block.y == 1 && block.z == 1, "a block is past its bounds");
    demand(block.x <= blocks::MAX_THREADS && block.x % gpu->wave == 0, "a block is too large, or has part of a wave");
    demand(grid.x && grid.y && grid.z && grid.y <= 65535 && grid.z <= 65535, "a grid is empty or too large");
    demand(uint64_t(grid.x) * block.x < uint64_t(1) << 32, "a grid is too wide for HIP");
    demand(size_t(kernel.shared_end - kernel.shared_start) <= MAX_SHARED_BYTES, "a kernel has too much shared memory");

    Launch launch{function, grid, block};
    size_t all_bytes = 0;
    for (const unsigned* size = kernel.argument_sizes(); *size; size++, arguments++) {
        memcpy(launch.arguments.emplace_back((*size + 7) / 8).data(), *arguments, *size);
        // Buffers come before the parameters and the origin.
        if (size[1] && size[2]) launch.buffers.push_back(*(void**)*arguments);
        all_bytes += *size;
    }
    demand(all_bytes <= MAX_ARGUMENT_BYTES, "a kernel's arguments are too large");
    return launch;
}

struct Graph : Object {
    std::vector<Launch> launches;
};

struct Executable : Object {
    std::vector<Launch> launches;
};

// A node's handle is its number, from one.
template <class Node> int add_node(Gpu* gpu, size_t* out, void* handle, const size_t* after, size_t count, Node node) {
    Launch launch = prepare(gpu, node.function, node.grid, node.block, node.shared_bytes, node.arguments, node.extra);
    std::vector<Launch>& launches = object_of<Graph>(gpu, handle)->launches;
    demand(launches.empty() ? count == 0 : count == 1 && *after == launches.size(), "a node could overtake another");
    if (has_failed()) return LAUNCH_FAILED;
    launches.push_back(std::move(launch));
    return *out = launches.size(), SUCCESS;
}

int instantiate(Gpu* gpu, void** out, void* graph) {
    Executable* executable = new Executable;
    executable->launches = object_of<Graph>(gpu, graph)->launches;
    return enrol(gpu, out, executable);
}

struct Stream : Object {
    std::vector<std::function<void()>> work;
    std::vector<Object*> needed;

    void need(Object* object) { object->uses++, needed.push_back(object); }

    void push(Launch launch) {
        Module* module = object_of<Module>(gpu, launch.function);
        need(module);
        for (void* buffer : launch.buffers) need(object_of<DeviceMemory>(gpu, buffer));
        work.push_back([module, launch = std::move(launch)]() mutable {
            std::vector<void*> addresses;
            for (auto& argument : launch.arguments) addresses.push_back(argument.data());
            running = module->name.c_str();
            const unsigned wave = module->gpu->wave;
            blocks::run_grid(module->kernel, launch.grid, launch.block, wave, module->capability, addresses.data());
            running = nullptr;
        });
    }
};

int create_stream(Gpu* gpu, void** out, unsigned flags) {
    demand(flags == 1, "a stream would wait for the app's default stream");
    return enrol(gpu, out, new Stream);
}

template <class Fill> int enqueue(Gpu* gpu, void* handle, Fill fill) {
    Stream* stream = object_of<Stream>(gpu, handle);
    if (has_failed()) return LAUNCH_FAILED;
    stream->need(stream);
    return fill(*stream), SUCCESS;
}

int launch_kernel(Gpu* gpu, void* handle, Launch launch) {
    counts.submissions++;
    return enqueue(gpu, handle, [&](Stream& stream) { stream.push(launch); });
}

int launch_graph(Gpu* gpu, void* graph, void* handle) {
    counts.submissions++;
    Executable* executable = object_of<Executable>(gpu, graph);
    return enqueue(gpu, handle, [&](Stream& stream) {
        stream.need(executable);
        for (const Launch& launch : executable->launches) stream.push(launch);
    });
}

int fill(Gpu* gpu, void* address, unsigned char value, size_t len, void* handle) {
    return enqueue(gpu, handle, [&](Stream& stream) {
        stream.need(DeviceMemory::holding(gpu, address, len));
        stream.work.push_back([=] { memset(address, value, len); });
    });
}

template <class To, class From> int copy(Gpu* gpu, void* to, const void* from, size_t len, void* handle) {
    counts.downloads += std::is_same_v<To, PinnedMemory>;
    return enqueue(gpu, handle, [&](Stream& stream) {
        stream.need(To::holding(gpu, to, len));
        stream.need(From::holding(gpu, from, len));
        stream.work.push_back([=] { memcpy(to, from, len); });
    });
}

int synchronize(Gpu* gpu, void* handle) {
    Stream* stream = object_of<Stream>(gpu, handle);
    counts.waits++;
    if (!has_failed()) {
        struct sigaction report = {}, former[2];
        report.sa_handler = [](int signal) {
            demand(false, signal == SIGILL ? "a misaligned address, or a bad index or shift" : "a bad address");
        };
        sigaction(SIGILL, &report, &former[0]), sigaction(SIGSEGV, &report, &former[1]);
        for (auto& step : stream->work) step();
        sigaction(SIGILL, &former[0], nullptr), sigaction(SIGSEGV, &former[1], nullptr);
    }
    for (Object* object : stream->needed) object->uses--;
    stream->work.clear();
    stream->needed.clear();
    return is_lost ? LAUNCH_FAILED : SUCCESS;
}

const char* meaning_of(int status) { return status == OUT_OF_MEMORY ? "out of memory" : "unspecified launch failure"; }

// Devices, memory, streams and ACL Graph.

enum aclrtMemcpyKind { HOST_TO_HOST, HOST_TO_DEVICE, DEVICE_TO_HOST, DEVICE_TO_DEVICE };
enum aclrtMemMallocPolicy { HUGE_FIRST, HUGE_ONLY, NORMAL_ONLY };
enum aclrtMemAttr { DDR_MEM, HBM_MEM };
enum aclmdlRICaptureMode { CAPTURE_GLOBAL, CAPTURE_THREAD_LOCAL, CAPTURE_RELAXED };

static const size_t DEVICE_BYTES = size_t(8) << 30;
static const int32_t DEVICES = 2;

// In the stand-in for the driver's library, which lies where only a search finds it.
extern "C" int standInDriver();

EXPORT const char* aclGetRecentErrMsg() { return recent_error.empty() ? nullptr : recent_error.c_str(); }

EXPORT const char* aclrtGetSocName() { return chip_name(); }

EXPORT aclError aclInit(const char* configPath) {
    return guarded(__func__, [&] {
        REQUIRE(!configPath && standInDriver());
        TRUST(getenv("ASCEND_OPP_PATH") && getenv("ASCEND_HOME_PATH"), "the environment says where CANN is");
        if (state.has_started) throw Refusal{REPEATED_INIT, "to be called once"};
        state.has_started = true;
    });
}

EXPORT aclError aclrtGetDeviceCount(uint32_t* count) {
    return guarded(__func__, [&] { *count = DEVICES; });
}

EXPORT aclError aclrtCreateContext(aclrtContext* made, int32_t deviceId) {
    return guarded(__func__, [&] {
        TRUST(state.has_started, "aclInit comes first");
        if (deviceId < 0 || deviceId >= DEVICES) throw Refusal{BAD_PARAMETER, "a device that exists"};
        state.contexts.insert(current_context = new Context);
        *made = current_context;
    });
}

EXPORT aclError aclrtSetCurrentContext(aclrtContext handle) {
    return guarded(__func__, [&] {
        current_context = static_cast<Context*>(handle);
        context();
    });
}

EXPORT aclError aclrtDestroyContext(aclrtContext handle) {
    return guarded(__func__, [&] {
        TRUST(state.contexts.erase(static_cast<Context*>(handle)), "a context is ended once");
        for (auto& [base, allocation] : state.allocations) TRUST(allocation.context != handle, "no memory leaks");
        for (Stream* stream : state.streams) TRUST(stream->context != handle, "no stream leaks");
        for (Model* model : state.models) TRUST(model->context != handle, "no capture leaks");
        for (auto& [object, owner] : state.handles)
            TRUST(owner != handle, "no tensor, scalar, array, list or executor leaks");
    });
}

EXPORT aclError aclrtCreateStream(aclrtStream* made) {
    return guarded(__func__, [&] { *made = *state.streams.insert(new Stream{context()}).first; });
}

EXPORT aclError aclrtDestroyStream(aclrtStream handle) {
    return guarded(__func__, [&] {
        Stream& stream = stream_of(handle);
        TRUST(stream.queued.empty() && !stream.is_capturing, "the stream is idle");
        state.streams.erase(&stream);
        delete &stream;
    });
}

EXPORT aclError aclrtSynchronizeStream(aclrtStream handle) {
    // The tasks end even if the wait is to fail.
    guarded("tasks", [&] {
        current_function = "aclrtSynchronizeStream";
        Stream& stream = stream_of(handle);
        TRUST(!stream.is_capturing, "nothing waits during a capture");
        for (Task& task : stream.queued) {
            current_function = task.function;
            task.run();
        }
        stream.queued.clear();
    });
    return guarded(__func__, [] {});
}

EXPORT aclError aclrtGetMemInfo(aclrtMemAttr attr, size_t* free, size_t* total) {
    return guarded(__func__, [&] {
        context();
        *total = attr == HBM_MEM || (attr == DDR_MEM && IS_310P) ? DEVICE_BYTES : 0;
        *free = *total ? *total - standInBytes() : 0;
    });
}

static void* allocate(size_t bytes, bool is_host) {
    if (!bytes) throw Refusal{BAD_PARAMETER, "a size above zero"};
    if (standInBytes() + bytes > DEVICE_BYTES) throw Refusal{NO_MEMORY, "more memory"};
    auto memory = static_cast<uint8_t*>(aligned_alloc(64, (bytes + 63) / 64 * 64));
    state.allocations[memory] = {bytes, is_host, context()};
    return memset(memory, 0xFF, bytes);
}

static void release(void* address, bool is_host) {
    auto found = state.allocations.find(allocated(address, 1, is_host).start);
    TRUST(found != state.allocations.end(), "it is the start of an allocation");
    Bytes bytes{found->first, found->second.bytes};
    ensure_idle(bytes);
    for (Model* model : state.models) TRUST(!is_used(model->tasks, bytes), "no capture uses the memory");
    state.allocations.erase(found);
    free(address);
}

EXPORT aclError aclrtMalloc(void** devPtr, size_t size, aclrtMemMallocPolicy policy) {
    return guarded(__func__, [&] {
        REQUIRE(policy <= NORMAL_ONLY);
        *devPtr = allocate(size, false);
    });
}

EXPORT aclError aclrtMallocHost(void** hostPtr, size_t size) {
    return guarded(__func__, [&] { *hostPtr = allocate(size, true); });
}

EXPORT aclError aclrtFree(void* devPtr) {
    return guarded(__func__, [&] { release(devPtr, false); });
}

EXPORT aclError aclrtFreeHost(void* hostPtr) {
    return guarded(__func__, [&] { release(hostPtr, true); });
}

static void ensure_direct_access(const void* address, size_t room, size_t count) {
    TRUST(!capturing_stream, "no synchronous copy comes during a capture");
    REQUIRE(count <= room);
    ensure_idle(allocated(address, count, false));
}

EXPORT aclError aclrtMemset(void* devPtr, size_t maxCount, int32_t value, size_t count) {
    return guarded(__func__, [&] {
        ensure_direct_access(devPtr, maxCount, count);
        memset(devPtr, value, count);
    });
}

EXPORT aclError aclrtMemcpy(void* dst, size_t destMax, const void* src, size_t count, aclrtMemcpyKind kind) {
    return guarded(__func__, [&] {
        REQUIRE(kind == HOST_TO_DEVICE || kind == DEVICE_TO_HOST);
        ensure_direct_access(kind == HOST_TO_DEVICE ? dst : src, destMax, count);
        memcpy(dst, src, count);
    });
}

EXPORT aclError aclrtMemcpyAsync(void* dst, size_t destMax, const void* src, size_t count, aclrtMemcpyKind kind,
                                 aclrtStream stream) {
    return guarded(__func__, [&] {
        REQUIRE(count > 0 && count <= destMax && kind != HOST_TO_HOST && kind <= DEVICE_TO_DEVICE);
        Bytes to = allocated(dst, count, kind == DEVICE_TO_HOST), from = allocated(src, count, kind == HOST_TO_DEVICE);
        TRUST((uintptr_t(dst) | uintptr_t(src)) % 64 == 0, "both addresses are multiples of 64");
        enqueue(stream, {current_function, {to, from}, [=] { memcpy(dst, src, count); }});
    });
}

EXPORT aclError aclmdlRICaptureBegin(aclrtStream handle, aclmdlRICaptureMode mode) {
    return guarded(__func__, [&] {
        TRUST(!capturing_stream && mode <= CAPTURE_RELAXED, "captures don't nest, and have a known mode");
        capturing_stream = &stream_of(handle);
        capturing_stream->is_capturing = true;
    });
}

EXPORT aclError aclmdlRICaptureEnd(aclrtStream handle, aclmdlRI* modelRI) {
    // The capture ends even if the call is to fail.
    std::vector<Task> tasks;
    guarded("tasks", [&] {
        current_function = "aclmdlRICaptureEnd";
        TRUST(capturing_stream == &stream_of(handle), "a capture ends on the thread and stream that began it");
        tasks.swap(capturing_stream->captured);
        capturing_stream->is_capturing = false;
        capturing_stream = nullptr;
    });
    return guarded(__func__, [&] { *modelRI = *state.models.insert(new Model{context(), tasks}).first; });
}

static Model& model_of(aclmdlRI handle) {
    auto model = static_cast<Model*>(handle);
    TRUST(state.models.count(model) && model->context == context(), "the capture is the current context's");
    return *model;
}

EXPORT aclError aclmdlRIExecuteAsync(aclmdlRI modelRI, aclrtStream stream) {
    return guarded(__func__, [&] {
        for (Task& task : model_of(modelRI).tasks) enqueue(stream, task);
    });
}

EXPORT aclError aclmdlRIDestroy(aclmdlRI modelRI) {
    return guarded(__func__, [&] {
        Model& model = model_of(modelRI);
        for (Stream* stream : state.streams)
            TRUST(stream->context != context() || stream->queued.empty(), "it has run");
        state.models.erase(&model);
        delete &model;
    });
}

// Exports the kernel `NAME`. Its arguments are read as a driver reads them, by the sizes of its parameters.

template <class... Arguments> static const unsigned* sizes_of(void (*)(Arguments...)) {
    static const unsigned sizes[] = {sizeof(Arguments)..., 0};
    return sizes;
}

// Braces evaluate their contents in order, and a call doesn't.
struct InOrder {
    template <class... Arguments> InOrder(const Arguments&... arguments) { NAME(arguments...); }
};

template <class... Arguments> static void call(void (*)(Arguments...), void** addresses) {
    InOrder{*(Arguments*)*addresses++...};
}

extern char __start_shared_memory[] __attribute__((weak, visibility("hidden")));
extern char __stop_shared_memory[] __attribute__((weak, visibility("hidden")));

KernelInterface stand_in_kernel = {
    THREADS,
    [] { return sizes_of(NAME); },
    [](void** arguments) { call(NAME, arguments); },
    __start_shared_memory,
    __stop_shared_memory,
};

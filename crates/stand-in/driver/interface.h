// What the driver and a compiled kernel know of each other.

enum class Meeting { barrier, shuffle, warp_dots, exit };

struct Index { unsigned x, y, z; };

// What a thread brings to a meeting, and takes away.
struct Exchange { unsigned first, second; };

// Each kernel's library exports one, as `stand_in_kernel`.
struct KernelInterface {
    unsigned most_threads;
    const unsigned* (*argument_sizes)();
    void (*run)(void** arguments);
    char *shared_start, *shared_end;

    // The driver sets these.
    Index thread, threads, block, grid;
    unsigned wave;
    Exchange (*meet)(Meeting, Exchange);
};

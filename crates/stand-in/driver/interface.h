// What the driver and a compiled kernel know of each other.

enum class Meeting { barrier, shuffle, matrices, exit };

// Those from `m16n8k16_s8` on need compute capability 8.0.
enum class Instruction { ldmatrix, ldmatrix_trans, m8n8k16_s8, m16n8k8_f16, m16n8k16_s8, m16n8k32_s8, m16n8k16_f16 };

// A lane's registers for one of them. A load has its address in `a`, and its result in `c`.
struct Operands {
    Instruction instruction;
    const void *a, *b;
    void* c;
};

struct Index { unsigned x, y, z; };

// What a thread brings to a meeting: a value and a mask for a shuffle, or operands.
struct Exchange {
    unsigned value, mask;
    Operands* operands;
};

// Each kernel's library exports one, as `stand_in_kernel`.
struct KernelInterface {
    unsigned most_threads;
    const unsigned* (*argument_sizes)();
    void (*run)(void** arguments);
    char *shared_start, *shared_end;

    // The driver sets these.
    Index thread, threads, block, grid;
    unsigned wave;
    // What CUDA code was compiled for, as 86 for 8.6.
    unsigned capability;
    // Gives a shuffle's result.
    unsigned (*meet)(Meeting, Exchange);
};

// Runs a block, with a fiber for each thread.
//
// A warp runs as far ahead of the others as barriers let it, and every other block takes its warps and lanes backwards.
// So a missing barrier gives wrong results, as do shared memory's first contents, which are NaNs.

namespace blocks {

constexpr unsigned MAX_THREADS = 1024, WARP = 32;
// Not a multiple of the page size, or all the stacks would share a few lines of the cache.
constexpr size_t STACK_BYTES = (32 << 10) + 320;

struct Fiber {
    void* stack;
    bool is_ready;
    Meeting meeting;
    Exchange given;
    unsigned taken;
};

Fiber fibers[MAX_THREADS];
alignas(64) char stacks[MAX_THREADS][STACK_BYTES];
void* scheduler;
KernelInterface* kernel;
void** arguments;

// ucontext makes a system call for each switch.
inline __attribute__((always_inline)) void switch_stacks(void** from, void* to) {
    asm volatile("sub $128, %%rsp; push %%rbp; lea 1f(%%rip), %%rax; push %%rax; mov %%rsp, (%0);"
                 "mov %1, %%rsp; pop %%rax; jmp *%%rax; 1: pop %%rbp; add $128, %%rsp"
                 : "+D"(from), "+S"(to)
                 :
                 : "rax", "rbx", "rcx", "rdx", "r8", "r9", "r10", "r11", "r12", "r13", "r14", "r15", "xmm0", "xmm1",
                   "xmm2", "xmm3", "xmm4", "xmm5", "xmm6", "xmm7", "xmm8", "xmm9", "xmm10", "xmm11", "xmm12", "xmm13",
                   "xmm14", "xmm15", "memory", "cc");
}

unsigned meet(Meeting meeting, Exchange given) {
    Fiber& fiber = fibers[kernel->thread.x];
    fiber.meeting = meeting;
    fiber.given = given;
    switch_stacks(&fiber.stack, scheduler);
    return fiber.taken;
}

void fiber_main() {
    kernel->run(arguments);
    Fiber& fiber = fibers[kernel->thread.x];
    fiber.meeting = Meeting::exit;
    switch_stacks(&fiber.stack, scheduler);
}

// Lets lanes go on if they all wait at one shuffle or one instruction on matrices, within themselves.
bool exchange(Fiber* lanes, unsigned count) {
    const Meeting meeting = lanes->meeting;
    const Exchange first = lanes->given;
    const bool is_shuffle = meeting == Meeting::shuffle;
    if (is_shuffle ? first.mask >= count : meeting != Meeting::matrices || count != WARP) return false;
    for (unsigned i = 0; i < count; i++) {
        const Fiber& lane = lanes[i];
        if (lane.is_ready || lane.meeting != meeting) return false;
        if (is_shuffle && lane.given.mask != first.mask) return false;
        if (!is_shuffle && lane.given.operands->instruction != first.operands->instruction) return false;
    }
    Operands* operands[WARP];
    for (unsigned i = 0; i < count; i++) {
        lanes[i].is_ready = true;
        if (is_shuffle) lanes[i].taken = lanes[i ^ first.mask].given.value;
        else operands[i] = lanes[i].given.operands;
    }
    if (!is_shuffle) fragments::execute(operands, *kernel);
    return true;
}

void run_wave(unsigned first, unsigned backwards) {
    const unsigned wave = kernel->wave;
    for (bool goes_on = true; goes_on;) {
        for (unsigned i = 0; i < wave; i++) {
            Fiber& fiber = fibers[kernel->thread.x = first + (backwards ? wave - 1 - i : i)];
            if (!fiber.is_ready) continue;
            fiber.is_ready = false;
            switch_stacks(&scheduler, fiber.stack);
        }
        goes_on = false;
        for (unsigned warp = 0; warp < wave; warp += WARP) goes_on |= exchange(fibers + first + warp, WARP);
        goes_on = goes_on || (wave > WARP && exchange(fibers + first, wave));
    }
}

void run_block() {
    static unsigned backwards;
    backwards ^= 1;
    const unsigned threads = kernel->threads.x, wave = kernel->wave;
    if (kernel->shared_start) memset(kernel->shared_start, 0xFF, kernel->shared_end - kernel->shared_start);
    for (unsigned i = 0; i < threads; i++) {
        void** top = (void**)(stacks[i] + STACK_BYTES) - 2;
        *top = (void*)fiber_main;
        fibers[i].stack = top;
    }
    do {
        for (unsigned i = 0; i < threads; i++) fibers[i].is_ready = true;
        for (unsigned i = 0; i < threads; i += wave) run_wave(backwards ? threads - wave - i : i, backwards);
        for (unsigned i = 0; i < threads; i++) {
            const Meeting meeting = fibers[i].meeting;
            demand(meeting == Meeting::barrier || meeting == Meeting::exit, "some lanes missed a shuffle");
            demand(meeting == fibers->meeting, "some threads missed a barrier");
        }
    } while (fibers->meeting == Meeting::barrier);
}

void run_grid(KernelInterface* launched, Index grid, Index threads, unsigned wave, unsigned capability,
              void** addresses) {
    kernel = launched;
    arguments = addresses;
    kernel->grid = grid;
    kernel->threads = threads;
    kernel->wave = wave;
    kernel->capability = capability;
    kernel->meet = meet;
    Index& block = kernel->block;
    for (block.z = 0; block.z < grid.z; block.z++) {
        for (block.y = 0; block.y < grid.y; block.y++) {
            for (block.x = 0; block.x < grid.x; block.x++) run_block();
        }
    }
}

}  // namespace blocks

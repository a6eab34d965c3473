// The built-ins of CUDA and HIP that kernels use, for g++. System headers would double the time of each build.
#include "interface.h"

extern "C" {
extern KernelInterface stand_in_kernel __attribute__((visibility("protected")));
float cosf(float), erff(float), expf(float), fabsf(float), fmaxf(float, float), fminf(float, float), log1pf(float);
float fmaf(float, float, float), rintf(float), sinf(float), sqrtf(float), tanhf(float);
}

#define __global__ __attribute__((visibility("hidden")))
#define __device__
#define __launch_bounds__(threads, blocks)
#define __shared__ static __attribute__((section("shared_memory")))
#define __forceinline__ inline
#define threadIdx stand_in_kernel.thread
#define blockIdx stand_in_kernel.block
#define blockDim stand_in_kernel.threads
#define gridDim stand_in_kernel.grid

#define BUILT_IN static inline

BUILT_IN void __syncthreads() { stand_in_kernel.meet(Meeting::barrier, {}); }
BUILT_IN unsigned atomicAdd(unsigned* counter, unsigned step) { return (*counter += step) - step; }
BUILT_IN float __uint_as_float(unsigned bits) { return __builtin_bit_cast(float, bits); }
BUILT_IN unsigned __float_as_uint(float value) { return __builtin_bit_cast(unsigned, value); }
BUILT_IN float __expf(float value) { return expf(value); }

template <class T> BUILT_IN T stand_in_shuffle(T value, unsigned mask) {
    const Exchange given = {__builtin_bit_cast(unsigned, value), mask};
    return __builtin_bit_cast(T, stand_in_kernel.meet(Meeting::shuffle, given));
}

// Each field of `selectors` names one of the eight bytes. Larger numbers mean other things on each device.
BUILT_IN unsigned stand_in_permute(unsigned low, unsigned high, unsigned selectors, unsigned field_bits) {
    unsigned result = 0;
    for (unsigned i = 0; i < 4; i++) {
        const unsigned selector = selectors >> field_bits * i & ((1 << field_bits) - 1);
        if (selector > 7) __builtin_trap();
        result |= ((selector < 4 ? low : high) >> selector % 4 * 8 & 0xFF) << 8 * i;
    }
    return result;
}

#ifdef STAND_IN_HIP

template <class T> BUILT_IN T __shfl_xor(T value, int mask) { return stand_in_shuffle(value, mask); }
BUILT_IN unsigned __builtin_amdgcn_wavefrontsize() { return stand_in_kernel.wave; }
BUILT_IN unsigned __builtin_amdgcn_perm(unsigned high, unsigned low, unsigned ids) {
    return stand_in_permute(low, high, ids, 8);
}

#else

template <class T> BUILT_IN T __shfl_xor_sync(unsigned lanes, T value, int mask) {
    if (lanes != ~0u) __builtin_trap();
    return stand_in_shuffle(value, mask);
}

BUILT_IN unsigned __byte_perm(unsigned low, unsigned high, unsigned ids) { return stand_in_permute(low, high, ids, 4); }

// Like NVRTC, g++ may fuse any other product with a sum.
BUILT_IN float __fmul_rn(float a, float b) {
    float product = a * b;
    asm("" : "+x"(product));
    return product;
}

// The rest are in place of inline PTX.
BUILT_IN int dot4(unsigned a, unsigned b, int sum) {
    const auto term = [=](int shift) { return (signed char)(a >> shift) * (signed char)(b >> shift); };
    return sum + term(0) + term(8) + term(16) + term(24);
}

BUILT_IN float from_half(unsigned bits) { return __builtin_bit_cast(_Float16, (unsigned short)bits); }
BUILT_IN unsigned short to_half(float value) { return __builtin_bit_cast(unsigned short, (_Float16)value); }
BUILT_IN unsigned to_halves(float first, float second) { return to_half(first) | (unsigned)to_half(second) << 16; }
BUILT_IN void prefetch(const void* address) { *(const volatile char*)address; }

BUILT_IN void stand_in_matrices(Operands operands) { stand_in_kernel.meet(Meeting::matrices, {0, 0, &operands}); }
BUILT_IN void ldmatrix(unsigned* d, const void* row) { stand_in_matrices({Instruction::ldmatrix, row, nullptr, d}); }
BUILT_IN void ldmatrix_trans(unsigned* d, const void* row) {
    stand_in_matrices({Instruction::ldmatrix_trans, row, nullptr, d});
}

#define MMA(shape, Sum)                                                       \
    BUILT_IN void mma_##shape(Sum* c, const unsigned* a, const unsigned* b) { \
        stand_in_matrices({Instruction::shape, a, b, c});                     \
    }
MMA(m8n8k16_s8, int)
MMA(m16n8k16_s8, int)
MMA(m16n8k32_s8, int)
MMA(m16n8k8_f16, float)
MMA(m16n8k16_f16, float)
#undef MMA

#endif

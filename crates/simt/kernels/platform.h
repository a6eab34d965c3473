// All that differs between CUDA and HIP. SYCL has platform_sycl.h instead. Beside these, only platform_tensor.h uses a
// vendor's spelling.

typedef unsigned int u32;
typedef unsigned short u16;
typedef unsigned char u8;
typedef signed char i8;
// What shared memory holds a value in, if it came from F16 or may be rounded to it.
typedef float Narrow;

// The host defines NAME, THREADS, BLOCKS and PARAMETERS. It cuts a grid that is too tall or deep into several launches.
// A block has THREADS threads, but on short rows `gemv` and `norm` get fewer: LAUNCHED_THREADS, a multiple of 64.
struct Origin { u32 y, z; };
// Room for BLOCKS blocks on a multiprocessor. Left to choose, ptxas may spill registers to fit another.
#define KERNEL extern "C" __global__ void __launch_bounds__(THREADS, BLOCKS) NAME(PARAMETERS, const Origin origin)
#define THREAD ((u32)threadIdx.x)
#define LAUNCHED_THREADS ((u32)blockDim.x)
#define BLOCK_X ((u32)blockIdx.x)
#define BLOCK_Y ((u32)blockIdx.y + origin.y)
#define BLOCK_Z ((u32)blockIdx.z + origin.z)
#define BLOCKS_X ((u32)gridDim.x)
#define BLOCKS_Y ((u32)gridDim.y)
#define NARROWEST_WAVE 32u

#define DEVICE static __device__ __forceinline__
#define SHARED(Type, name) __shared__ Type name
#define PRAGMA(text) _Pragma(#text)
#define UNROLL PRAGMA(unroll)
#define UNROLL_BY(count) PRAGMA(unroll count)

DEVICE void barrier() { __syncthreads(); }
DEVICE u32 count_up(u32* counter) { return atomicAdd(counter, 1u); }
DEVICE float as_float(u32 bits) { return __uint_as_float(bits); }
DEVICE u32 as_word(float value) { return __float_as_uint(value); }
DEVICE float fast_exp(float value) { return __expf(value); }

// Each platform also has these:
//   WAVE                   the threads in lockstep, 32 or 64. It may not be a constant expression
//   shuffle_xor(v, mask)   the `v` of lane `lane ^ mask`. All of a warp, which is 32 lanes, must call it together
//   dot4(a, b, sum)        adds the dot product of four signed bytes
//   pick_bytes(a, b, ids)  replaces each byte of `ids`, 0 to 7, with that byte of `a` and then `b`
//   lone_product(a, b)     a product that is rounded, and never fused with a sum
//   from_half, to_half     convert the low 16 bits of a word
//   prefetch(address)      may start to bring 128 bytes into the cache
#ifdef FOR_HIP

// HIP reads BLOCKS as waves on each SIMD, and warns where attention's shared memory leaves room for one.
#pragma clang diagnostic ignored "-Wpass-failed"

#define WAVE ((u32)__builtin_amdgcn_wavefrontsize())

template <class T> DEVICE T shuffle_xor(T value, u32 mask) { return __shfl_xor(value, mask); }

DEVICE int dot4(u32 a, u32 b, int sum) {
#if __has_builtin(__builtin_amdgcn_sudot4)
    return __builtin_amdgcn_sudot4(true, a, true, b, sum, false);
#elif __has_builtin(__builtin_amdgcn_sdot4)
    return __builtin_amdgcn_sdot4(a, b, sum, false);
#else
    return sum + (i8)a * (i8)b + (i8)(a >> 8) * (i8)(b >> 8) + (i8)(a >> 16) * (i8)(b >> 16) +
           (i8)(a >> 24) * (i8)(b >> 24);
#endif
}

DEVICE u32 pick_bytes(u32 a, u32 b, u32 ids) { return __builtin_amdgcn_perm(b, a, ids); }

DEVICE float lone_product(float a, float b) {
#pragma clang fp contract(off)
    return a * b;
}

DEVICE float from_half(u32 bits) { return __builtin_bit_cast(_Float16, (u16)bits); }
DEVICE u16 to_half(float value) { return __builtin_bit_cast(u16, (_Float16)value); }
DEVICE void prefetch(const void*) {}

#else

#define WAVE 32u

template <class T> DEVICE T shuffle_xor(T value, u32 mask) { return __shfl_xor_sync(~0u, value, mask); }
DEVICE u32 pick_bytes(u32 a, u32 b, u32 ids) { return __byte_perm(a, b, __byte_perm(ids | ids >> 4, 0, 0x4420)); }
DEVICE float lone_product(float a, float b) { return __fmul_rn(a, b); }

// A compiler that doesn't make PTX must bring these four.
#ifdef __CUDA_ARCH__
// NVRTC 12.0 to 12.2 take `__dp4a`, but leave a call to it that no driver can resolve.
DEVICE int dot4(u32 a, u32 b, int sum) {
    asm("dp4a.s32.s32 %0, %1, %2, %0;" : "+r"(sum) : "r"(a), "r"(b));
    return sum;
}

// NVRTC has no cuda_fp16.h.
DEVICE float from_half(u32 bits) {
    float value;
    asm("cvt.f32.f16 %0, %1;" : "=f"(value) : "h"((u16)bits));
    return value;
}

DEVICE u16 to_half(float value) {
    u16 bits;
    asm("cvt.rn.f16.f32 %0, %1;" : "=h"(bits) : "f"(value));
    return bits;
}

DEVICE void prefetch(const void* address) {
    asm volatile("prefetch.global.L2 [%0];" : : "l"(__cvta_generic_to_global(address)));
}
#endif

#endif

// What platform.h gives CUDA and HIP, for SYCL. Each kernel lies in a namespace of its own, after the header
// backends/sycl/library/entry.h.

typedef unsigned int u32;
typedef unsigned short u16;
typedef unsigned char u8;
typedef signed char i8;
typedef std::conditional_t<HOLDS_HALVES, _Float16, float> Narrow;

// The host also defines WAVE: the size of a subgroup, or one if the kernel needs no shuffles and the driver may choose.
#define NARROWEST_WAVE WAVE

struct Origin { u32 y, z; };

struct Variant {
    static constexpr u32 SUBGROUP = WAVE;
    [[gnu::always_inline]] static inline void run(PARAMETERS, const Origin origin);
};

#define KERNEL void Variant::run(PARAMETERS, const Origin origin)
// The last of SYCL's dimensions varies fastest.
#define ITEM sycl::ext::oneapi::this_work_item::get_nd_item<3>()
#define THREAD ((u32)ITEM.get_local_id(2))
#define LAUNCHED_THREADS ((u32)ITEM.get_local_range(2))
#define BLOCK_X ((u32)ITEM.get_group(2))
#define BLOCK_Y ((u32)ITEM.get_group(1) + origin.y)
#define BLOCK_Z ((u32)ITEM.get_group(0) + origin.z)
#define BLOCKS_Y ((u32)ITEM.get_group_range(1))

#define DEVICE __attribute__((always_inline)) static inline
#define SHARED(Type, name) Type& name = *sycl::ext::oneapi::group_local_memory_for_overwrite<Type>(ITEM.get_group())
#define PRAGMA(text) _Pragma(#text)
#define UNROLL PRAGMA(unroll)
#define UNROLL_BY(count) PRAGMA(unroll count)

// It orders only local memory, which is all that threads share. `group_barrier` would flush global memory too.
DEVICE void barrier() { ITEM.barrier(sycl::access::fence_space::local_space); }

DEVICE u32 count_up(u32* counter) {
    return sycl::atomic_ref<u32, sycl::memory_order::relaxed, sycl::memory_scope::work_group,
                            sycl::access::address_space::local_space>(*counter)++;
}

template <class T> DEVICE T shuffle_xor(T value, u32 mask) {
    static_assert(WAVE > 1 || sizeof(T) == 0, "`lockstep` in shape.rs must give this kernel a size of subgroup");
    return sycl::permute_group_by_xor(ITEM.get_sub_group(), value, mask);
}

// SPIR-V's own instruction, which becomes dp4a. Written out, it would be folded into the masks of low-bit codes.
DEVICE int dot4(u32 a, u32 b, int sum) { return sum + packed_dot(a, b); }

// A byte at a time from a 64-bit table would be slow, so this chooses between the bytes of whole words.
DEVICE u32 pick_bytes(u32 a, u32 b, u32 ids) {
    const auto pick = [&](u32 bit, u32 unset, u32 set) {
        return unset ^ ((unset ^ set) & (ids >> bit & 0x01010101u) * 0xFF);
    };
    const auto spread = [](u32 word, u32 byte) { return (word >> 8 * byte & 0xFF) * 0x01010101u; };
    const auto within = [&](u32 word) {
        return pick(1, pick(0, spread(word, 0), spread(word, 1)), pick(0, spread(word, 2), spread(word, 3)));
    };
    return pick(2, within(a), within(b));
}

DEVICE float as_float(u32 bits) { return __builtin_bit_cast(float, bits); }
DEVICE u32 as_word(float value) { return __builtin_bit_cast(u32, value); }
DEVICE float from_half(u32 bits) { return __builtin_bit_cast(_Float16, (u16)bits); }
DEVICE u16 to_half(float value) { return __builtin_bit_cast(u16, (_Float16)value); }
DEVICE float lone_product(float a, float b) { return sycl::fma(a, b, 0.0f); }
DEVICE void prefetch(const void*) {}
DEVICE float fast_exp(float value) { return sycl::native::exp(value); }

// These hide the C library's, which would link a library into each kernel.
DEVICE float cosf(float value) { return sycl::cos(value); }
DEVICE float erff(float value) { return sycl::erf(value); }
DEVICE float expf(float value) { return sycl::exp(value); }
DEVICE float fabsf(float value) { return sycl::fabs(value); }
DEVICE float fmaxf(float a, float b) { return sycl::fmax(a, b); }
DEVICE float fminf(float a, float b) { return sycl::fmin(a, b); }
DEVICE float log1pf(float value) { return sycl::log1p(value); }
DEVICE float rintf(float value) { return sycl::rint(value); }
DEVICE float sinf(float value) { return sycl::sin(value); }
DEVICE float sqrtf(float value) { return sycl::sqrt(value); }
DEVICE float tanhf(float value) { return sycl::tanh(value); }

// What every kernel starts with. Each kernel's contract is in brisq-gpu's catalogue.
//
// The host defines NAME, the variant's constants, the features that the device has, and THREADS: a power of two from 64
// to 256. The code keeps to OpenCL C 1.2 with no half or 64-bit arithmetic, and indexes private arrays only by
// constants, which keeps them in registers.

#if defined(SUBGROUPS) && defined(cl_khr_subgroups)
#pragma OPENCL EXTENSION cl_khr_subgroups : enable
#elif defined(SUBGROUPS) && defined(cl_intel_subgroups)
#pragma OPENCL EXTENSION cl_intel_subgroups : enable
#endif

// A wave is a subgroup of 64, which a kernel asks for with IN_WAVES.
#if defined(QCOM_HALF_WAVES)
#pragma OPENCL EXTENSION cl_qcom_reqd_sub_group_size : enable
#define IN_WAVES __attribute__((qcom_reqd_sub_group_size("half")))
#elif defined(QCOM_FULL_WAVES)
#pragma OPENCL EXTENSION cl_qcom_reqd_sub_group_size : enable
#define IN_WAVES __attribute__((qcom_reqd_sub_group_size("full")))
#elif defined(INTEL_WAVES)
#define IN_WAVES __attribute__((intel_reqd_sub_group_size(64)))
#endif

#define KERNEL kernel __attribute__((reqd_work_group_size(THREADS, 1, 1))) void NAME
#define INLINE static inline __attribute__((always_inline))
#define UNROLL _Pragma("unroll")
#define ROLLED _Pragma("unroll 1")
#define IN(type) global const type *restrict
#define OUT(type) global type *restrict

#define THREAD ((uint)get_local_id(0))
#define WORKGROUP(axis) ((uint)get_group_id(axis))
#define SYNC barrier(CLK_LOCAL_MEM_FENCE)

#define ABSENT 0xffffffffu
#define PRESENT(view) ((view).at != ABSENT)
#define AT(view, row, col) ((view).at + (row) * (view).stride + (col))
#define PICK3(index, a, b, c) ((index) == 0 ? (a) : (index) == 1 ? (b) : (c))

// In place of minus infinity, which some Adreno compilers mishandle.
#define LOWEST (-FLT_MAX)

INLINE uint div_up(uint a, uint b) {
    return (a + b - 1) / b;
}

INLINE float signed_byte(uint word, uint index) {
    return (float)(as_int(word << (24 - 8 * index)) >> 24);
}

// Up to four values, and zeros after the first `count`. Every buffer has room for the read.
INLINE float4 load_quad(global const float *at, uint count) {
    return select((float4)0, vload4(0, at), (uint4)(0, 1, 2, 3) < (uint4)count);
}

INLINE void store_quad(global float *at, uint count, float4 v) {
    if (count >= 4) {
        vstore4(v, 0, at);
        return;
    }
    at[0] = v.x;
    if (count > 1) at[1] = v.y;
    if (count > 2) at[2] = v.z;
}

// Every thread must call it. `scratch` has a place for each, and is free again afterwards.
INLINE float workgroup_reduce(local float *scratch, float v, bool highest) {
#ifdef SUBGROUPS
    v = highest ? sub_group_reduce_max(v) : sub_group_reduce_add(v);
    if (get_sub_group_local_id() == 0) scratch[get_sub_group_id()] = v;
    const uint parts = get_num_sub_groups();
#else
    const uint parts = 8;
    scratch[THREAD] = v;
    SYNC;
    if (THREAD < parts) {
        for (uint i = THREAD + parts; i < THREADS; i += parts) v = highest ? fmax(v, scratch[i]) : v + scratch[i];
        scratch[THREAD] = v;
    }
#endif
    SYNC;
    v = scratch[0];
    for (uint i = 1; i < parts; i++) v = highest ? fmax(v, scratch[i]) : v + scratch[i];
    SYNC;
    return v;
}

INLINE float workgroup_sum(local float *scratch, float v) {
    return workgroup_reduce(scratch, v, false);
}

INLINE float workgroup_max(local float *scratch, float v) {
    return workgroup_reduce(scratch, v, true);
}

// `dot4` adds the products of four bytes of codes and four signed bytes of activations to a sum. The codes are signed
// too, and below 128 unless SIGNED_CODES is set.

#if defined(KHR_DOTS)
#pragma OPENCL EXTENSION cl_khr_integer_dot_product : enable
typedef int Dots;
INLINE Dots dot4(uint codes, uint x, Dots sum) {
#ifdef cl_qcom_reqd_sub_group_size
    return dot_acc_sat_4x8packed_ss_int(codes, x, sum);  // One instruction on Adreno. Elsewhere saturating costs more.
#else
    return sum + dot_4x8packed_ss_int(codes, x);
#endif
}

#elif defined(QCOM_DOTS) && !SIGNED_CODES
#pragma OPENCL EXTENSION cl_qcom_dot_product8 : enable
typedef int Dots;
INLINE Dots dot4(uint codes, uint x, Dots sum) {
    return qcom_dot8_acc(x, codes, sum);  // Its second operand is unsigned.
}

#elif defined(ARM_DOTS)
#pragma OPENCL EXTENSION cl_arm_integer_dot_product_accumulate_int8 : enable
typedef int Dots;
INLINE Dots dot4(uint codes, uint x, Dots sum) {
    return arm_dot_acc(as_char4(codes), as_char4(x), sum);
}

#elif defined(NVIDIA_DOTS)
typedef int Dots;
INLINE Dots dot4(uint codes, uint x, Dots sum) {
    int result;
    __asm__("dp4a.s32.s32 %0, %1, %2, %3;" : "=r"(result) : "r"(codes), "r"(x), "r"(sum));
    return result;
}

#else
// GPUs multiply floats faster than integers, and these sums are small enough to be exact.
typedef float Dots;
INLINE Dots dot4(uint codes, uint x, Dots sum) {
    UNROLL for (uint i = 0; i < 4; i++) sum += signed_byte(codes, i) * signed_byte(x, i);
    return sum;
}
#endif

INLINE Dots dot16(uint4 codes, uint4 x, Dots sum) {
    return dot4(codes.w, x.w, dot4(codes.z, x.z, dot4(codes.y, x.y, dot4(codes.x, x.x, sum))));
}

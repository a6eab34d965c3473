// NVIDIA's tensor cores. The host defines TENSOR_CORES as the compute capability to write for: 75, or 80 for any later.
//
// A warp multiplies matrices that are spread over its lanes as fragments, which the PTX ISA lays out. With
// `g = LANE / 4` and `t = LANE % 4`, and counting a row's values in words of four bytes or two halves:
//
//   A, 16 rows of 8 words    word `t` of rows `g` and `g + 8`, and then word `t + 4` of both
//   B, 8 rows of 8 words     words `t` and `t + 4` of row `g`
//   the results              A's row `g` with B's rows `2t` and `2t + 1`, and then A's row `g + 8` with both

typedef Vector<int, 4> Dots;

// Each is one instruction. A compiler that doesn't make PTX must bring them.
#ifdef __CUDA_ARCH__

DEVICE void ldmatrix(u32* d, const void* row) {
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
                 : "=r"(d[0]), "=r"(d[1]), "=r"(d[2]), "=r"(d[3])
                 : "r"((u32)__cvta_generic_to_shared(row))
                 : "memory");
}

DEVICE void ldmatrix_trans(u32* d, const void* row) {
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {%0, %1, %2, %3}, [%4];"
                 : "=r"(d[0]), "=r"(d[1]), "=r"(d[2]), "=r"(d[3])
                 : "r"((u32)__cvta_generic_to_shared(row))
                 : "memory");
}

DEVICE void mma_m8n8k16_s8(int* c, const u32* a, const u32* b) {
    asm volatile("mma.sync.aligned.m8n8k16.row.col.s32.s8.s8.s32 {%0, %1}, {%2}, {%3}, {%0, %1};"
                 : "+r"(c[0]), "+r"(c[1])
                 : "r"(a[0]), "r"(b[0]));
}

DEVICE void mma_m16n8k16_s8(int* c, const u32* a, const u32* b) {
    asm volatile("mma.sync.aligned.m16n8k16.row.col.s32.s8.s8.s32 {%0, %1, %2, %3}, {%4, %5}, {%6}, {%0, %1, %2, %3};"
                 : "+r"(c[0]), "+r"(c[1]), "+r"(c[2]), "+r"(c[3])
                 : "r"(a[0]), "r"(a[1]), "r"(b[0]));
}

DEVICE void mma_m16n8k32_s8(int* c, const u32* a, const u32* b) {
    asm volatile("mma.sync.aligned.m16n8k32.row.col.s32.s8.s8.s32 "
                 "{%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"
                 : "+r"(c[0]), "+r"(c[1]), "+r"(c[2]), "+r"(c[3])
                 : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b[0]), "r"(b[1]));
}

DEVICE void mma_m16n8k8_f16(float* c, const u32* a, const u32* b) {
    asm volatile("mma.sync.aligned.m16n8k8.row.col.f32.f16.f16.f32 {%0, %1, %2, %3}, {%4, %5}, {%6}, {%0, %1, %2, %3};"
                 : "+f"(c[0]), "+f"(c[1]), "+f"(c[2]), "+f"(c[3])
                 : "r"(a[0]), "r"(a[1]), "r"(b[0]));
}

DEVICE void mma_m16n8k16_f16(float* c, const u32* a, const u32* b) {
    asm volatile("mma.sync.aligned.m16n8k16.row.col.f32.f16.f16.f32 "
                 "{%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"
                 : "+f"(c[0]), "+f"(c[1]), "+f"(c[2]), "+f"(c[3])
                 : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b[0]), "r"(b[1]));
}

// The first value is the lower half.
DEVICE u32 to_halves(float first, float second) {
    u32 bits;
#if TENSOR_CORES >= 80
    asm("cvt.rn.f16x2.f32 %0, %1, %2;" : "=r"(bits) : "f"(second), "f"(first));
#else
    asm("mov.b32 %0, {%1, %2};" : "=r"(bits) : "h"(to_half(first)), "h"(to_half(second)));
#endif
    return bits;
}

#endif

// Loads four matrices of 8 rows from shared memory. Lane `8i + r` points at row `r` of matrix `i`, which is 16 bytes.
// Word `i` of the result is word `t` of row `g` of matrix `i`.
DEVICE Words load_matrices(const Words* row) {
    Words words;
    ldmatrix(words.at, row);
    return words;
}

// The same, once each matrix of 8 by 8 halves has been transposed.
DEVICE Words load_transposed(const Words* row) {
    Words words;
    ldmatrix_trans(words.at, row);
    return words;
}

// Adds the dot products of 16 signed bytes. `a` is two words of a fragment, and `b` one.
DEVICE void add_dots_of_16(Dots& dots, const u32* a, const u32* b) {
#if TENSOR_CORES >= 80
    mma_m16n8k16_s8(dots.at, a, b);
#else
    mma_m8n8k16_s8(dots.at, a, b);
    mma_m8n8k16_s8(dots.at + 2, a + 1, b);
#endif
}

// Adds the dot products of 32 signed bytes. `a` is four words, and `b` two.
DEVICE void add_dots_of_32(Dots& dots, const u32* a, const u32* b) {
#if TENSOR_CORES >= 80
    mma_m16n8k32_s8(dots.at, a, b);
#else
    add_dots_of_16(dots, a, b);
    add_dots_of_16(dots, a + 2, b + 1);
#endif
}

// Adds the dot products of 16 halves. `a` is four words, and `b` two.
DEVICE void add_half_dots(Quad& sums, const u32* a, const u32* b) {
#if TENSOR_CORES >= 80
    mma_m16n8k16_f16(sums.at, a, b);
#else
    mma_m16n8k8_f16(sums.at, a, b);
    mma_m16n8k8_f16(sums.at, a + 2, b + 1);
#endif
}

// The tensor cores of sm_80 and later: one warp adds a 16 x k by k x 8 product to its registers.
//
// k is 32 for 8-bit integers, 16 for halves, and 8 for float64 and for float32, which is cut short to tf32. An operand
// comes as Fragments: 32-bit words, or float64 values. Four of them make a chunk of k. In lane l, a[2 j + h] is number
// l % 4 of the jth chunk of row 8 h + l / 4, and b[j] is the same of column l / 4. It holds acc[2 h + i] for row
// 8 h + l / 4, column 2 (l % 4) + i.
#pragma once
#include "lib/base.cuh"

constexpr int MMA_M = 16, MMA_N = 8;
template <class T> constexpr int MMA_K = sizeof(T) < 4 ? 32 / sizeof(T) : 8;
template <class T> using Fragment = choose<is_same<T, float64>, float64, uint32>;

// Loads four matrices of 8 rows of 16 bytes. Lane 8 i + r names row r of matrix i, and lane l gets in
// words[i] the word l % 4 of row l / 4 or, if TRANSPOSED, of the transpose of those 8 x 8 halves.
template <bool TRANSPOSED> DEVICE void load_matrices(uint32* words, uint32 row) {
    if constexpr (TRANSPOSED)
        asm volatile("ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {%0, %1, %2, %3}, [%4];"
                     : "=r"(words[0]), "=r"(words[1]), "=r"(words[2]), "=r"(words[3]) : "r"(row) : "memory");
    else
        asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
                     : "=r"(words[0]), "=r"(words[1]), "=r"(words[2]), "=r"(words[3]) : "r"(row) : "memory");
}

// The nearest tf32 value, as the bits of a float32.
DEVICE uint32 round_to_tf32(float value) {
    uint32 word;
#if __CUDA_ARCH__ >= 900
    asm("cvt.rn.tf32.f32 %0, %1;" : "=r"(word) : "f"(value));
#else
    asm("cvt.rna.tf32.f32 %0, %1;" : "=r"(word) : "f"(value));
#endif
    return word;
}

#define MMA(SHAPE, ACC, PART)                                                                                 \
    asm volatile("mma.sync.aligned." SHAPE " {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};" \
                 : ACC(acc[0]), ACC(acc[1]), ACC(acc[2]), ACC(acc[3])                                         \
                 : PART(a[0]), PART(a[1]), PART(a[2]), PART(a[3]), PART(b[0]), PART(b[1]))

// Adds a @ b to the accumulators.
template <class T> DEVICE void mma(sum_type<T>* acc, const Fragment<T>* a, const Fragment<T>* b) {
    if constexpr (is_same<T, int8>) MMA("m16n8k32.row.col.s32.s8.s8.s32", "+r", "r");
    if constexpr (is_same<T, uint8>) MMA("m16n8k32.row.col.s32.u8.u8.s32", "+r", "r");
    if constexpr (is_same<T, float16>) MMA("m16n8k16.row.col.f32.f16.f16.f32", "+f", "r");
    if constexpr (is_same<T, bfloat16>) MMA("m16n8k16.row.col.f32.bf16.bf16.f32", "+f", "r");
    if constexpr (is_same<T, float32>) MMA("m16n8k8.row.col.f32.tf32.tf32.f32", "+f", "r");
    if constexpr (is_same<T, float64>) {
#if __CUDA_ARCH__ >= 900
        MMA("m16n8k8.row.col.f64.f64.f64.f64", "+d", "d");
#else
#pragma unroll
        for (int i = 0; i < 4; i++)
            asm volatile("mma.sync.aligned.m8n8k4.row.col.f64.f64.f64.f64 {%0, %1}, {%2}, {%3}, {%0, %1};"
                         : "+d"(acc[i % 2 * 2]), "+d"(acc[i % 2 * 2 + 1]) : "d"(a[i]), "d"(b[i / 2]));
#endif
    }
}

#define MMA_ONE_CHUNK(TYPES)                                                                                     \
    asm volatile("mma.sync.aligned.m16n8k8.row.col." TYPES " {%0, %1, %2, %3}, {%4, %5}, {%6}, {%0, %1, %2, %3};" \
                 : "+f"(acc[0]), "+f"(acc[1]), "+f"(acc[2]), "+f"(acc[3]) : "r"(a[0]), "r"(a[1]), "r"(b[0]))

// mma for a single chunk of halves, which is 8 values of k.
template <class T> DEVICE void mma_one_chunk(float* acc, const uint32* a, const uint32* b) {
    if constexpr (is_same<T, float16>) MMA_ONE_CHUNK("f32.f16.f16.f32");
    else MMA_ONE_CHUNK("f32.bf16.bf16.f32");
}

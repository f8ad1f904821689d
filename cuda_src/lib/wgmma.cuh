// Hopper's tensor cores (sm_90a): a warpgroup of four warps adds a 64 x 16 by 16 x N product to its registers.
//
// Operands lie in shared memory as swizzled boxes of BOX x BOX half-precision elements, one after
// another along m or n. A box's rows run along k, or else along m or n. Of the sums, warp w holds rows
// 16 w to 16 w + 15, and its lane l holds sums[4 j + 2 h + i] for row 8 h + l / 4, column 8 j + 2 (l % 4) + i.
#pragma once
#include "lib/tma.cuh"

constexpr int WARPGROUP = 128, WGMMA_M = 64, WGMMA_K = 16;
constexpr int BOX = SWIZZLE_BYTES / 2, BOX_BYTES = BOX * SWIZZLE_BYTES;

// The shuffle shows the assembler that a whole warp agrees, so what follows from it uses uniform registers.
DEVICE int warp_index() { return __shfl_sync(~0u, threadIdx.x / 32, 0); }

// A warpgroup shrinks or grows its threads' share of the block's registers.
template <int COUNT> DEVICE void shrink_registers() {
    asm volatile("setmaxnreg.dec.sync.aligned.u32 %0;" ::"n"(COUNT));
}
template <int COUNT> DEVICE void grow_registers() {
    asm volatile("setmaxnreg.inc.sync.aligned.u32 %0;" ::"n"(COUNT));
}

// Describes the `slice`th 16 values of k in the boxes at `address`.
DEVICE uint64 describe(uint32 address, int slice, bool along_k) {
    constexpr uint64 layout = 1ull << 62  // the 128-byte swizzle
                              | uint64(8 * SWIZZLE_BYTES / 16) << 32  // from eight rows to the next eight
                              | uint64(BOX_BYTES / 16) << 16;  // from box to box
    const int skipped = slice * WGMMA_K * (along_k ? 2 : SWIZZLE_BYTES);
    return layout | uint32((address >> 4 & 0x3FFF) + (skipped >> 4));
}

// A fence comes before a batch of wgmmas, and a commit makes them a group.
DEVICE void wgmma_fence() { asm volatile("wgmma.fence.sync.aligned;" ::: "memory"); }
DEVICE void wgmma_commit() { asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory"); }

// Waits for all but the last PENDING groups.
template <int PENDING> DEVICE void wgmma_wait() {
    asm volatile("wgmma.wait_group.sync.aligned %0;" ::"n"(PENDING) : "memory");
}

// After a wait: keeps the compiler from reading the sums any earlier.
template <int COUNT> DEVICE void pin(float* sums) {
#pragma unroll
    for (int i = 0; i < COUNT; i++) asm volatile("" : "+f"(sums[i])::"memory");
}

// An asm statement must spell out its operands, so the preprocessor writes them, 64 columns at a time.
#define SUMS_4(i) "+f"(sums[i]), "+f"(sums[i + 1]), "+f"(sums[i + 2]), "+f"(sums[i + 3])
#define SUMS_16(i) SUMS_4(i), SUMS_4(i + 4), SUMS_4(i + 8), SUMS_4(i + 12)
#define BIND_64 SUMS_16(0), SUMS_16(16)
#define BIND_128 BIND_64, SUMS_16(32), SUMS_16(48)
#define BIND_192 BIND_128, SUMS_16(64), SUMS_16(80)
#define BIND_256 BIND_192, SUMS_16(96), SUMS_16(112)
#define TEN(t) "%" #t "0, %" #t "1, %" #t "2, %" #t "3, %" #t "4, %" #t "5, %" #t "6, %" #t "7, %" #t "8, %" #t "9, "
#define THIRTY(a, b, c) TEN(a) TEN(b) TEN(c)
#define LIST_64 THIRTY(, 1, 2) "%30, %31"
#define LIST_128 THIRTY(, 1, 2) THIRTY(3, 4, 5) "%60, %61, %62, %63"
#define LIST_192 THIRTY(, 1, 2) THIRTY(3, 4, 5) THIRTY(6, 7, 8) "%90, %91, %92, %93, %94, %95"
#define LIST_256 \
    THIRTY(, 1, 2) THIRTY(3, 4, 5) THIRTY(6, 7, 8) THIRTY(9, 10, 11) "%120, %121, %122, %123, %124, %125, %126, %127"
#define ISSUE(COLUMNS, TYPE, A, B, ADD, FLIP_A, FLIP_B)                                                         \
    asm volatile("{ .reg .pred p; setp.ne.b32 p, %" #ADD ", 0; wgmma.mma_async.sync.aligned.m64n" #COLUMNS      \
                 "k16.f32." #TYPE "." #TYPE " {" LIST_##COLUMNS "}, %" #A ", %" #B ", p, 1, 1, %" #FLIP_A ", %" \
                 #FLIP_B "; }"                                                                                  \
                 : BIND_##COLUMNS                                                                               \
                 : "l"(a), "l"(b), "r"(int(add)), "n"(int(!A_ALONG_K)), "n"(int(!B_ALONG_K)) : "memory")
#define VARIANT(COLUMNS, ...)                                                            \
    if constexpr (N == COLUMNS && is_same<T, float16>) ISSUE(COLUMNS, f16, __VA_ARGS__); \
    if constexpr (N == COLUMNS && is_same<T, bfloat16>) ISSUE(COLUMNS, bf16, __VA_ARGS__)

// sums = a @ b, plus the old sums if `add`. It runs in the background, until a wait.
template <class T, int N, bool A_ALONG_K, bool B_ALONG_K> DEVICE void wgmma(float* sums, uint64 a, uint64 b, bool add) {
    static_assert(is_half<T> && N % BOX == 0 && N <= 256);
    VARIANT(64, 32, 33, 34, 35, 36);
    VARIANT(128, 64, 65, 66, 67, 68);
    VARIANT(192, 96, 97, 98, 99, 100);
    VARIANT(256, 128, 129, 130, 131, 132);
}

// The row and column of this thread's sums[2 i], where its warp's corner is (top, left).
DEVICE int2 pair_at(int i, int top, int left) {
    const int lane = threadIdx.x % 32;
    return make_int2(top + i % 2 * 8 + lane / 4, left + i / 2 * 8 + lane % 4 * 2);
}

// Puts a warp's 16 x BOX elements in a swizzled box. words[i] holds the pair that came from sums[2 i].
DEVICE void store_fragments(uint32 box, const uint32* words) {
    const int lane = threadIdx.x % 32;
#pragma unroll
    for (int j = 0; j < BOX / 16; j++) {
        const uint32* four = words + 4 * j;
        asm volatile("stmatrix.sync.aligned.m8n8.x4.shared.b16 [%0], {%1, %2, %3, %4};"
                     ::"r"(box + swizzled(lane % 16, 2 * j + lane / 16)),
                     "r"(four[0]), "r"(four[1]), "r"(four[2]), "r"(four[3]) : "memory");
    }
}

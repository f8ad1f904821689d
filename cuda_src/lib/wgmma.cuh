// Hopper's tensor cores (sm_90a): a warpgroup of four warps adds a 64 x 16 by 16 x N product to its registers.
//
// Operands lie in shared memory as swizzled boxes of BOX x BOX half-precision elements, one after another along m or n.
// A box's rows run along k, or else along m or n. Of the accumulators, warp w holds rows 16 w to 16 w + 15, and its
// lane l holds acc[4 j + 2 h + i] for row 8 h + l / 4, column 8 j + 2 (l % 4) + i. float32 operands are cut short to
// tf32, and the sums of 8-bit integers wrap around at 32 bits. The rows of both must run along k, and a slice of 32
// bytes holds 8 or 32 values.
#pragma once
#include "lib/tma.cuh"

constexpr int WARPGROUP = 128, WGMMA_M = 64, WGMMA_K = 16;
constexpr int BOX = SWIZZLE_BYTES / 2, BOX_BYTES = BOX * SWIZZLE_BYTES;

// This warp's index in its block. The shuffle shows the assembler that a whole warp agrees, so what follows from it
// uses uniform registers.
DEVICE int warp_index() { return __shfl_sync(~0u, threadIdx.x / 32, 0); }

// A warpgroup shrinks or grows its threads' share of the block's registers.
template <int COUNT> DEVICE void shrink_registers() {
    asm volatile("setmaxnreg.dec.sync.aligned.u32 %0;" ::"n"(COUNT));
}
template <int COUNT> DEVICE void grow_registers() {
    asm volatile("setmaxnreg.inc.sync.aligned.u32 %0;" ::"n"(COUNT));
}

// The shared-memory descriptor of the `slice`th 32 bytes of k in the boxes at `address`.
DEVICE uint64 smem_descriptor(uint32 address, int slice, bool along_k) {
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

// Keeps the compiler from reading accumulators before the wgmma_wait that precedes this call.
template <int COUNT> DEVICE void fence_operands(float* acc) {
#pragma unroll
    for (int i = 0; i < COUNT; i++) asm volatile("" : "+f"(acc[i])::"memory");
}

// The same for integers. It also keeps the compiler from writing a register operand after a wgmma_fence that follows.
template <int COUNT> DEVICE void fence_operands(uint32* words) {
#pragma unroll
    for (int i = 0; i < COUNT; i++) asm volatile("" : "+r"(words[i])::"memory");
}

// An asm statement must spell out its operands, so the preprocessor writes them for each width.
#define ACC_4(C, i) C(acc[i]), C(acc[i + 1]), C(acc[i + 2]), C(acc[i + 3])
#define ACC_8(C, i) ACC_4(C, i), ACC_4(C, i + 4)
#define ACC_16(C, i) ACC_8(C, i), ACC_8(C, i + 8)
#define BIND_16(C) ACC_8(C, 0)
#define BIND_32(C) ACC_16(C, 0)
#define BIND_64(C) BIND_32(C), ACC_16(C, 16)
#define BIND_80(C) BIND_64(C), ACC_8(C, 32)
#define BIND_96(C) BIND_64(C), ACC_16(C, 32)
#define BIND_128(C) BIND_96(C), ACC_16(C, 48)
#define BIND_192(C) BIND_128(C), ACC_16(C, 64), ACC_16(C, 80)
#define BIND_256(C) BIND_192(C), ACC_16(C, 96), ACC_16(C, 112)
#define EIGHT(t) "%" #t "0, %" #t "1, %" #t "2, %" #t "3, %" #t "4, %" #t "5, %" #t "6, %" #t "7"
#define TEN(t) EIGHT(t) ", %" #t "8, %" #t "9"
#define THIRTY(a, b, c) TEN(a) ", " TEN(b) ", " TEN(c) ", "
#define LIST_16 EIGHT()
#define LIST_32 TEN() ", %10, %11, %12, %13, %14, %15"
#define LIST_64 THIRTY(, 1, 2) "%30, %31"
#define LIST_80 THIRTY(, 1, 2) TEN(3)
#define LIST_96 LIST_80 ", " EIGHT(4)
#define LIST_128 THIRTY(, 1, 2) THIRTY(3, 4, 5) "%60, %61, %62, %63"
#define LIST_192 THIRTY(, 1, 2) THIRTY(3, 4, 5) THIRTY(6, 7, 8) "%90, %91, %92, %93, %94, %95"
#define LIST_256 THIRTY(, 1, 2) THIRTY(3, 4, 5) THIRTY(6, 7, 8) THIRTY(9, 10, 11) EIGHT(12)
#define ISSUE(TYPE, SHAPE, C, REST, COLUMNS, B, ADD, A, ...)                                                   \
    if constexpr (N == COLUMNS && is_same<T, TYPE>)                                                            \
        asm volatile("{ .reg .pred p; setp.ne.b32 p, %" #ADD ", 0; wgmma.mma_async.sync.aligned.m64n" #COLUMNS \
                     SHAPE " {" LIST_##COLUMNS "}, " A ", %" #B ", p" REST "; }"                               \
                     : BIND_##COLUMNS(C) : "l"(b), "r"(int(add)), "n"(int(!B_ALONG_K)), __VA_ARGS__ : "memory");
#define EACH_TYPE(COLUMNS, B, ADD, A, FLIPS, ...)                                              \
    ISSUE(float16, "k16.f32.f16.f16", "+f", ", 1, 1" FLIPS, COLUMNS, B, ADD, A, __VA_ARGS__)    \
    ISSUE(bfloat16, "k16.f32.bf16.bf16", "+f", ", 1, 1" FLIPS, COLUMNS, B, ADD, A, __VA_ARGS__) \
    ISSUE(float32, "k8.f32.tf32.tf32", "+f", ", 1, 1", COLUMNS, B, ADD, A, __VA_ARGS__)         \
    ISSUE(int8, "k32.s32.s8.s8", "+r", "", COLUMNS, B, ADD, A, __VA_ARGS__)                     \
    ISSUE(uint8, "k32.s32.u8.u8", "+r", "", COLUMNS, B, ADD, A, __VA_ARGS__)
#define FROM_SHARED(COLUMNS, B, ADD, FLIP_B, A, FLIP_A, ...) \
    EACH_TYPE(COLUMNS, B, ADD, "%" #A, ", %" #FLIP_A ", %" #FLIP_B, "l"(a), "n"(int(!A_ALONG_K)))
#define FROM_REGISTERS(COLUMNS, B, ADD, FLIP_B, A0, A1, A2, A3)                            \
    EACH_TYPE(COLUMNS, B, ADD, "{%" #A0 ", %" #A1 ", %" #A2 ", %" #A3 "}", ", %" #FLIP_B, \
              "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]))
// Each width, with the numbers of the operands that follow its accumulators.
#define EACH_WIDTH(FORM)                                                                                     \
    static_assert(N == 16 || N == 32 || N == 80 || N == 96 || (N % 64 == 0 && N <= 256));                    \
    FORM(16, 8, 9, 10, 11, 12, 13, 14) FORM(32, 16, 17, 18, 19, 20, 21, 22) FORM(64, 32, 33, 34, 35, 36, 37, 38) \
    FORM(80, 40, 41, 42, 43, 44, 45, 46) FORM(96, 48, 49, 50, 51, 52, 53, 54)                                \
    FORM(128, 64, 65, 66, 67, 68, 69, 70) FORM(192, 96, 97, 98, 99, 100, 101, 102)                           \
    FORM(256, 128, 129, 130, 131, 132, 133, 134)

// Starts acc = a @ b or, if `add`, acc += a @ b. It runs in the background, until a wait.
template <class T, int N, bool A_ALONG_K, bool B_ALONG_K>
DEVICE void wgmma(sum_type<T>* acc, uint64 a, uint64 b, bool add) {
    static_assert(is_half<T> || ((is_same<T, float32> || sizeof(T) == 1) && A_ALONG_K && B_ALONG_K));
    EACH_WIDTH(FROM_SHARED)
}

// Like wgmma, with a in four registers, which must not change until the wait. In lane l, a[2 j + h] is the word l % 4
// of the jth 16 bytes of row 8 h + l / 4. So halves lie just as pairs of accumulators do.
template <class T, int N, bool B_ALONG_K>
DEVICE void wgmma_rs(sum_type<T>* acc, const uint32* a, uint64 b, bool add) {
    static_assert(is_half<T> || (is_same<T, float32> && B_ALONG_K));
    EACH_WIDTH(FROM_REGISTERS)
}

// The row and column of this thread's acc[2 i], where its warp's corner is (top, left).
DEVICE int2 pair_at(int i, int top, int left) {
    const int lane = threadIdx.x % 32;
    return make_int2(top + i % 2 * 8 + lane / 4, left + i / 2 * 8 + lane % 4 * 2);
}

// Puts a warp's 16 x COLUMNS elements in a swizzled box, from column `left` on. words[i] holds the pair from acc[2 i].
template <int COLUMNS = BOX> DEVICE void store_fragments(uint32 box, const uint32* words, int left = 0) {
    const int lane = threadIdx.x % 32;
#pragma unroll
    for (int j = 0; j < COLUMNS / 16; j++) {
        const uint32* four = words + 4 * j;
        asm volatile("stmatrix.sync.aligned.m8n8.x4.shared.b16 [%0], {%1, %2, %3, %4};"
                     ::"r"(box + swizzled(lane % 16, left / 8 + 2 * j + lane / 16)),
                     "r"(four[0]), "r"(four[1]), "r"(four[2]), "r"(four[3]) : "memory");
    }
}

// What rk.jit's kernels are printed on. Its compiler knows every layout, and so needs few helpers.
#pragma once
#include "lib/block_reduce.cuh"
#include "lib/cp_async.cuh"
#include "lib/mma.cuh"
#include "lib/philox.cuh"
#include "lib/pipeline.cuh"
#include "lib/wgmma.cuh"

// `store` to an array. NVRTC splits a Pack into its words, and after some sums of offsets does not join them again.
template <class T, int WIDTH> DEVICE void store_whole(T* pointer, int64 offset, Pack<T, WIDTH> pack) {
    const auto* words = pack.words;
    if constexpr (sizeof(pack) == 16 && sizeof(T) < 8)
        asm volatile("st.global.v4.b32 [%0], {%1, %2, %3, %4};"
                     ::"l"(pointer + offset), "r"(words[0]), "r"(words[1]), "r"(words[2]), "r"(words[3]) : "memory");
    else store(pointer, offset, pack);
}

template <int K> DEVICE uint32 philox_word(uint64 counter, uint64 key) {
    const PhiloxWords words = philox(counter, 0, key, 10);
    return get<K>(words);
}

// Ends the kernel with an error.
DEVICE void trap() { asm volatile("trap;"); }

// Picks one lane of a whole warp. The assembler then keeps what that lane does in uniform registers.
DEVICE bool elect_one() {
    uint32 chosen;
    asm volatile("{ .reg .pred p; elect.sync _|p, 0xFFFFFFFF; selp.b32 %0, 1, 0, p; }" : "=r"(chosen));
    return chosen;
}

// The larger or the smaller of two values, or NaN if either is: one instruction from sm_80 on.
DEVICE float maximum_float32(float a, float b) {
#if __CUDA_ARCH__ >= 800
    asm("max.NaN.f32 %0, %0, %1;" : "+f"(a) : "f"(b));
    return a;
#else
    return a > b || a != a ? a : b;
#endif
}

DEVICE float minimum_float32(float a, float b) {
#if __CUDA_ARCH__ >= 800
    asm("min.NaN.f32 %0, %0, %1;" : "+f"(a) : "f"(b));
    return a;
#else
    return a < b || a != a ? a : b;
#endif
}

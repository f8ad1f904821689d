// Passing numbers between the blocks of one launch, through global memory that starts as zeros.
//
// A word carries its own tag, so no fence is needed. A block takes its tile by ticket and waits only
// for lower tickets, whose blocks are running or done, in whatever order the GPU starts them.
#pragma once
#include "lib/base.cuh"

template <class Word> DEVICE Word peek(const Word* at) {
    Word word;
    if constexpr (sizeof(Word) == 4) asm volatile("ld.relaxed.gpu.global.b32 %0, [%1];" : "=r"(word) : "l"(at) : "memory");
    else asm volatile("ld.relaxed.gpu.global.b64 %0, [%1];" : "=l"(word) : "l"(at) : "memory");
    return word;
}

template <class Word> DEVICE void poke(Word* at, Word word) {
    if constexpr (sizeof(Word) == 4) asm volatile("st.relaxed.gpu.global.b32 [%0], %1;" :: "l"(at), "r"(word) : "memory");
    else asm volatile("st.relaxed.gpu.global.b64 [%0], %1;" :: "l"(at), "l"(word) : "memory");
}

template <class Word> DEVICE Word fetch_add(Word* at, Word amount) {
    return atomicAdd(reinterpret_cast<Bits<sizeof(Word)>*>(at), amount);
}

// Leaves L2 to the block that is being waited for.
DEVICE void pause() { __nanosleep(40); }

// How many blocks came before this one. Every thread makes the call; `slot` is shared memory.
template <class Word> DEVICE int32 take_ticket(Word* counter, int32* slot) {
    if (threadIdx.x == 0) *slot = fetch_add(counter, Word(1));
    __syncthreads();
    return *slot;
}

// A post has a word for each 32 bits of a state, with the tag above them.
template <class State> DEVICE void post(int64* posts, int64 slot, int32 tag, State state) {
    constexpr int WORDS = sizeof(State) / 4;
#pragma unroll
    for (int k = 0; k < WORDS; k++)
        poke(posts + slot * WORDS + k, int64(tag) << 32 | uint32(uint64(narrow<State>(state)) >> 32 * k));
}

template <class State> DEVICE State await_post(const int64* posts, int64 slot, int32 tag) {
    constexpr int WORDS = sizeof(State) / 4;
    while (true) {
        const int64 low = peek(posts + slot * WORDS), high = WORDS > 1 ? peek(posts + slot * WORDS + 1) : low;
        if (int32(low >> 32) == tag && int32(high >> 32) == tag) return from_bits<State>(uint64(high) << 32 | uint32(low));
        pause();
    }
}

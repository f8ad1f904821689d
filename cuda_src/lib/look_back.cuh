// Tile status for decoupled look-back: the blocks of one launch pass totals through global memory.
//
// That memory starts as zeros. A word carries its own tag, so relaxed loads and stores need no fence. A block takes its
// tile by ticket, from an atomic counter, and waits only for lower tickets, whose blocks are running or done, in
// whatever order the GPU starts them.
#pragma once
#include "lib/base.cuh"

template <class Word> DEVICE Word load_relaxed(const Word* at) {
    Word word;
    if constexpr (sizeof(Word) == 4) asm volatile("ld.relaxed.gpu.global.b32 %0, [%1];" : "=r"(word) : "l"(at) : "memory");
    else asm volatile("ld.relaxed.gpu.global.b64 %0, [%1];" : "=l"(word) : "l"(at) : "memory");
    return word;
}

template <class Word> DEVICE void store_relaxed(Word* at, Word word) {
    if constexpr (sizeof(Word) == 4) asm volatile("st.relaxed.gpu.global.b32 [%0], %1;" :: "l"(at), "r"(word) : "memory");
    else asm volatile("st.relaxed.gpu.global.b64 [%0], %1;" :: "l"(at), "l"(word) : "memory");
}

template <class Word> DEVICE Word fetch_add(Word* at, Word amount) {
    return atomicAdd(reinterpret_cast<Bits<sizeof(Word)>*>(at), amount);
}

// Leaves L2 to the block that is being waited for.
DEVICE void pause() { __nanosleep(40); }

// Draws this block's ticket: how many blocks drew one before it. Every thread makes the call; `slot` is shared memory.
template <class Word> DEVICE int32 take_ticket(Word* counter, int32* slot) {
    if (threadIdx.x == 0) *slot = fetch_add(counter, Word(1));
    __syncthreads();
    return *slot;
}

// Publishes a tile's status, which has a word for each 32 bits of a state, with the tag above them.
template <class State> DEVICE void publish_status(int64* status, int64 slot, int32 tag, State state) {
    constexpr int WORDS = sizeof(State) / 4;
#pragma unroll
    for (int k = 0; k < WORDS; k++)
        store_relaxed(status + slot * WORDS + k, int64(tag) << 32 | uint32(uint64(narrow<State>(state)) >> 32 * k));
}

template <class State> DEVICE State await_status(const int64* status, int64 slot, int32 tag) {
    constexpr int WORDS = sizeof(State) / 4;
    while (true) {
        const int64 low = load_relaxed(status + slot * WORDS);
        const int64 high = WORDS > 1 ? load_relaxed(status + slot * WORDS + 1) : low;
        if (int32(low >> 32) == tag && int32(high >> 32) == tag)
            return from_bits<State>(uint64(high) << 32 | uint32(low));
        pause();
    }
}

// Vector access to a row that starts anywhere and has any length.
//
// A row is a head, a body of whole aligned vectors, and a tail. Head and tail are its ends, and move
// element by element.
#pragma once
#include "lib/base.cuh"

template <class Index> struct Parts { Index head, body; };

// Finds the lengths of the head and the body, for a row whose first element is number `start` of an aligned array. The
// body begins at a multiple of ALIGN elements. An ALIGN of 0 promises that the row is all body.
template <int WIDTH, int ALIGN, class Index> DEVICE Parts<Index> split_row(Index start, Index count) {
    if constexpr (ALIGN == 0) return {0, count};
    const Index head = min(-start & (ALIGN - 1), count);
    return {head, (count - head) & -WIDTH};
}

// Where in the row element `k` of the ends lies. Past the ends, this is past the row.
template <class Index> DEVICE Index end_index(Index k, Index head, Index body) { return k < head ? k : k + body; }

// A pointer's address, counted in elements.
template <class T> DEVICE int64 element_number(const T* pointer) { return uint64(pointer) / sizeof(T); }

// Keeps a Pack packed, by multiplying it by a 1 that the assembler cannot see. It would otherwise keep what an earlier
// pass widened, in twice the registers. Assumes a grid that is one block deep.
template <class T, int WIDTH> DEVICE Pack<T, WIDTH> keep_packed(Pack<T, WIDTH> pack) {
    if constexpr (Pack<T, WIDTH>::PER_WORD > 1) {
#pragma unroll
        for (int i = 0; i < pack.WORDS; i++) pack.words[i] *= gridDim.z;
    }
    return pack;
}

template <class... P> DEVICE Tuple<P...> keep_packed(Tuple<P...> packs) {
    static_for<sizeof...(P)>([&](auto k) { get<k.value>(packs) = keep_packed(get<k.value>(packs)); });
    return packs;
}

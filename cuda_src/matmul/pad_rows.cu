// Copies dense rows of any alignment into rows that are padded to a multiple of 16 bytes.
//
// Algorithm: a copy with scalar loads and vectorized stores.
//
// A thread writes VECTORS vectors, and reads each one element by element, which L1 turns into whole lines.
// The padding repeats a row's last element. Every byte moves once.
//
// Constants: Word, Index, RANK, VECTORS, THREADS.
#include "lib/pdl.cuh"
#include "lib/offset_calculator.cuh"

constexpr int WIDTH = 16 / sizeof(Word);

// What the offset calculator gives for a vector: the offset of its row in the source, and its first column.
struct Place { Index row, column; };

extern "C" __global__ void __launch_bounds__(THREADS)
pad_rows(const Word* source, Word* target, OffsetCalc offset_calc, Index columns, Index count) {
    const Index first = Index(blockIdx.x) * VECTORS * THREADS + threadIdx.x;
    Word words[VECTORS * WIDTH];
    await_earlier_kernels();
#pragma unroll
    for (int turn = 0; turn < VECTORS; turn++) {
        Place place;
        locate<RANK>(min(first + turn * THREADS, count - 1), offset_calc, place);
#pragma unroll
        for (int i = 0; i < WIDTH; i++)
            words[turn * WIDTH + i] = source[place.row + min(place.column + i, columns - 1)];
    }
#pragma unroll
    for (int turn = 0; turn < VECTORS; turn++) {
        const Index at = first + turn * THREADS;
        if (at < count) store(target, at * WIDTH, make_pack<Word, WIDTH>(words + turn * WIDTH));
    }
}

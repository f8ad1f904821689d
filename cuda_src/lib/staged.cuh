// EDGE x 128 bytes of a product's operand, on their way by cp.async to shared memory and on to mma's fragments.
//
// The edge is m for a and n for b. A stage keeps the operand's own layout, in lines that run along k or
// along the edge. Each line's 16-byte chunks are permuted, so that no read meets a bank twice. Fragments
// come by ldmatrix where it can deliver them, and else one by one. Assumes lines aligned to 16 bytes, which
// for 8-bit integers run along k.
//
// With COMPLEX, for float64, the two parts of a number are neighbours along the edge: a line that runs along k holds
// both, in turn.
#pragma once
#include "lib/cp_async.cuh"
#include "lib/mma.cuh"

template <class T, int EDGE, int THREADS, bool ALONG_K, bool COMPLEX = false> struct Staged {
    static constexpr int SIZE = sizeof(T), DEPTH = 128 / SIZE, CHUNK = 16 / SIZE, BYTES = EDGE * 128;
    static constexpr int SHARERS = ALONG_K && COMPLEX ? 2 : 1;  // the places along the edge that share a line
    static constexpr int LINE_BYTES = ALONG_K ? 128 * SHARERS : EDGE * SIZE, LANES = LINE_BYTES / 16;
    static constexpr int LINES_PER_PASS = THREADS / LANES, PASSES = BYTES / (16 * THREADS);
    static constexpr bool BY_MATRICES = SIZE == 2 || (SIZE <= 4 && ALONG_K);
    static_assert(LINE_BYTES % 128 == 0 && THREADS % LANES == 0 && PASSES > 0);

    static DEVICE int offset_of(int line, int byte) {
        const int flipped = BY_MATRICES ? line & 7 : SHARERS > 1 ? (line & 1) * 4 : (line & 3) * 2;
        return line * LINE_BYTES + (byte ^ flipped * 16);
    }

    // Starts to copy the part at `source`, with zeros past the `edge` and `depth` left.
    template <class Index>
    static DEVICE void fetch(uint32 stage, const T* source, Index pitch, Index edge, Index depth) {
        const int first = threadIdx.x / LANES, along = threadIdx.x % LANES * CHUNK;
        source += first * pitch + along;
        if (edge >= EDGE && depth >= DEPTH) {
#pragma unroll
            for (int pass = 0; pass < PASSES; pass++, source += LINES_PER_PASS * pitch) {
                const int skipped = pass * LINES_PER_PASS;
                const int target = offset_of(first + skipped % 8, along * SIZE) + skipped / 8 * 8 * LINE_BYTES;
                copy_async(stage + target, source, 16);
            }
            return;
        }
        // This stays a loop, or the assembler would predicate it, and whole parts would pay for it too.
        const int rows = min(edge, Index(EDGE)) / SHARERS, ks = min(depth, Index(DEPTH)) * SHARERS;
        const int lines = ALONG_K ? rows : ks, bytes = max(0, min((ALONG_K ? ks : rows) - along, CHUNK)) * SIZE;
#pragma unroll 1
        for (int line = first; line < BYTES / LINE_BYTES; line += LINES_PER_PASS, source += LINES_PER_PASS * pitch)
            copy_async(stage + offset_of(line, along * SIZE), source, line < lines ? bytes : 0);
    }

    // Where this thread starts to read, if its warp starts at `row`. b's fragments come in another order than a's.
    template <bool IS_B> static DEVICE int start(int row) {
        const int lane = threadIdx.x % 32, odd = lane / 8 % 2, high = lane / 16;
        const int h = IS_B ? high : odd, j = IS_B ? odd : high;
        if (!BY_MATRICES) row += lane / 4;
        else row += 8 * h + (ALONG_K ? lane % 8 : 0);
        const int k = !BY_MATRICES ? lane % 4 : j * CHUNK + (ALONG_K ? 0 : lane % 8);
        if (SHARERS > 1) return offset_of(row / 2, (2 * k + row % 2) * SIZE);
        return ALONG_K ? offset_of(row, k * SIZE) : offset_of(k, row * SIZE);
    }

    // An offset, moved on by whole fragments.
    static DEVICE int moved(int offset, int rows, int ks) {
        const int line = ALONG_K ? rows / SHARERS : ks, byte = (ALONG_K ? ks * SHARERS : rows) * SIZE;
        return (offset ^ byte % 128) + line * LINE_BYTES + byte / 128 * 128;
    }

    // The fragments of ROWS rows for one mma's worth of k: four for each 16 rows of a, or two for each 8 of b.
    template <bool IS_B, int ROWS> static DEVICE void gather(Fragment<T>* fragments, uint8* memory, int offset, int k) {
#pragma unroll
        for (int row = 0; row < ROWS; row += 16) {
            if constexpr (BY_MATRICES) {
                load_matrices<!ALONG_K>(fragments + row / 4, shared_address(memory) + moved(offset, row, k));
            } else {
#pragma unroll
                for (int i = 0; i < 4; i++) {
                    const int h = IS_B ? i / 2 : i % 2, j = IS_B ? i % 2 : i / 2;
                    fragments[row / 4 + i] = *carve<Fragment<T>>(memory, moved(offset, row + 8 * h, k + 4 * j));
                }
            }
        }
    }
};

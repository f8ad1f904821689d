// EDGE x 128 bytes of a product's operand, on their way by cp.async to shared memory and on to mma's fragments.
//
// The edge is m for a and n for b. A stage keeps the operand's own layout, in lines that run along k or
// along the edge. Each line's 16-byte chunks are permuted, so that no read meets a bank twice. Fragments
// come by ldmatrix where it can deliver them, and else one by one. Assumes lines aligned to COPY bytes, which
// for a product of 8-bit integers run along k.
//
// With COMPLEX, the two parts of a number are neighbours along the edge: a line that runs along k holds both, in turn.
//
// If Wide is not T, b holds 8-bit integers that meet halves. A stage then has 64 values of k, which are widened in
// registers. Where lines run along the edge, one mma gets the even of 16 columns and the next the odd.
#pragma once
#include "lib/cp_async.cuh"
#include "lib/mma.cuh"

// Adds pairs of halves, by multiplying one by 1: sm_80 has no plain sum of bfloat16.
template <class T> DEVICE uint32 add_halves(uint32 a, uint32 b) {
    if constexpr (is_same<T, float16>) asm("fma.rn.f16x2 %0, %0, %1, %2;" : "+r"(a) : "r"(0x3C003C00), "r"(b));
    else asm("fma.rn.bf16x2 %0, %0, %1, %2;" : "+r"(a) : "r"(0x3F803F80), "r"(b));
    return a;
}

// word & mask | bits. The compiler would make two instructions of two constants.
DEVICE uint32 set_in(uint32 word, uint32 mask, uint32 bits) {
    asm("lop3.b32 %0, %0, %1, %2, 0xEA;" : "+r"(word) : "r"(mask), "r"(bits));
    return word;
}

// Bytes 0 and 2 of a word, as a pair of halves. Set in the last bits of a power of two P, a byte's low seven bits add
// their value to it, and its top bit adds 128. The byte is the difference of the two if it is signed, and else their
// sum less 2 P.
template <class T, class Wide> DEVICE uint32 widen_bytes(uint32 word) {
    constexpr uint32 BOTH = 0x10001, SIGNS = 0x8000 * BOTH;
    constexpr uint32 P = (is_same<Wide, float16> ? 0x6400 : 0x4300) * BOTH;  // 1024 or 128
    constexpr uint32 TWICE_P = (is_same<Wide, float16> ? 0x6800 : 0x4380) * BOTH;
    const uint32 low = set_in(word, 0x7F * BOTH, P);
    if constexpr (is_same<T, int8>) return add_halves<Wide>(low, set_in(word, 0x80 * BOTH, P | SIGNS));
    else return add_halves<Wide>(add_halves<Wide>(low, TWICE_P | SIGNS), set_in(word, 0x80 * BOTH, P));
}

template <class T, int EDGE, int THREADS, bool ALONG_K, bool COMPLEX = false, int COPY = 16, class Wide = T>
struct Staged {
    static constexpr int SIZE = sizeof(T), DEPTH = 128 / sizeof(Wide), CHUNK = COPY / SIZE, BYTES = EDGE * DEPTH * SIZE;
    static constexpr int SHARERS = ALONG_K && COMPLEX ? 2 : 1;  // the places along the edge that share a line
    static constexpr int LINE_BYTES = (ALONG_K ? DEPTH * SHARERS : EDGE) * SIZE, LANES = LINE_BYTES / COPY;
    static constexpr int LINES_PER_PASS = THREADS / LANES, PASSES = BYTES / (COPY * THREADS);
    static constexpr bool WIDENS = !is_same<T, Wide>;
    static constexpr bool BY_MATRICES = WIDENS ? !ALONG_K : SIZE == 2 || (SIZE <= 4 && ALONG_K && !COMPLEX);
    static_assert(LINE_BYTES % (WIDENS ? 64 : 128) == 0 && THREADS % LANES == 0 && PASSES > 0);

    static DEVICE int offset_of(int line, int byte) {
        const int flipped = LINE_BYTES == 64 ? line >> 1 & 3 : BY_MATRICES ? line & 7
                            : SHARERS * SIZE == 16 ? (line & 1) * 4 : (line & 3) * 2;
        return line * LINE_BYTES + (byte ^ flipped * 16);
    }

    // Starts to copy the part at `source`, with zeros past the `edge` and `depth` left. It has no branch, so
    // that the assembler can spread the copies among the multiplies.
    template <class Index>
    static DEVICE void fetch(uint32 stage, const T* source, Index pitch, Index edge, Index depth) {
        const int first = threadIdx.x / LANES, along = threadIdx.x % LANES * CHUNK;
        source += first * pitch + along;
        const int rows = min(edge, Index(EDGE)) / SHARERS, ks = min(depth, Index(DEPTH)) * SHARERS;
        const int lines = (ALONG_K ? rows : ks) - first;
        const int bytes = max(0, min((ALONG_K ? ks : rows) - along, CHUNK)) * SIZE;
#pragma unroll
        for (int pass = 0; pass < PASSES; pass++, source += LINES_PER_PASS * pitch) {
            const int skipped = pass * LINES_PER_PASS;
            const int target = offset_of(first + skipped % 8, along * SIZE) + skipped / 8 * 8 * LINE_BYTES;
            copy_async<COPY>(stage + target, source, skipped < lines ? bytes : 0);
        }
    }

    // Where this thread starts to read, if its warp starts at `row`. b's fragments come in another order than a's.
    template <bool IS_B> static DEVICE int start(int row) {
        const int lane = threadIdx.x % 32, odd = lane / 8 % 2, high = lane / 16;
        const int h = IS_B ? high : odd, j = IS_B ? odd : high;
        if (!BY_MATRICES) row += lane / 4;
        else row += ALONG_K ? 8 * h + lane % 8 : 16 / SIZE * h;
        const int k = !BY_MATRICES ? lane % 4 * (WIDENS ? 2 : 1) : ALONG_K ? 16 / SIZE * j : 8 * j + lane % 8;
        if (SHARERS > 1) return offset_of(row / 2, (2 * k + row % 2) * SIZE);
        return ALONG_K ? offset_of(row, k * SIZE) : offset_of(k, row * SIZE);
    }

    // An offset, moved on by whole fragments.
    static DEVICE int moved(int offset, int rows, int ks) {
        const int line = ALONG_K ? rows / SHARERS : ks, byte = (ALONG_K ? ks * SHARERS : rows) * SIZE;
        return (offset ^ byte % 128) + line * LINE_BYTES + byte / 128 * 128;
    }

    // The fragments of ROWS rows for one mma's worth of k: four for each 16 rows of a, or two for each 8 of b.
    template <bool IS_B, int ROWS>
    static DEVICE void gather(Fragment<Wide>* fragments, uint8* memory, int offset, int k) {
#pragma unroll
        for (int row = 0; row < ROWS; row += WIDENS && BY_MATRICES ? 32 : 16) {
            if constexpr (WIDENS && BY_MATRICES) {
                uint32 words[4];  // each has two neighbouring columns, for one k and then for the next
                load_matrices<true>(words, shared_address(memory) + moved(offset, row, k));
#pragma unroll
                for (int i = 0; i < 8; i++)
                    fragments[row / 4 + i] = widen_bytes<T, Wide>(words[i / 4 * 2 + i % 2] >> i / 2 % 2 * 8);
            } else if constexpr (BY_MATRICES) {
                load_matrices<!ALONG_K>(fragments + row / 4, shared_address(memory) + moved(offset, row, k));
            } else {
#pragma unroll
                for (int i = 0; i < 4; i++) {
                    const int h = IS_B ? i / 2 : i % 2, j = IS_B ? i % 2 : i / 2;
                    const int at = moved(offset, row + 8 * h, k + (WIDENS ? 8 : 4) * j);
                    auto& fragment = fragments[row / 4 + i];
                    if constexpr (WIDENS)
                        fragment = widen_bytes<T, Wide>(__byte_perm(*carve<uint16>(memory, at), 0, 0x4140));
                    else fragment = *carve<Fragment<T>>(memory, at);
                }
            }
        }
    }
};

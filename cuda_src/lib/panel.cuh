// EDGE x DEPTH elements of a product's operand, on their way from global memory to each thread's registers.
//
// The edge is m for a and n for b, and the depth is k. Threads read vectors of WIDTH, along k or along the edge,
// whichever is faster in memory. In shared memory the panel is converted to Accumulator and has a padded row for each
// k, from which a thread takes runs of RUN. With COMPLEX, the two parts of a number are neighbours along the edge, so
// vectors lie along that even where the threads go along k.
#pragma once
#include "lib/base.cuh"

template <class T, class Accumulator, int EDGE, int DEPTH, int THREADS, int RUN, int WIDTH, bool ALONG_K,
          bool COMPLEX = false>
struct Panel {
    static constexpr bool TRANSPOSES = ALONG_K && !COMPLEX;
    static constexpr int FAST = ALONG_K && COMPLEX ? 1 : WIDTH, SLOW = WIDTH / FAST;  // a vector's extents
    static constexpr int PITCH = EDGE + RUN, SIZE = DEPTH * PITCH;
    static constexpr int LANES = (ALONG_K ? DEPTH : EDGE) / FAST, PASSES = EDGE * DEPTH / (WIDTH * THREADS);
    static_assert(THREADS % LANES == 0 && PASSES > 0);
    using Fetched = Pack<T, WIDTH>;

    // Where this thread's vector starts in some pass: along the edge, and along k.
    static DEVICE int2 place(int pass) {
        const int fast = threadIdx.x % LANES * FAST, slow = (threadIdx.x / LANES + pass * (THREADS / LANES)) * SLOW;
        return ALONG_K ? make_int2(slow, fast) : make_int2(fast, slow);
    }

    // Loads the panel at `source`, with zeros past the `edge` and `depth` left. Returns the next.
    template <class Strides, class Index>
    static DEVICE const T* fetch(Fetched* fetched, const T* source, const Strides& strides, Index edge, Index depth) {
#pragma unroll
        for (int pass = 0; pass < PASSES; pass++) {
            const auto [at, k] = place(pass);
            fetched[pass] = {};
            if (at < edge && k < depth) fetched[pass] = load<WIDTH>(source, at * strides.edge + k * strides.k);
        }
        return source + DEPTH * strides.k;
    }

    static DEVICE void store_panel(Accumulator* panel, const Fetched* fetched) {
#pragma unroll
        for (int pass = 0; pass < PASSES; pass++) {
            const auto [at, k] = place(pass);
            Accumulator values[WIDTH];
#pragma unroll
            for (int i = 0; i < WIDTH; i++) {
                values[i] = fetched[pass][i];
                if (TRANSPOSES) write(panel, (k + i) * PITCH + at, values[i]);
            }
            if (!TRANSPOSES) store(panel, k * PITCH + at, make_pack<Accumulator, WIDTH>(values));
        }
    }

    // Reads COUNT values for one k, in runs spread evenly along the edge from `first`, which is in row 0.
    template <int COUNT> static DEVICE void gather(Accumulator* values, const Accumulator* first, int k) {
#pragma unroll
        for (int run = 0; run < COUNT / RUN; run++) {
            const auto pack = load<RUN>(first, k * PITCH + run * (EDGE * RUN / COUNT));
#pragma unroll
            for (int i = 0; i < RUN; i++) values[run * RUN + i] = pack[i];
        }
    }
};

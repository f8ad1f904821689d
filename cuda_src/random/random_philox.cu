// out[WIDTH * i + j] = function(philox(counter + i, key), scalars)[j], where state holds the key and the counter.
//
// Algorithm: the counter-based generator Philox 4x32-10.
//
// A value depends on its position alone, so any launch shape gives the same stream. A block owns
// THREADS * DRAWS neighbouring draws, and a thread stores each of its draws as one vector. Nothing
// but the state is read, and a later launch moves the counter on. Assumes that `out` is aligned.
//
// Constants: function, T, THREADS, DRAWS, WIDTH.
#include "lib/philox.cuh"

extern "C" __global__ void __launch_bounds__(THREADS)
random_philox(const uint64* state, T* out, Scalars scalars, int64 count) {
    const uint64 key = state[0], counter = state[1];
    const int64 first = int64(blockIdx.x) * THREADS * DRAWS + threadIdx.x;
    const int left = min(count - first * WIDTH, int64(THREADS * DRAWS * WIDTH));
#pragma unroll 1
    for (int draw = 0; draw * WIDTH < left; draw += THREADS) {
        const auto results = function(philox(counter + first + uint32(draw), 0, key, 10), scalars);
        compute_type<T> values[WIDTH];
        static_for<WIDTH>([&](auto j) { values[j.value] = get<j.value>(results); });
        if ((draw + 1) * WIDTH <= left) {
            store(out, (first + draw) * WIDTH, make_pack<T, WIDTH>(values));
            continue;
        }

        // The last draw may be ragged.
#pragma unroll
        for (int j = 0; j < WIDTH - 1; j++)
            if (draw * WIDTH + j < left) write(out, (first + draw) * WIDTH + j, values[j]);
        return;
    }
}

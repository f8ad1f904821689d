// totals[bin] += amount, for each (bin, amount) = entry(inputs[i]).
//
// Algorithm: a histogram that is privatized and replicated in shared memory.
//
// A block owns one tile in every gridDim.x, and a thread UNROLL vectors of each, a block's width apart. The block sums
// into `copies` interleaved histograms, a power of two, and a thread always uses the same one. From 32 copies on, no
// two lanes of a warp meet in a bank, however skewed the data. Each input is read once, and a block ends with at most
// one global atomic for each bin. Assumes bins from 0 to `bins` - 1, and skips any other. If WIDTH > 1, every step is 1.
//
// Constants: entry, Inputs, Sum, Total, Index, THREADS, UNROLL, WIDTH, LOADS.
#include "lib/operands.cuh"

constexpr int INPUTS = length<Inputs>;

extern "C" __global__ void __launch_bounds__(THREADS)
histogram(sources_of<Inputs> inputs, Total* totals, Scalars scalars, Steps steps, Index count, int32 bins,
          int32 copies) {
    extern __shared__ __align__(16) uint8 memory[];
    Sum* sums = carve<Sum>(memory, 0);
    const int thread = threadIdx.x;
    for (int slot = thread; slot < bins * copies; slot += THREADS) sums[slot] = 0;
    __syncthreads();

    const auto add = [&](auto values) {
        const auto found = entry(values, scalars);
        if (get<0>(found) < uint32(bins)) atomicAdd(sums + get<0>(found) * copies + (thread & (copies - 1)), get<1>(found));
    };
    Index offsets[INPUTS];
    const auto seek = [&](Index index) {
#pragma unroll
        for (int k = 0; k < INPUTS; k++) offsets[k] = WIDTH > 1 ? index : index * steps[k];
    };

    // Sum the whole vectors. Past the end, the last one stands in for a load.
    const Index vectors = count / WIDTH;
#pragma unroll 1
    for (Index first = Index(blockIdx.x) * THREADS * UNROLL + thread; first < vectors; first += gridDim.x * THREADS * UNROLL) {
        packs_of<Inputs, WIDTH> loaded[UNROLL];
#pragma unroll
        for (int u = 0; u < UNROLL; u++) {
            seek(min(first + u * THREADS, vectors - 1) * WIDTH);
            loaded[u] = load_each<WIDTH>(inputs, offsets, offsets, LOADS);
        }
#pragma unroll
        for (int u = 0; u < UNROLL; u++) {
            if (first + u * THREADS >= vectors) break;
#pragma unroll
            for (int i = 0; i < WIDTH; i++) add(element_each(loaded[u], i));
        }
    }

    // Sum the few elements after them.
    if (blockIdx.x == 0 && vectors * WIDTH + thread < count) {
        seek(vectors * WIDTH + thread);
        add(element_each(load_each<1>(inputs, offsets, offsets, LOADS), 0));
    }
    __syncthreads();

    // Add up each bin's copies. Neighbouring threads start at different ones, and so in different banks.
    for (int bin = thread; bin < bins; bin += THREADS) {
        Sum sum = 0;
        for (int copy = 0; copy < copies; copy++) sum += sums[bin * copies + ((copy + thread) & (copies - 1))];
        if (sum != 0) atomicAdd(totals + bin, Total(sum));
    }
}

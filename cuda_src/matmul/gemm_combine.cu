// c = epilogue(sum of the parts, extras): the second launch of a product that was split along k.
//
// Algorithm: the deterministic reduction of split-K.
//
// The parts are dense copies of c, one after another, and are read once. A group of THREADS_PER_RESULT threads owns
// WIDTH neighbouring results. They take the parts in turn, and the first thread adds up their totals, so the order is
// fixed. The extras' offset calculator goes over all of c's elements. Assumes that WIDTH divides c's rows.
//
// Constants: Partial, WIDTH, THREADS_PER_RESULT, THREADS, and those of the epilogue.
#include "lib/pdl.cuh"
#include "lib/epilogue.cuh"

using Accumulator = compute_type<Partial>;
constexpr int GROUPS = THREADS / THREADS_PER_RESULT, LOADS = 8;

extern "C" __global__ void __launch_bounds__(THREADS)
gemm_combine(const Partial* partials, targets_of<Outputs> c, sources_of<Extras> extras, ExtraCalc extra_calc,
             ExtraSteps extra_steps, Scalars scalars, Index size, int32 parts) {
    extern __shared__ __align__(16) uint8 memory[];
    Accumulator* const shared = carve<Accumulator>(memory, 0);
    const int group = threadIdx.x % GROUPS, rank = threadIdx.x / GROUPS;
    const Index at = (Index(blockIdx.x) * GROUPS + group) * WIDTH;
    await_earlier_kernels();

    // Add this thread's parts. Past the end, the last stands in, so that the loads can all go first.
    Accumulator acc[WIDTH] = {};
#pragma unroll 1
    for (int first = rank; first < parts && at < size; first += LOADS * THREADS_PER_RESULT) {
        Pack<Partial, WIDTH> loaded[LOADS];
#pragma unroll
        for (int turn = 0; turn < LOADS; turn++)
            loaded[turn] = load<WIDTH>(partials, min(first + turn * THREADS_PER_RESULT, parts - 1) * size + at);
#pragma unroll
        for (int i = 0; i < LOADS * WIDTH; i++)
            acc[i % WIDTH] += first + i / WIDTH * THREADS_PER_RESULT < parts ? loaded[i / WIDTH][i % WIDTH] : 0;
    }

    // Add the totals of the group's other threads, finish and store.
    if (THREADS_PER_RESULT > 1) {
        store(shared, threadIdx.x * WIDTH, make_pack<Accumulator, WIDTH>(acc));
        __syncthreads();
    }
    if (rank > 0 || at >= size) return;
#pragma unroll
    for (int other = 1; other < THREADS_PER_RESULT; other++) {
        const auto theirs = load<WIDTH>(shared, (other * GROUPS + group) * WIDTH);
#pragma unroll
        for (int i = 0; i < WIDTH; i++) acc[i] += theirs[i];
    }
    store_run<WIDTH, WIDTH>(advance_each(c, at),
                            EpilogueParams{extras, extra_calc, extra_steps, scalars, at, 0, 1, WIDTH}, acc, 0, 0);
}

// c = epilogue(sum of the parts, extras): the second launch of a product that was split along k.
//
// The parts are dense copies of c, one after another, and are read once. A TEAM of threads owns WIDTH
// neighbouring results. Its members take the parts in turn, and the first adds up their sums, so the
// order is fixed. The extras' walk goes over all of c's elements. Assumes that WIDTH divides c's rows.
//
// Constants: Partial, WIDTH, TEAM, THREADS, and those of the epilogue.
#include "lib/pdl.cuh"
#include "lib/epilogue.cuh"

using Sum = compute_type<Partial>;
constexpr int TEAMS = THREADS / TEAM, LOADS = 8;

extern "C" __global__ void __launch_bounds__(THREADS)
gemm_combine(const Partial* partials, targets_of<Outputs> c, sources_of<Extras> extras, ExtraWalk extra_walk, ExtraSteps extra_steps, Scalars scalars,
             Index size, int32 parts) {
    extern __shared__ __align__(16) uint8 memory[];
    Sum* const shared = carve<Sum>(memory, 0);
    const int team = threadIdx.x % TEAMS, member = threadIdx.x / TEAMS;
    const Index at = (Index(blockIdx.x) * TEAMS + team) * WIDTH;
    await_earlier_kernels();

    // Add this member's parts. Past the end, the last stands in, so that the loads can all go first.
    Sum sums[WIDTH] = {};
#pragma unroll 1
    for (int first = member; first < parts && at < size; first += LOADS * TEAM) {
        Pack<Partial, WIDTH> loaded[LOADS];
#pragma unroll
        for (int turn = 0; turn < LOADS; turn++)
            loaded[turn] = load<WIDTH>(partials, min(first + turn * TEAM, parts - 1) * size + at);
#pragma unroll
        for (int i = 0; i < LOADS * WIDTH; i++)
            sums[i % WIDTH] += first + i / WIDTH * TEAM < parts ? loaded[i / WIDTH][i % WIDTH] : 0;
    }

    // Add the other members' sums, finish and store.
    if (TEAM > 1) {
        store(shared, threadIdx.x * WIDTH, make_pack<Sum, WIDTH>(sums));
        __syncthreads();
    }
    if (member > 0 || at >= size) return;
#pragma unroll
    for (int other = 1; other < TEAM; other++) {
        const auto theirs = load<WIDTH>(shared, (other * TEAMS + team) * WIDTH);
#pragma unroll
        for (int i = 0; i < WIDTH; i++) sums[i] += theirs[i];
    }
    store_run<WIDTH, WIDTH>(advance_each(c, at), Outlet{extras, extra_walk, extra_steps, scalars, at, 0, 1, WIDTH}, sums, 0, 0);
}

// Each row of the target = that row of every part, end to end.
//
// Algorithm: one copy over a table of pointers, in which a binary search finds each vector's part.
//
// The table comes as parameters, so that nothing is uploaded, and a block first copies it to shared memory, where it
// can be indexed. For each part it has an address and the column at which the part ends, and then, if STRIDED, the
// pitch of its rows and the step between its elements. All but the step are in bytes. A block owns THREADS * UNROLL
// neighbouring vectors of the target, and every byte moves once. Assumes that vectors of BYTES are aligned, that none
// spans two parts, and that one is a single element wherever the step is not 1.
//
// Constants: Index, THREADS, UNROLL, BYTES, PARTS, STRIDED.
#include "lib/block_reduce.cuh"
#include "lib/offset_calculator.cuh"

constexpr int WARPS = THREADS / WARP, SHARE = PARTS / WARPS;
constexpr int FIELDS = STRIDED ? 3 : 1, PITCHES = PARTS, STEPS = 2 * PARTS;  // in the table
struct Place { Index target, row, column; };

extern "C" __global__ void __launch_bounds__(THREADS)
join_rows(uint8* target, Array<int64, PARTS> addresses, Array<int64, FIELDS * PARTS> table, OffsetCalc offset_calc,
          Index count) {
    __shared__ int64 starts[PARTS], pitches[PARTS], steps[PARTS];
    __shared__ Index bounds[PARTS + 1];  // part k has the columns from bounds[k] up to bounds[k + 1]

    // Stage the table. The first lane of each warp has a share of the parts.
    if (threadIdx.x == 0) bounds[0] = 0;
#pragma unroll
    for (int warp = 0; warp < WARPS; warp++) {
        if (threadIdx.x != warp * WARP) continue;
#pragma unroll
        for (int k = warp * SHARE; k < (warp + 1) * SHARE; k++) {
            starts[k] = addresses[k], bounds[k + 1] = table[k];
            if (STRIDED) pitches[k] = table[PITCHES + k], steps[k] = table[STEPS + k];
        }
    }
    __syncthreads();

    // Search and load. Past the end, the last vector stands in.
    const Index first = Index(blockIdx.x) * THREADS * UNROLL + threadIdx.x;
    Pack<uint8, BYTES> packs[UNROLL];
    Index targets[UNROLL];
#pragma unroll
    for (int u = 0; u < UNROLL; u++) {
        Place place;
        locate<2>(min(first + u * THREADS, count - 1), offset_calc, place);
        int k = 0;
#pragma unroll
        for (int left = PARTS; left > 1; left -= left / 2)
            if (bounds[k + left / 2] <= place.column) k += left / 2;
        const Index along = place.column - bounds[k], dense = place.row * (bounds[k + 1] - bounds[k]) + along;
        const int64 offset = STRIDED ? place.row * pitches[k] + along * steps[k] : dense;
        packs[u] = load<BYTES>(reinterpret_cast<const uint8*>(starts[k]), offset);
        targets[u] = place.target;
    }

    // Store.
#pragma unroll
    for (int u = 0; u < UNROLL; u++)
        if (first + u * THREADS < count) store(target, targets[u], packs[u]);
}

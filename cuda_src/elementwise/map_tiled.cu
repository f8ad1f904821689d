// outputs[i] = function(inputs[i], scalars), where some inputs run fastest along another axis.
//
// Algorithm: a tiled transpose through padded shared memory, fused with the function.
//
// The outputs run fastest along x and the staged inputs along y; a transpose is the plainest case. A
// block owns one TILE_X by TILE_Y tile. It reads the staged inputs in vectors along y into shared
// memory, and reads them back along x, so that both sides of global memory are coalesced and each
// operand moves once. Assumes that WIDTH_X and WIDTH_Y divide the extents.
//
// Constants: function, Inputs, Outputs, Index, RANK, THREADS, TILE_X, TILE_Y, PITCH, WIDTH_X, WIDTH_Y,
// STAGED, SPILLS, LOADS, STORES.
#include "lib/operands.cuh"
#include "lib/offset_calculator.cuh"

constexpr int INPUTS = length<Inputs>, ARRAYS = INPUTS + length<Outputs>;
constexpr int LANES_X = TILE_X / WIDTH_X, LANES_Y = TILE_Y / WIDTH_Y;
constexpr int PASSES_X = LANES_X * TILE_Y / THREADS, PASSES_Y = LANES_Y * TILE_X / THREADS;
constexpr int TILE = TILE_X * PITCH, FIRST_X = ARRAYS, FIRST_Y = ARRAYS + 1;

// The row of a tile that a vector lies in, and its first element's place in that row.
DEVICE int2 split(uint32 vector, int lanes, int width) { return make_int2(vector / lanes, vector % lanes * width); }

extern "C" __global__ void __launch_bounds__(THREADS)
map_tiled(sources_of<Inputs> inputs, targets_of<Outputs> outputs, Scalars scalars, OffsetCalc offset_calc,
          StridesX strides_x, StridesY strides_y, Index extent_x, Index extent_y) {
    extern __shared__ __align__(16) uint8 memory[];
    const auto sources = stage_each(inputs, memory, TILE, STAGED);
    // The offset calculator steps over tiles. Two more "arrays" give a tile's first x and first y.
    Index corner[ARRAYS + 2];
    locate<RANK, ARRAYS + 2>(Index(blockIdx.x), offset_calc, corner);
    const Index left_x = extent_x - corner[FIRST_X], left_y = extent_y - corner[FIRST_Y];
    Index offsets[ARRAYS], steps[ARRAYS];

    // Load the staged inputs along y.
    packs_of<Inputs, WIDTH_Y> staged[PASSES_Y];
#pragma unroll
    for (int p = 0; p < PASSES_Y; p++) {
        const auto [x, y] = split(threadIdx.x + p * THREADS, LANES_Y, WIDTH_Y);
#pragma unroll
        for (int k = 0; k < INPUTS; k++) {
            offsets[k] = corner[k] + x * strides_x[k] + y * strides_y[k];
            steps[k] = strides_y[k];
        }
        if (x < left_x && y < left_y) staged[p] = load_each<WIDTH_Y>(inputs, offsets, steps, STAGED);
    }

    // Put them in shared memory, a padded row for each x.
#pragma unroll
    for (int p = 0; p < PASSES_Y; p++) {
        const auto [x, y] = split(threadIdx.x + p * THREADS, LANES_Y, WIDTH_Y);
#pragma unroll
        for (int k = 0; k < INPUTS; k++) {
            offsets[k] = x * PITCH + y;
            steps[k] = 1;
        }
        store_each(sources, offsets, steps, staged[p], SPILLS);
    }
    __syncthreads();

    // Load every input along x.
    packs_of<Inputs, WIDTH_X> loaded[PASSES_X];
#pragma unroll
    for (int p = 0; p < PASSES_X; p++) {
        const auto [y, x] = split(threadIdx.x + p * THREADS, LANES_X, WIDTH_X);
#pragma unroll
        for (int k = 0; k < INPUTS; k++) {
            offsets[k] = STAGED[k] != '-' ? x * PITCH + y : corner[k] + x * strides_x[k] + y * strides_y[k];
            steps[k] = STAGED[k] != '-' ? PITCH : strides_x[k];
        }
        if (x < left_x && y < left_y) loaded[p] = load_each<WIDTH_X>(sources, offsets, steps, LOADS);
    }

    // Compute and store.
#pragma unroll
    for (int p = 0; p < PASSES_X; p++) {
        const auto [y, x] = split(threadIdx.x + p * THREADS, LANES_X, WIDTH_X);
#pragma unroll
        for (int k = 0; k < ARRAYS; k++) {
            offsets[k] = corner[k] + x * strides_x[k] + y * strides_y[k];
            steps[k] = strides_x[k];
        }
        if (x < left_x && y < left_y) {
            const auto packs = apply<Outputs, WIDTH_X>(function, loaded[p], scalars);
            store_each(outputs, offsets + INPUTS, steps + INPUTS, packs, STORES);
        }
    }
}

"""outputs[i] = function(inputs[i], scalars), where some inputs run fastest along another axis.

Algorithm: a tiled transpose through padded shared memory, fused with the function.

The outputs run fastest along x and the staged inputs along y; a transpose is the plainest case. A
block owns one TILE_X by TILE_Y tile. It reads the staged inputs in vectors along y into shared
memory, and reads them back along x, so that both sides of global memory are coalesced and each
operand moves once. Assumes that WIDTH_X and WIDTH_Y divide the extents.
"""

from numba import cuda

from rawkern.numba_src.lib.base import (
    Function,
    Group,
    Kernel,
    Type,
    advance,
    device,
    int32,
    registers,
    uint8,
    uint32,
    unrolled,
)
from rawkern.numba_src.lib.offset_calculator import make_locate
from rawkern.numba_src.lib.operands import load_each, make_apply, packs_of, stage_each, store_each


@device
def split(vector: int, lanes: int, width: int) -> tuple[int, int]:
    """The row of a tile that a vector lies in, and its first element's place in that row."""
    return int32(uint32(vector) // uint32(lanes)), int32(uint32(vector) % uint32(lanes) * uint32(width))


def build(
    *,
    function: Function,
    Inputs: Group,
    Outputs: Group,
    Index: Type,
    RANK: int,
    THREADS: int,
    TILE_X: int,
    TILE_Y: int,
    PITCH: int,
    WIDTH_X: int,
    WIDTH_Y: int,
    STAGED: str,
    SPILLS: str,
    LOADS: str,
    STORES: str,
) -> Kernel:
    INPUTS, ARRAYS = len(Inputs), len(Inputs) + len(Outputs)
    LANES_X, LANES_Y = TILE_X // WIDTH_X, TILE_Y // WIDTH_Y
    PASSES_X, PASSES_Y = LANES_X * TILE_Y // THREADS, LANES_Y * TILE_X // THREADS
    TILE, FIRST_X, FIRST_Y, CORNERS = TILE_X * PITCH, ARRAYS, ARRAYS + 1, ARRAYS + 2
    IS_STAGED = tuple(int(letter != "-") for letter in STAGED + "-" * len(Outputs))
    Staged, Loaded = packs_of(Inputs, WIDTH_Y), packs_of(Inputs, WIDTH_X)
    # The offset calculator steps over tiles. Two more "arrays" give a tile's first x and first y.
    locate = make_locate(Index, RANK, CORNERS)
    apply = make_apply(function, Outputs, WIDTH_X)

    @cuda.jit(launch_bounds=THREADS)
    def map_tiled(
        inputs: Group,
        outputs: Group,
        scalars: Group,
        offset_calc: Group,
        strides_x: Group,
        strides_y: Group,
        extent_x: int,
        extent_y: int,
    ) -> None:
        sources = stage_each(inputs, cuda.shared.array(0, uint8, alignment=16), TILE, STAGED)
        corner = registers(Index, CORNERS)
        locate(Index(cuda.blockIdx.x), offset_calc, corner)
        left_x, left_y = Index(extent_x - corner[FIRST_X]), Index(extent_y - corner[FIRST_Y])
        offsets, steps = registers(Index, ARRAYS), registers(Index, ARRAYS)

        # Load the staged inputs along y.
        staged = registers(Staged, PASSES_Y)
        for p in unrolled(PASSES_Y):
            x, y = split(cuda.threadIdx.x + p * THREADS, LANES_Y, WIDTH_Y)
            for k in unrolled(INPUTS):
                offsets[k] = corner[k] + x * strides_x[k] + y * strides_y[k]
                steps[k] = strides_y[k]
            if x < left_x and y < left_y:
                staged[p] = load_each(inputs, offsets, steps, WIDTH_Y, STAGED)

        # Put them in shared memory, a padded row for each x.
        for p in unrolled(PASSES_Y):
            x, y = split(cuda.threadIdx.x + p * THREADS, LANES_Y, WIDTH_Y)
            for k in unrolled(INPUTS):
                offsets[k] = x * PITCH + y
                steps[k] = 1
            store_each(sources, offsets, steps, staged[p], SPILLS)
        cuda.syncthreads()

        # Load every input along x.
        loaded = registers(Loaded, PASSES_X)
        for p in unrolled(PASSES_X):
            y, x = split(cuda.threadIdx.x + p * THREADS, LANES_X, WIDTH_X)
            for k in unrolled(INPUTS):
                offsets[k] = (
                    x * PITCH + y if IS_STAGED[k] else corner[k] + x * strides_x[k] + y * strides_y[k]
                )
                steps[k] = PITCH if IS_STAGED[k] else strides_x[k]
            if x < left_x and y < left_y:
                loaded[p] = load_each(sources, offsets, steps, WIDTH_X, LOADS)

        # Compute and store.
        for p in unrolled(PASSES_X):
            y, x = split(cuda.threadIdx.x + p * THREADS, LANES_X, WIDTH_X)
            for k in unrolled(ARRAYS):
                offsets[k] = corner[k] + x * strides_x[k] + y * strides_y[k]
                steps[k] = strides_x[k]
            if x < left_x and y < left_y:
                packs = apply(loaded[p], scalars, outputs)
                store_each(outputs, advance(offsets, INPUTS), advance(steps, INPUTS), packs, STORES)

    return map_tiled

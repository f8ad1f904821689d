"""A block's TILE_M x TILE_N tile of a product, with no tensor cores, wherever its operands come from.

A thread owns ROWS x COLUMNS accumulators, in runs of RUN spread over the tile. The operands come TILE_K
values of k at a time: while the block multiplies one pair of panels in shared memory, the next pair waits in
registers. The terms are added in the type Accumulator, in the order of k.
"""

from numba import cuda

from rawkern.numba_src.lib.base import (
    Function,
    Group,
    Pointer,
    Type,
    advance,
    device,
    int32,
    registers,
    reused,
    unrolled,
)
from rawkern.numba_src.lib.panel import Panel
from rawkern.numba_src.lib.tiles import split


@reused
def make_accumulator_at(THREADS_M: int, THREADS_N: int, RUN: int) -> Function:
    @device
    def accumulator_at(i: int, j: int) -> tuple[int, int]:
        """The row and column in the tile of this thread's acc[i * COLUMNS + j].

        A warp is 4 x 8 threads, so that its reads of shared memory are mostly broadcasts.
        """
        warp, lane = split(cuda.threadIdx.x, 32)
        (warp_y, warp_x), (lane_y, lane_x) = split(warp, THREADS_N // 8), split(lane, 8)
        y, x = warp_y * 4 + lane_y + i // RUN * THREADS_M, warp_x * 8 + lane_x + j // RUN * THREADS_N
        return int32(y * RUN + i % RUN), int32(x * RUN + j % RUN)

    return accumulator_at


@reused
def make_multiply_panels(
    fetch: Function,
    accumulator_at: Function,
    panels: tuple[Panel, Panel],
    Accumulator: Type,
    Index: Type,
    TILE_K: int,
    ROWS: int,
    COLUMNS: int,
) -> Function:
    """`fetch(fetched_a, fetched_b, depth, sources)` loads the next panels, with `depth` values of k left.

    It returns its `sources` for the next call.
    """
    store_panel_a, gather_a, FetchedA, PASSES_A, SIZE_A = panels[0][1:6]
    store_panel_b, gather_b, FetchedB, PASSES_B, SIZE_B = panels[1][1:6]
    STAGE, ACCUMULATORS, HELD_A, HELD_B = SIZE_A + SIZE_B, ROWS * COLUMNS, 2 * ROWS, 2 * COLUMNS

    @device
    def refill(stage: Pointer, fetched_a: Pointer, fetched_b: Pointer, depth: int, sources: Group) -> Group:
        store_panel_a(stage, fetched_a)
        store_panel_b(advance(stage, SIZE_A), fetched_b)
        sources = fetch(fetched_a, fetched_b, Index(depth), sources)
        cuda.syncthreads()
        return sources

    @device
    def multiply_panels(acc: Pointer, shared: Pointer, K: int, sources: Group) -> None:
        # Bring in the first panels, and start on the second.
        fetched_a, fetched_b = registers(FetchedA, PASSES_A), registers(FetchedB, PASSES_B)
        sources = fetch(fetched_a, fetched_b, K, sources)
        sources = refill(shared, fetched_a, fetched_b, K - TILE_K, sources)
        from_a, from_b = registers(Accumulator, HELD_A), registers(Accumulator, HELD_B)
        for at in unrolled(ACCUMULATORS):
            acc[at] = 0
        y, x = accumulator_at(0, 0)
        own_a, own_b = advance(shared, y), advance(shared, SIZE_A + x)
        gather_a(from_a, ROWS, own_a, int32(0))
        gather_b(from_b, COLUMNS, own_b, int32(0))

        # Multiply. The values for each k are read one step early, even across the barrier.
        stage, depth = int32(0), K
        while depth > 0:
            for k in unrolled(TILE_K):
                if k == TILE_K - 1:
                    step = int32(STAGE - 2 * stage)
                    stage, own_a, own_b = int32(stage + step), advance(own_a, step), advance(own_b, step)
                    sources = refill(
                        advance(shared, stage), fetched_a, fetched_b, depth - 2 * TILE_K, sources
                    )
                now, soon, next_k = k % 2, 1 - k % 2, int32((k + 1) % TILE_K)
                gather_a(advance(from_a, soon * ROWS), ROWS, own_a, next_k)
                gather_b(advance(from_b, soon * COLUMNS), COLUMNS, own_b, next_k)
                for at in unrolled(ACCUMULATORS):
                    acc[at] += from_a[now * ROWS + at // COLUMNS] * from_b[now * COLUMNS + at % COLUMNS]
            depth = Index(depth - TILE_K)

    return multiply_panels

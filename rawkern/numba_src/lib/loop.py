"""What the kernels of rolled loops use: a barrier for the whole grid, folds over a team, and stopping early.

`control` is a block of words in global memory, which start as zeros. A fold gives every thread of its team
the same result, and is a barrier too. It uses one of two sets of slots, by a `phase` that the caller then
flips, so the next fold needs no barrier before it.
"""

from numba import cuda

from rawkern.numba_src.lib.atomic import make_atomic_add
from rawkern.numba_src.lib.base import (
    Function,
    Pointer,
    Type,
    advance,
    carve,
    device,
    int32,
    int64,
    ptx,
    reused,
    unrolled,
)
from rawkern.numba_src.lib.block_reduce import WARP, State, make_butterfly, make_combine_row
from rawkern.numba_src.lib.grid_barrier import sync_blocks
from rawkern.numba_src.lib.look_back import LOAD_RELAXED, STORE_RELAXED
from rawkern.numba_src.lib.prefix import on_numbers

__all__ = ["make_fold_block", "make_fold_grid", "make_fold_warp", "make_sync_grid", "must_stop", "report"]

# The words of `control`: why the kernel must stop, the value that failed a check, how many checks have
# failed, the barrier's counter, and a slot for each block in each phase.
STOP, REPORTED, FAILURES, ARRIVED, SLOTS = 0, 1, 2, 128, 144

_fetch_add, _load, _store = make_atomic_add(int64), LOAD_RELAXED[int64], STORE_RELAXED[int64]
_cluster_arrive, _cluster_wait = ptx("barrier.cluster.arrive;"), ptx("barrier.cluster.wait;")


@device
def must_stop(control: Pointer) -> int:
    return int32(_load(advance(control, STOP)) != 0)


@device
def report(control: Pointer, error: int, value: int) -> None:
    """The first check that fails is the one that the host hears of."""
    if _fetch_add(advance(control, FAILURES), 1) == 0:
        _store(advance(control, REPORTED), value)
        _store(advance(control, STOP), error)


@reused
def make_sync_grid(BLOCKS: int, CLUSTERED: bool) -> Function:
    @device
    def sync_cluster(control: Pointer) -> None:
        _cluster_arrive()
        _cluster_wait()

    @device
    def sync_grid(control: Pointer) -> None:
        sync_blocks(advance(control, ARRIVED), BLOCKS)

    return sync_cluster if CLUSTERED else sync_grid


def make_fold_warp(function: Function, Kind: Type, THREADS: int, BLOCKS: int, CLUSTERED: bool) -> Function:
    butterfly = make_butterfly(on_numbers(function))

    @device
    def fold_warp(value: State) -> State:
        cuda.syncwarp()
        return butterfly(value, int32(1), int32(WARP))

    return fold_warp


@reused
def make_fold_block(function: Function, Kind: Type, THREADS: int, BLOCKS: int, CLUSTERED: bool) -> Function:
    combine_row = make_combine_row(on_numbers(function), 1)

    @device
    def fold_block(value: State, shared: Pointer, phase: int) -> State:
        return combine_row(value, carve(shared, phase * WARP * 8, Kind), THREADS)

    return fold_block


def make_fold_grid(function: Function, Kind: Type, THREADS: int, BLOCKS: int, CLUSTERED: bool) -> Function:
    combine, sync_grid = on_numbers(function), make_sync_grid(BLOCKS, CLUSTERED)
    butterfly, fold_block = (
        make_butterfly(combine),
        make_fold_block(function, Kind, THREADS, BLOCKS, CLUSTERED),
    )
    LANES = min(1 << (BLOCKS.bit_length() - 1), WARP)
    ROUNDS = (BLOCKS - 1) // LANES

    @device
    def fold_grid(value: State, shared: Pointer, block_phase: int, control: Pointer, phase: int) -> State:
        """Each block posts its share, and then every warp folds them all, in one order."""
        shares = carve(control, (SLOTS + phase * BLOCKS) * 8, Kind)
        value = fold_block(value, shared, block_phase)
        if cuda.threadIdx.x == 0:
            shares[cuda.blockIdx.x] = value
        sync_grid(control)

        # The first lanes, a power of two of them, take a share each and then the rest in turn. The others
        # mirror them.
        lane = cuda.threadIdx.x % LANES
        value = shares[lane]
        for k in unrolled(ROUNDS):
            if (k + 1) * LANES + lane < BLOCKS:
                value = combine(value, shares[(k + 1) * LANES + lane])
        return butterfly(value, int32(1), int32(LANES))

    return fold_grid

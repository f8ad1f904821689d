"""Reductions over a group of threads that share a row or a column, within a warp, a block or a cluster.

A state is a number or a tuple of numbers. A group has `lanes` threads, a power of two, which may be a
run-time value. Every thread of the block must make the call, and the order of combination is fixed. If
`combine(a, b)` is `combine(b, a)` to the bit, all lanes get the same result.
"""

from typing import Any, TypeAlias

from numba import cuda

from rawkern.numba_src.lib.base import Function, Pointer, device, int32, ptx, reused
from rawkern.numba_src.lib.llvm.threads import in_block, shuffle_xor

State: TypeAlias = Any

WARP, WARP_BITS = 32, 5

_arrive_relaxed = ptx("barrier.cluster.arrive.relaxed;")
_arrive, _wait = ptx("barrier.cluster.arrive;"), ptx("barrier.cluster.wait;")


@reused
def make_butterfly(combine: Function) -> Function:
    """`butterfly(state, first, stop)` combines within a warp.

    It does so over the bits of the thread index from `first` up to but without `stop`.
    """

    @device
    def butterfly(state: State, first: int, stop: int) -> State:
        distance = int32(first)
        while distance < min(int32(stop), int32(WARP)):
            state = combine(state, shuffle_xor(state, distance))
            distance = int32(distance * 2)
        return state

    return butterfly


@device
def sync_cluster() -> None:
    """Waits until every block of the cluster runs. Call it once, before the first `combine_row`."""
    _arrive_relaxed()
    _wait()


@reused
def make_combine_row(combine: Function, CLUSTER: int) -> Function:
    """`combine_row(state, slots, lanes)` reduces over a group of neighbouring threads.

    The group is `lanes` threads, or all the threads of CLUSTER blocks of `lanes` each. `slots` is shared
    memory for a state from each warp of the cluster, which no other call may use.
    """
    butterfly = make_butterfly(combine)
    CLUSTERED = CLUSTER > 1

    @device
    def combine_row(state: State, slots: Pointer, lanes: int) -> State:
        state = butterfly(state, int32(1), int32(lanes))
        if lanes <= WARP:
            return state

        # Every warp writes its state to the shared memory of each block.
        warp, place = cuda.threadIdx.x >> WARP_BITS, cuda.threadIdx.x & (WARP - 1)
        warps = int32((lanes >> WARP_BITS) * CLUSTER)
        if CLUSTERED:
            if place < CLUSTER:
                in_block(slots, place)[(cuda.blockIdx.x & (CLUSTER - 1)) * (lanes >> WARP_BITS) + warp] = (
                    state
                )
            _arrive()
            _wait()
        else:
            if place == 0:
                slots[warp] = state
            cuda.syncthreads()

        # Every warp combines those of its group.
        state = slots[(warp & -warps) + (place & (warps - 1))]
        if CLUSTERED:
            for following in range(WARP, warps, WARP):
                state = combine(state, slots[following + place])
        return butterfly(state, int32(1), warps)

    return combine_row


@reused
def make_combine_column(combine: Function, THREADS: int) -> Function:
    """`combine_column(state, slots, across)` reduces over threads that lie `across` apart.

    `slots` is shared memory for a state from each thread, and is free again on return.
    """
    butterfly = make_butterfly(combine)

    @device
    def combine_column(state: State, slots: Pointer, across: int) -> State:
        state = butterfly(state, across, WARP)
        apart = max(int32(across), int32(WARP))
        if apart == THREADS:
            return state

        slots[cuda.threadIdx.x] = state
        cuda.syncthreads()
        first, following = cuda.threadIdx.x & (apart - 1), apart
        state = slots[first]
        while following < THREADS:
            state = combine(state, slots[first + following])
            following = int32(following + apart)
        cuda.syncthreads()
        return state

    return combine_column

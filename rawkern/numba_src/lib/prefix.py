"""Warp-level exclusive scans, which combine states in a fixed order."""

from numba import cuda

from rawkern.numba_src.lib.base import Function, device, int32, reused, select, unrolled
from rawkern.numba_src.lib.block_reduce import WARP_BITS, State
from rawkern.numba_src.lib.llvm.threads import shuffle_xor


@reused
def on_numbers(function: Function) -> Function:
    """Wrap a generated scalar function, which takes and returns tuples, as a function of two numbers."""
    return device(lambda a, b: function((a, b), ())[0])


@reused
def make_scan_warp(combine: Function) -> Function:
    @device
    def scan_warp(state: State, identity: State, first: int, stop: int) -> tuple[State, State]:
        """Scan within a warp, and return the combined states of the earlier lanes and of all.

        Scans within a warp, over the bits of the thread index from `first` up to but without `stop`. It has
        no branch, so that the shuffles of several calls overlap.
        """
        before = identity
        for k in unrolled(WARP_BITS):
            other = shuffle_xor(state, 1 << k)
            bit = int32(1 << k & (stop - first))
            before = select(int32(cuda.threadIdx.x & bit), combine(other, before), before)
            state = select(bit, combine(state, other), state)
        return before, state

    return scan_warp

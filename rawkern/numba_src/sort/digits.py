"""What the sorting kernels share: keys, their 8-bit digits, and counting within a block.

The kernels move an element's bits unchanged. The scalar function `encode` makes a key of them: an
unsigned number whose order is the wanted one. Its run-time scalars say which, so that all dtypes of
one size share a kernel, in both directions. A block has one thread for each value of a digit.
"""

from typing import NamedTuple

from numba import cuda

from rawkern.numba_src.lib.base import (
    Function,
    Pointer,
    Type,
    device,
    int32,
    ptx,
    reused,
    shared_address,
    unrolled,
)
from rawkern.numba_src.lib.block_reduce import WARP, WARP_BITS
from rawkern.numba_src.lib.prefix import make_scan_warp

DIGIT_BITS = 8
RADIX = THREADS = 1 << DIGIT_BITS
WARPS = THREADS // WARP

sync_warp = ptx("bar.warp.sync -1;")
_add_one = ptx("red.shared.add.u32 [$at], 1;", at="r")


@reused
def make_key_of(encode: Function) -> Function:
    """`key_of(bits, order)` turns an element's bits into its sort key."""
    return device(lambda bits, order: encode((bits,), order)[0])


@device
def digit_of(key: int, shift: int) -> int:
    return int32(int32(key >> shift) & (RADIX - 1))


@device
def increment(counter: Pointer) -> None:
    """Adds 1 to a counter in shared memory."""
    _add_one(shared_address(counter))


class Earlier(NamedTuple):
    """The sums of a count over the earlier warps, and over this warp's earlier lanes."""

    warps: int
    lanes: int


@reused
def make_scan_block(Count: Type) -> Function:
    scan_warp = make_scan_warp(device(lambda a, b: Count(a + b)))

    @device
    def scan_block(count: int, slots: Pointer) -> Earlier:
        """An exclusive prefix sum over the block.

        `slots` is shared memory for a count from each warp, and is free again after the next barrier.
        """
        lanes, total = scan_warp(count, Count(0), int32(1), int32(WARP))
        warp, warps = int32(cuda.threadIdx.x >> WARP_BITS), Count(0)
        if cuda.threadIdx.x & (WARP - 1) == 0:
            slots[warp] = total
        cuda.syncthreads()
        for w in unrolled(WARPS - 1):
            if w < warp:
                warps = Count(warps + slots[w])
        return Earlier(warps, lanes)

    return scan_block

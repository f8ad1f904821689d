"""Ballots: a word with a bit for each lane of a warp. Every lane must make the calls that vote or shuffle."""

from numba import cuda

from rawkern.numba_src.lib.base import device, int32, ptx
from rawkern.numba_src.lib.block_reduce import WARP

count_bits = ptx("popc.b32 $result, $word;", returns="r", pure=True, word="r")
# The word that another lane holds.
from_lane = ptx("shfl.sync.idx.b32 $result, $word, $lane, 31, -1;", returns="r", word="r", lane="r")


@device
def ballot(test: bool) -> int:
    """The lanes for which `test` holds, as bits."""
    return int32(cuda.ballot_sync(-1, test))


@device
def count_earlier(lanes: int) -> int:
    """How many of `lanes` come before this one."""
    return count_bits(lanes & ~(-1 << (cuda.threadIdx.x & (WARP - 1))))

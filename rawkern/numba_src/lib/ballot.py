"""Ballots: a word with a bit for each lane of a warp. Every lane must make the calls that vote or shuffle."""

from numba import cuda

from rawkern.numba_src.lib.base import device, int32, ptx, uint32
from rawkern.numba_src.lib.block_reduce import WARP, make_butterfly
from rawkern.numba_src.lib.llvm.ptx import cuda_arch

count_bits = ptx("popc.b32 $result, $word;", returns="r", pure=True, word="r")
# The word that another lane holds.
from_lane = ptx("shfl.sync.idx.b32 $result, $word, $lane, 31, -1;", returns="r", word="r", lane="r")
_largest = ptx("redux.sync.max.u32 $result, $word, -1;", returns="r", word="r")
_largest_by_shuffles = make_butterfly(device(lambda a, b: max(a, b)))


@device
def ballot(test: bool) -> int:
    """The lanes for which `test` holds, as bits."""
    return int32(cuda.ballot_sync(-1, test))


@device
def count_earlier(lanes: int) -> int:
    """How many of `lanes` come before this one."""
    return count_bits(lanes & ~(-1 << (cuda.threadIdx.x & (WARP - 1))))


@device
def largest_in_warp(word: int) -> int:
    """The largest of the lanes' words, as uint32: one instruction from sm_80 on."""
    return uint32(_largest(word)) if cuda_arch() >= 800 else _largest_by_shuffles(uint32(word), 1, WARP)

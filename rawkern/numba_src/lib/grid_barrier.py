"""A barrier for the blocks along x of a cooperative launch. It makes their stores visible to each other."""

from numba import cuda

from rawkern.numba_src.lib.base import Pointer, device, int32, ptx, select

_arrive = ptx("atom.release.gpu.global.add.u32 $result, [$at], $share;", returns="r", at="l", share="r")
_arrived = ptx("ld.acquire.gpu.global.b32 $result, [$at];", returns="r", at="l")


@device
def sync_blocks(counter: Pointer, blocks: int) -> None:
    """`counter` starts as zero. The blocks' arrivals add up to bit 31, which flips and needs no reset."""
    cuda.syncthreads()
    if blocks == 1:
        return
    if cuda.threadIdx.x == 0:
        before = _arrive(counter, select(cuda.blockIdx.x == 0, int32(-(2**31) - (blocks - 1)), int32(1)))
        while int32(before ^ _arrived(counter)) >= 0:
            pass
    cuda.syncthreads()

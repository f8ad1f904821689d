"""What rk.jit's kernels are printed on. Its compiler knows every layout, and so needs few helpers."""

from rawkern.numba_src.lib.base import device, ptx, select
from rawkern.numba_src.lib.block_reduce import shuffle_xor
from rawkern.numba_src.lib.cp_async import copy_commit, copy_wait, make_copy_async
from rawkern.numba_src.lib.llvm.elements import to_bits
from rawkern.numba_src.lib.llvm.ptx import cuda_arch, grid_constant_tensor_maps
from rawkern.numba_src.lib.mbarrier import barrier_expect
from rawkern.numba_src.lib.mma import load_matrices, make_mma, round_to_tf32
from rawkern.numba_src.lib.philox import philox
from rawkern.numba_src.lib.pipeline import (
    Pipeline,
    full_barrier,
    next_position,
    open_pipeline,
    release_stage,
    stage_at,
    wait_empty,
    wait_full,
)
from rawkern.numba_src.lib.tma import fence_async_proxy, prefetch_map, tma_load
from rawkern.numba_src.lib.wgmma import (
    fence_operand_words,
    fence_operands,
    make_wgmma,
    make_wgmma_rs,
    warp_index,
    wgmma_commit,
    wgmma_fence,
    wgmma_wait,
)

__all__ = [  # noqa: RUF022
    "trap", "elect_one", "maximum_float32", "minimum_float32", "shuffle_xor", "to_bits", "philox",
    "copy_commit", "copy_wait", "make_copy_async", "load_matrices", "make_mma", "round_to_tf32",
    "Pipeline", "barrier_expect", "full_barrier", "next_position", "open_pipeline",
    "release_stage", "stage_at", "wait_empty", "wait_full",
    "fence_async_proxy", "grid_constant_tensor_maps", "prefetch_map", "tma_load",
    "fence_operand_words", "fence_operands", "make_wgmma", "make_wgmma_rs", "warp_index",
    "wgmma_commit", "wgmma_fence", "wgmma_wait",
]  # fmt: skip

trap = ptx("trap;")  # ends the kernel with an error
# Picks one lane of a whole warp. The assembler then keeps what that lane does in uniform registers.
elect_one = ptx("{ .reg .pred p; elect.sync _|p, 0xFFFFFFFF; selp.b32 $result, 1, 0, p; }", returns="r")
_maximum = ptx("max.NaN.f32 $result, $a, $b;", returns="f", pure=True, a="f", b="f")
_minimum = ptx("min.NaN.f32 $result, $a, $b;", returns="f", pure=True, a="f", b="f")


@device
def maximum_float32(a: float, b: float) -> float:
    """The larger of two values, or NaN if either is: one instruction from sm_80 on."""
    return _maximum(a, b) if cuda_arch() >= 800 else select((a > b) | (a != a), a, b)


@device
def minimum_float32(a: float, b: float) -> float:
    return _minimum(a, b) if cuda_arch() >= 800 else select((a < b) | (a != a), a, b)

"""Hopper's tensor cores (sm_90a): four warps add a 64 x 16 by 16 x N product to their registers.

Operands lie in shared memory as swizzled boxes of BOX x BOX half-precision elements, one after another along
m or n. A box's rows run along k, or else along m or n. Of the accumulators, warp w holds rows 16 w to 16 w +
15, and its lane l holds acc[4 j + 2 h + i] for row 8 h + l / 4, column 8 j + 2 (l % 4) + i. float32 operands
are cut short to tf32, and the sums of 8-bit integers wrap around at 32 bits. The rows of both must run along
k, and a slice of 32 bytes holds 8 or 32 values.
"""

from numba import cuda

from rawkern.numba_src.lib.base import (
    Function,
    Pointer,
    Type,
    advance,
    device,
    float32,
    int32,
    ptx,
    size_of,
    uint32,
    unrolled,
)
from rawkern.numba_src.lib.tma import SWIZZLE_BYTES, swizzled

WARPGROUP, WGMMA_M, WGMMA_K = 128, 64, 16
BOX = SWIZZLE_BYTES // 2
BOX_BYTES = BOX * SWIZZLE_BYTES
_LAYOUT = (
    1 << 62  # the 128-byte swizzle
    | 8 * SWIZZLE_BYTES // 16 << 32  # from eight rows to the next eight
    | BOX_BYTES // 16 << 16  # from box to box
)

# A warpgroup shrinks or grows its threads' share of the block's registers.
shrink_registers = ptx("setmaxnreg.dec.sync.aligned.u32 $count;", count="n")
grow_registers = ptx("setmaxnreg.inc.sync.aligned.u32 $count;", count="n")
# A fence comes before a batch of wgmmas, and a commit makes them a group.
wgmma_fence = ptx("wgmma.fence.sync.aligned;")
wgmma_commit = ptx("wgmma.commit_group.sync.aligned;")
# Waits for all but the last `pending` groups.
wgmma_wait = ptx("wgmma.wait_group.sync.aligned $pending;", pending="n")

_first_lanes = ptx("shfl.sync.idx.b32 $result, $value, 0, 31, -1;", returns="r", value="r")
_fence_float, _fence_word = ptx("", value="+f*1"), ptx("", value="+r*1")
_store_matrices = ptx("stmatrix.sync.aligned.m8n8.x4.shared.b16 [$row], $words;", row="r", words="r*4")


@device
def warp_index() -> int:
    """This warp's index in its block.

    The shuffle shows the assembler that a whole warp agrees, so what follows uses uniform registers.
    """
    return _first_lanes(cuda.threadIdx.x >> 5)


@device
def smem_descriptor(address: int, slice: int, along_k: bool) -> int:
    """The shared-memory descriptor of the `slice`th 32 bytes of k in the boxes at `address`."""
    skipped = slice * WGMMA_K * (2 if along_k else SWIZZLE_BYTES)
    return _LAYOUT | uint32((address >> 4 & 0x3FFF) + (skipped >> 4))


@device
def fence_operands(acc: Pointer, count: int) -> None:
    """Keep the compiler from reading accumulators before the wgmma_wait that precedes this call."""
    for i in unrolled(count):
        _fence_float(advance(acc, i))


@device
def fence_operand_words(words: Pointer, count: int) -> None:
    """The same for integers. It also keeps an operand from being written after a wgmma_fence that follows."""
    for i in unrolled(count):
        _fence_word(advance(words, i))


def _make_form(element: Type, N: int, a: str, *along_k: bool) -> Function:
    assert size_of(element) == 2 or all(along_k)
    if size_of(element) == 1:
        shape, rest = "k32.s32.s8.s8" if element.signed else "k32.s32.u8.u8", ""
    elif element == float32:
        shape, rest = "k8.f32.tf32.tf32", ", 1, 1"
    else:
        shape, rest = f"k16.f32.{element}.{element}", ", 1, 1" + "".join(f", {not it:d}" for it in along_k)
    return ptx(
        "{ .reg .pred p; setp.ne.b32 p, $add, 0;"
        f" wgmma.mma_async.sync.aligned.m64n{N}{shape} $acc, $a, $b, p{rest}; }}",
        acc=f"+{'r' if size_of(element) == 1 else 'f'}*{N // 2}",
        a=a,
        b="l",
        add="r",
    )


def make_wgmma(element: Type, N: int, A_ALONG_K: bool, B_ALONG_K: bool) -> Function:
    """`wgmma(acc, a, b, add)` starts acc = a @ b or, if `add`, acc += a @ b. It runs on until a wait."""
    return _make_form(element, N, "l", A_ALONG_K, B_ALONG_K)


def make_wgmma_rs(element: Type, N: int, B_ALONG_K: bool) -> Function:
    """Like wgmma, with a in four int32 registers, which must not change until the wait.

    In lane l, a[2 j + h] is the word l % 4 of the jth 16 bytes of row 8 h + l / 4. So halves lie just as
    pairs of accumulators do.
    """
    return _make_form(element, N, "r*4", B_ALONG_K)


@device
def pair_at(i: int, top: int, left: int) -> tuple[int, int]:
    """The row and column of this thread's acc[2 i], where its warp's corner is (top, left)."""
    lane = cuda.threadIdx.x & 31
    return int32(top + i % 2 * 8 + (lane >> 2)), int32(left + i // 2 * 8 + (lane & 3) * 2)


@device
def store_fragments(box: int, words: Pointer, columns: int, left: int) -> None:
    """Put a warp's 16 x `columns` elements in a swizzled box, from column `left` on.

    words[i] holds the pair from acc[2 i].
    """
    lane = cuda.threadIdx.x & 31
    for j in unrolled(columns // 16):
        _store_matrices(box + swizzled(lane & 15, (left >> 3) + 2 * j + (lane >> 4)), advance(words, 4 * j))

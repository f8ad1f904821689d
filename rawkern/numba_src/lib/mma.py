"""The tensor cores of sm_80 and later: one warp adds a 16 x k by k x 8 product to its registers.

k is 32 for 8-bit integers, 16 for halves, and 8 for float64 and for float32, which is cut short to tf32. An
operand comes as fragments: 32-bit words, or float64 values. Four of them make a chunk of k. In lane l,
a[2 j + h] is number l % 4 of the jth chunk of row 8 h + l / 4, and b[j] is the same of column l / 4. It holds
acc[2 h + i] for row 8 h + l / 4, column 2 (l % 4) + i.
"""

from rawkern.numba_src.lib.base import (
    Function,
    Pointer,
    Type,
    advance,
    device,
    float32,
    float64,
    int32,
    ptx,
    size_of,
    unrolled,
)
from rawkern.numba_src.lib.llvm.ptx import cuda_arch

MMA_M, MMA_N = 16, 8

_LOAD = "ldmatrix.sync.aligned.m8n8.x4{}.shared.b16 $result, [$row];"
_load_plain = ptx(_LOAD.format(""), returns="r*4", row="r")
_load_transposed = ptx(_LOAD.format(".trans"), returns="r*4", row="r")
_round_to_even = ptx("cvt.rn.tf32.f32 $result, $value;", returns="r", pure=True, value="f")
_round_away = ptx("cvt.rna.tf32.f32 $result, $value;", returns="r", pure=True, value="f")


def mma_k(element: Type) -> int:
    return max(32 // size_of(element), 8)


def fragment_type(element: Type) -> Type:
    return float64 if element == float64 else int32


@device
def load_matrices(words: Pointer, row: int, transposed: bool) -> None:
    """Load four matrices of 8 rows of 16 bytes. Lane 8 i + r names row r of matrix i.

    Lane l gets in words[i] the word l % 4 of row l / 4, or of the transpose of those 8 x 8 halves.
    """
    words[0], words[1], words[2], words[3] = _load_transposed(row) if transposed else _load_plain(row)


@device
def round_to_tf32(value: float) -> int:
    """The nearest tf32 value, as the bits of a float32."""
    return _round_to_even(value) if cuda_arch() >= 900 else _round_away(value)


def _instruction(shape: str, types: str, acc: str, a: str, b: str) -> Function:
    return ptx(f"mma.sync.aligned.{shape}.row.col.{types} $acc, $a, $b, $acc;", acc=acc, a=a, b=b)


_whole_doubles = _instruction("m16n8k8", "f64.f64.f64.f64", "+d*4", "d*4", "d*2")
_quarter_doubles = _instruction("m8n8k4", "f64.f64.f64.f64", "+d*2", "d*1", "d*1")


@device
def _mma_doubles(acc: Pointer, a: Pointer, b: Pointer) -> None:
    if cuda_arch() >= 900:
        _whole_doubles(acc, a, b)
    else:
        for i in unrolled(4):
            _quarter_doubles(advance(acc, i % 2 * 2), advance(a, i), advance(b, i // 2))


def make_mma(element: Type) -> Function:
    """`mma(acc, a, b)` adds a @ b to the accumulators."""
    if element == float64:
        return _mma_doubles
    if size_of(element) == 1:
        types = "s32.s8.s8.s32" if element.signed else "s32.u8.u8.s32"
        return _instruction("m16n8k32", types, "+r*4", "r*4", "r*2")
    name = "tf32" if element == float32 else element
    return _instruction(f"m16n8k{mma_k(element)}", f"f32.{name}.{name}.f32", "+f*4", "r*4", "r*2")


def make_mma_one_chunk(element: Type) -> Function:
    """`mma` for a single chunk of halves, which is 8 values of k."""
    return _instruction("m16n8k8", f"f32.{element}.{element}.f32", "+f*4", "r*2", "r*1")

"""The element types, and NumPy's promotion rules extended to bfloat16."""

import functools
from collections.abc import Callable, Iterable, Sequence
from typing import Any, TypeAlias

import ml_dtypes
import numpy as np

DType: TypeAlias = np.dtype[Any]
# What takes part in promotion: a dtype, or `int`, `float` or `complex` for a weak Python scalar.
Promotable: TypeAlias = DType | type

BOOL: DType = np.dtype(np.bool_)
INT8, INT16, INT32, INT64 = (np.dtype(f"i{size}") for size in (1, 2, 4, 8))
UINT8, UINT16, UINT32, UINT64 = (np.dtype(f"u{size}") for size in (1, 2, 4, 8))
FLOAT16, FLOAT32, FLOAT64 = (np.dtype(f"f{size}") for size in (2, 4, 8))
COMPLEX64, COMPLEX128 = (np.dtype(f"c{size}") for size in (8, 16))
BFLOAT16: DType = np.dtype(ml_dtypes.bfloat16)

BYTES, HALVES = (INT8, UINT8), (FLOAT16, BFLOAT16)
FLOATS = (*HALVES, FLOAT32, FLOAT64)
INTEGERS = (INT8, INT16, INT32, INT64, UINT8, UINT16, UINT32, UINT64)
ALL = (BOOL, *INTEGERS, *FLOATS)  # that kernels know
COMPLEX = (COMPLEX64, COMPLEX128)
_CANONICAL = {dtype: dtype for dtype in (*ALL, *COMPLEX)}


def as_dtype(dtype: Any) -> DType:
    """The supported dtype that `dtype` names, in this machine's byte order."""
    named = np.dtype(dtype)
    found = _CANONICAL.get(named if named.isnative else named.newbyteorder("="))
    if found is None:
        raise TypeError(f"dtype {named} is not supported: use one of {', '.join(map(str, _CANONICAL))}")
    return found


def is_float(dtype: DType) -> bool:
    return dtype in FLOATS


def part_of(dtype: DType) -> DType:
    """The type of a complex number's parts. A real type is its own."""
    return dtype if dtype.kind != "c" else FLOAT32 if dtype.itemsize == 8 else FLOAT64


def refuse_complex(what: str, dtypes: Iterable[DType]) -> None:
    for dtype in dtypes:
        if dtype.kind == "c":
            raise TypeError(f"{what} takes real numbers, not {dtype}: use .real and .imag")


def compute_dtype(dtype: DType) -> DType:
    """The type that holds a value of `dtype` in registers."""
    return FLOAT32 if dtype in HALVES else dtype


def unsigned(itemsize: int) -> DType:
    return as_dtype(f"u{itemsize}")


def _like_float16(
    rule: Callable[[list[Promotable]], Sequence[DType]], kinds: Sequence[Promotable]
) -> tuple[DType, ...]:
    """Apply a NumPy type rule with bfloat16 in the place of float16. The two together give float32."""
    present = [kind for kind in kinds if isinstance(kind, np.dtype)]
    if BFLOAT16 not in present:
        return tuple(map(as_dtype, rule(list(kinds))))
    stand_in = FLOAT32 if FLOAT16 in present else FLOAT16
    found = rule([stand_in if isinstance(kind, np.dtype) and kind == BFLOAT16 else kind for kind in kinds])
    return tuple(BFLOAT16 if dtype == FLOAT16 else as_dtype(dtype) for dtype in found)


@functools.lru_cache(maxsize=1024, typed=True)
def result_type(*kinds: Promotable) -> DType:
    def rule(kinds: list[Promotable]) -> list[DType]:
        return [np.result_type(*(kind() if isinstance(kind, type) else kind for kind in kinds))]

    return _like_float16(rule, kinds)[0]


def ufunc_signature(ufunc: np.ufunc, kinds: Sequence[Promotable]) -> tuple[DType, ...]:
    """The operand and result dtypes of the loop that NumPy picks for `ufunc`."""
    if all(isinstance(kind, type) for kind in kinds):
        kinds = [np.dtype(kind) for kind in kinds]
    try:
        return _like_float16(lambda kinds: ufunc.resolve_dtypes((*kinds, *[None] * ufunc.nout)), kinds)
    except TypeError as error:
        names = " and ".join(getattr(kind, "__name__", str(kind)) for kind in kinds)
        raise TypeError(f"{ufunc.__name__} is not supported for {names}: {error}") from None


@functools.cache
def check_same_kind(result: DType, out: DType) -> None:
    """Refuse to store `result` in an `out` of a lower kind, as NumPy does."""
    if not np.can_cast(compute_dtype(result), compute_dtype(out), "same_kind"):
        raise TypeError(f"cannot cast the result from {result} to out's {out} with casting rule 'same_kind'")

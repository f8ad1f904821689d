"""NumPy's elementwise functions."""

import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from rawkern._api.operands import as_operand
from rawkern._api.transforms.fused import Operation
from rawkern._array import Array
from rawkern._core import dtypes
from rawkern._core.dtypes import DType
from rawkern._dispatch import call
from rawkern._ops.elementwise import ASTYPE, CLIP, COPY, ERF, ERFC, ROUND, UFUNCS, WHERE
from rawkern._scalar import functions
from rawkern._scalar.tracer import Traced, Tracer, kind_of


class Ufunc(Operation):
    # `numpy_dispatch` sets these where there is a kernel for them.
    reduce: Callable[..., Array]
    accumulate: Callable[..., Array]
    at: Callable[..., None]

    def __init__(self, name: str) -> None:
        self.nin, self.nout = getattr(np, name).nin, getattr(np, name).nout
        operands = "x" if self.nin == 1 else "x1, x2"
        doc = f"{name}({operands}, /, out=None, *, dtype=None)\n\nAs `numpy.{name}`, in one kernel."
        super().__init__(UFUNCS[name], doc, dtype=None)

    def __call__(self, *args: Any, out: Any = None, dtype: Any = None) -> Any:  # type: ignore[override]
        if len(args) != self.nin:
            if len(args) != self.nin + self.nout or out is not None:
                raise TypeError(
                    f"{self.__name__} takes {self.nin} operands and then out, not {len(args)} arguments"
                )
            args, out = args[: self.nin], args[self.nin :]
        if dtype is None:
            return super().__call__(*args, out=out)
        return super().__call__(*args, out=out, dtype=dtypes.as_dtype(dtype))


ufuncs = {name: Ufunc(name) for name in UFUNCS}

erf = Operation(ERF, "erf(x, out=None)\n\nThe error function.")
erfc = Operation(ERFC, "erfc(x, out=None)\n\n1 - erf(x), without its cancellation.")
_where = Operation(WHERE)
_clip = Operation(CLIP)
_round = Operation(ROUND, decimals=0)


def where(condition: Any, x: Any, y: Any, /, *, out: Any = None) -> Array:
    """`x` where `condition` holds, and `y` elsewhere."""
    return _where(condition, x, y, out=out)


def clip(
    x: Any, /, min: Any = None, max: Any = None, out: Any = None, *, a_min: Any = None, a_max: Any = None
) -> Array:
    """`x` limited to the range from `min` to `max`. None leaves a side open, and NaN stays NaN."""
    return _clip(x, a_min if min is None else min, a_max if max is None else max, out=out)


def round(x: Any, /, decimals: int = 0, out: Any = None) -> Array:
    """`x` rounded to `decimals` places, with halves going to the even neighbour."""
    return _round(x, out=out, decimals=operator.index(decimals))


def astype(x: Any, dtype: Any, /, *, copy: bool = True, order: str = "K") -> Array:
    """`x` converted to `dtype`. Floats go to integers by truncation."""
    if isinstance(x, Traced):
        return functions.astype(x, dtype)  # type: ignore[return-value]
    x, dtype = as_operand(x), dtypes.as_dtype(dtype)
    if not copy and x.dtype == dtype and order == "K":
        return x
    return call(ASTYPE, (x,), dtype, order)


def copy(x: Any, order: str = "K") -> Array:
    """A dense copy: in C or Fortran order, or for "K" in the order that `x` has in memory."""
    if isinstance(x, Tracer):  # one element, in a block program or an activation
        return x.copy()  # type: ignore[return-value]
    x = as_operand(x)
    return call(COPY, (x,), x.dtype, order)


def result_type(*arrays_and_dtypes: Any) -> DType:
    """The dtype that promotion gives these arrays, dtypes and Python scalars."""

    def kind(item: Any) -> Any:
        if isinstance(item, bool | int | float | complex | Traced):
            return kind_of(item)
        return dtypes.as_dtype(item if isinstance(item, type | str | np.dtype) else item.dtype)

    return dtypes.result_type(*map(kind, arrays_and_dtypes))

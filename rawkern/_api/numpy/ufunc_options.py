"""A ufunc's `where`, `casting` and `order`, which take launches of their own around its kernel."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from rawkern._api.interop.copying import check_casting_rule, copyto
from rawkern._api.interop.placement import on_operands_gpu
from rawkern._api.numpy.elementwise import astype, lies_in, result_type
from rawkern._api.numpy.inspection import can_cast
from rawkern._api.numpy.views import broadcast_to
from rawkern._api.operands import as_operand, as_out, as_weak_operand
from rawkern._array import Array
from rawkern._core import dtypes
from rawkern._core.spec import broadcast_shapes
from rawkern._graph.numbers import number_type


def _kind(operand: Any) -> dtypes.Promotable:
    if isinstance(operand, Array):
        return operand.dtype
    kind = number_type(operand)
    return kind if kind in (int, float, complex) else dtypes.as_dtype(kind)


def _check_cast(name: str, what: str, source: Any, target: Any, casting: Any) -> None:
    source = dtypes.result_type(source, target) if isinstance(source, type) else source  # a number is weak
    if not can_cast(source, target, casting):
        raise TypeError(
            f"cannot cast {what} of {name} from {source} to {target} with casting rule {casting!r}"
        )


@on_operands_gpu
def call_with_options(
    name: str,
    run: Callable[..., Any],
    given: Sequence[Any],
    out: Any,
    dtype: Any,
    where: Any,
    casting: Any,
    order: Any,
) -> Any:
    """`run(*operands, dtype=dtype)` is the ufunc without these options."""
    check_casting_rule(casting)
    if order not in ("C", "F", "A", "K"):
        raise ValueError(f"order must be 'C', 'F', 'A' or 'K', not {order!r}")
    ufunc, operands = getattr(np, name), [as_weak_operand(it) for it in given]
    outs = [as_out(it) for it in (out if isinstance(out, tuple) else [out] * ufunc.nout)]
    mask = None if where is True else as_operand(where)
    if mask is not None and mask.dtype != dtypes.BOOL:
        raise TypeError(f"where must hold booleans, not {mask.dtype}")
    arrays = [it for it in operands if isinstance(it, Array)]
    shape = broadcast_shapes(*(it.shape for it in (*arrays, mask, *outs) if it is not None))
    if any(it is not None and it.shape != shape for it in outs):
        raise ValueError(f"out cannot hold a result of shape {shape}")

    kinds = list(map(_kind, operands))
    signature = dtypes.ufunc_signature(ufunc, kinds)
    converts = dtype is not None and signature[-1] != dtype
    if converts and name == "absolute" and dtype.kind == "f" and result_type(*operands).kind == "c":
        raise TypeError(f"absolute of complex numbers cannot give {dtype}: convert them first")
    if converts:
        signature = dtypes.ufunc_signature(ufunc, [dtype] * ufunc.nin)
    for kind, taken in zip(kinds, signature, strict=False):
        _check_cast(name, "an operand", kind, taken, casting)
    for made, target in zip(signature[ufunc.nin :], outs, strict=True):
        _check_cast(name, "the result", made, made if target is None else target.dtype, casting)
    if converts:
        operands = [astype(as_operand(it), dtype, copy=False) for it in operands]

    found = run(*operands, dtype=dtype)
    if order == "A":
        order = "F" if all(lies_in(it, "F") for it in arrays) else "C"
    results = []
    for result, target in zip(found if ufunc.nout > 1 else [found], outs, strict=True):
        if target is not None:
            copyto(target, result, "unsafe", True if mask is None else mask)
        elif result.shape != shape:  # where the mask is false, NumPy leaves any value
            target = broadcast_to(result, shape).copy(order)
        results.append(astype(result, result.dtype, copy=False, order=order) if target is None else target)
    return tuple(results) if ufunc.nout > 1 else results[0]

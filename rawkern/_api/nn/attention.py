"""Attention, and its gradients."""

from __future__ import annotations

import functools
import math
import operator
from typing import Any, Literal, SupportsFloat, TypedDict, Unpack, overload

import numpy as np

from rawkern._api.interop.copying import copyto
from rawkern._api.operands import as_operand, as_out
from rawkern._array import Array
from rawkern._core.spec import ArraySpec, Shape, check_out_shape
from rawkern._dispatch import call
from rawkern._ops.attention import ATTENTION, ATTENTION_BACKWARD
from rawkern._plan.attention.plan import row_order
from rawkern._plan.attention.rules import OPEN, Settings
from rawkern.typing import DeviceArray, DeviceInteger


def check_dropout(p: Any, seed: Any) -> tuple[float, int | Array]:
    """Check both, and return the probability, and the seed as a signed 64-bit word or a device array."""
    if not isinstance(p, SupportsFloat):
        raise TypeError(f"dropout must be a probability, not {p!r}")
    if not 0 <= float(p) < 1:
        raise ValueError(f"dropout must be a probability in [0, 1), not {p}")
    if seed is None:
        if p:
            raise ValueError(f"dropout of {p} needs a seed: an integer, or a device array of one")
        return 0.0, 0
    if isinstance(seed, int | np.integer):
        return float(p), (int(seed) + 2**63) % 2**64 - 2**63
    if not hasattr(seed, "shape"):
        raise TypeError(f"seed must be an integer or a device array of one, not {seed!r}")
    return float(p), as_operand(seed)


def _side(reach: Any) -> int:
    if reach is not None and not hasattr(reach, "__index__"):
        raise TypeError(f"a side of the window must be None or an integer, not {reach!r}")
    if reach is not None and operator.index(reach) < 0:
        raise ValueError(f"a side of the window must be None or at least 0, not {reach}")
    return OPEN if reach is None else min(operator.index(reach), OPEN)


def _settings(
    mask: Any,
    causal: bool,
    query_offset: Any,
    scale: Any,
    window: Any,
    softcap: Any,
    kv_lengths: Any,
    dropout: Any,
    seed: Any,
) -> tuple[list[Array], Settings, list[int]]:
    """Check the keywords, and split them into arrays, the planner's settings and run-time scalars."""
    dropout, seed = check_dropout(dropout, seed)
    if window is not None and (not isinstance(window, tuple | list) or len(window) != 2):
        raise ValueError(f"window must be a pair (left, right), not {window!r}")
    left, right = map(_side, window or (None, None))
    if scale is not None and not math.isfinite(scale):
        raise ValueError(f"scale must be finite, not {scale}")
    if softcap is not None and not 1e-30 < softcap < 1e30:
        raise ValueError(f"softcap must be None or a positive number, from 1e-30 to 1e30, not {softcap}")
    offset = (
        max(min(int(query_offset), 2**31), -(2**31)) if isinstance(query_offset, int | np.integer) else None
    )
    given = {
        "mask": mask,
        "kv_lengths": kv_lengths,
        "query_offset": query_offset if offset is None else None,
        "seed": seed if dropout and not isinstance(seed, int) else None,
    }
    for name, array in given.items():
        if isinstance(array, bool | int | float):
            kinds = "an integer or a device array" if name == "query_offset" else "a device array"
            raise TypeError(f"{name} must be {kinds}, not {array!r}")
    arrays = {name: as_operand(array) for name, array in given.items() if array is not None}
    scale, softcap = (None if number is None else float(number) for number in (scale, softcap))
    settings = Settings(tuple(arrays), left, 0 if causal else right, offset, scale, softcap, dropout)
    return list(arrays.values()), settings, [seed if isinstance(seed, int) else 0]


@functools.lru_cache(maxsize=256)
def _order_of(out: ArraySpec) -> Shape | None:
    """The order in which to lay out the result, so that the kernel can store straight into a dense `out`."""
    return row_order(out) if out.ndim == 4 else None


class _Keywords(TypedDict, total=False):
    """The keywords of `attention` that have no bearing on the type of its result."""

    mask: DeviceArray | None
    causal: bool
    query_offset: DeviceInteger | None
    scale: float | None
    window: tuple[int | None, int | None] | None
    softcap: float | None
    kv_lengths: DeviceArray | None
    dropout: float
    seed: DeviceInteger | None
    out: DeviceArray | None


@overload
def attention(
    q: DeviceArray,
    k: DeviceArray,
    v: DeviceArray,
    *,
    return_lse: Literal[False] = False,
    **keywords: Unpack[_Keywords],
) -> Array: ...
@overload
def attention(
    q: DeviceArray,
    k: DeviceArray,
    v: DeviceArray,
    *,
    return_lse: Literal[True],
    **keywords: Unpack[_Keywords],
) -> tuple[Array, Array]: ...
@overload
def attention(
    q: DeviceArray, k: DeviceArray, v: DeviceArray, *, return_lse: bool, **keywords: Unpack[_Keywords]
) -> Array | tuple[Array, Array]: ...
def attention(
    q: DeviceArray,
    k: DeviceArray,
    v: DeviceArray,
    *,
    mask: DeviceArray | None = None,
    causal: bool = False,
    query_offset: DeviceInteger | None = None,
    scale: float | None = None,
    window: tuple[int | None, int | None] | None = None,
    softcap: float | None = None,
    kv_lengths: DeviceArray | None = None,
    dropout: float = 0.0,
    seed: DeviceInteger | None = None,
    return_lse: bool = False,
    out: DeviceArray | None = None,
) -> Array | tuple[Array, Array]:
    """Compute `softmax(q @ k.T * scale) @ v` exactly, in memory that grows only with the lengths.

    A row with no visible key gives zeros, and an lse of -inf. The result's batch, head and sequence axes lie
    in memory in the order of q's, so heads that were split by a view are merged by a view.

    Args:
        q, k, v: (batch, heads, sequence, size), with any strides and sizes up to 256. `k` and `v` may have
            fewer heads, and `v` another size.
        mask: it broadcasts to (batch, heads, queries, keys). It is bool, where True attends, or is added.
        causal: a query sees no key after its own position.
        query_offset: the first query's position among the keys: an integer, or a device array with one for
            each batch entry. By default it is the number of keys in use minus the queries.
        scale: by default 1 / sqrt(size).
        window: (left, right) lets position p see keys p - left to p + right. None leaves a side open.
        softcap: the scaled scores become softcap * tanh(scores / softcap), before any mask.
        kv_lengths: the keys in use, one count for each batch entry. The other slots may hold anything. A
            count below 0 is taken as 0, and one past the keys as all of them.
        dropout, seed: drops probabilities by their position and the seed, an integer or a device array of
            one.
        return_lse: also return each row's natural log-sum-exp, (batch, heads, queries), in float32 or wider.
        out: an array to store the result in.

    Example:
        >>> q = rk.zeros((1, 1, 2, 1))
        >>> v = rk.asarray([2.0, 4.0]).reshape(q.shape)
        >>> rk.nn.attention(q, q, v, causal=True).tolist()
        [[[[2.0], [3.0]]]]
    """
    operands = [as_operand(x) for x in (q, k, v)]
    extras, settings, words = _settings(
        mask, causal, query_offset, scale, window, softcap, kv_lengths, dropout, seed
    )
    if (target := as_out(out)) is None:
        return call(ATTENTION, operands + extras, settings, bool(return_lse), None, words=words)
    order = _order_of(target._spec)
    if not return_lse:
        return call(ATTENTION, operands + extras, settings, False, order, out=target, words=words)
    result, lse = call(ATTENTION, operands + extras, settings, True, order, words=words)
    check_out_shape(target.shape, result.shape)
    copyto(target, result)
    return target, lse


def attention_backward(
    dout: DeviceArray,
    q: DeviceArray,
    k: DeviceArray,
    v: DeviceArray,
    out: DeviceArray,
    lse: DeviceArray,
    *,
    mask: DeviceArray | None = None,
    causal: bool = False,
    query_offset: DeviceInteger | None = None,
    scale: float | None = None,
    window: tuple[int | None, int | None] | None = None,
    softcap: float | None = None,
    kv_lengths: DeviceArray | None = None,
    dropout: float = 0.0,
    seed: DeviceInteger | None = None,
) -> tuple[Array, Array, Array]:
    """Compute the gradients (dq, dk, dv) of `attention`.

    For half types on Hopper with heads of up to 128, dq is summed in no fixed order, so its last bits may
    differ from run to run. dk and dv always repeat.

    Hide a whole row by False or -inf. A finite mask such as -1e9 leaves `lse` too few digits for that row's
    probabilities, so its `dout` must be 0.

    Args:
        dout: the gradient of `out`.
        q, k, v: the operands that `attention` was given.
        out, lse: what it returned with `return_lse=True`.
        mask, causal, query_offset, scale, window, softcap, kv_lengths, dropout, seed: as it was given them.
    """
    operands = [as_operand(x) for x in (dout, q, k, v, out, lse)]
    extras, settings, words = _settings(
        mask, causal, query_offset, scale, window, softcap, kv_lengths, dropout, seed
    )
    return call(ATTENTION_BACKWARD, operands + extras, settings, words=words)

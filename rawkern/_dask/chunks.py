"""`rk.Array` as the chunk of a Dask array."""

import math
from typing import Any

import dask.array as da
import numpy as np
from dask.array import dispatch
from dask.sizeof import sizeof
from dask.tokenize import normalize_token, tokenize
from dask.utils import typename

from rawkern._api.interop import exchange
from rawkern._api.interop.transfer import asnumpy
from rawkern._api.numpy import creation
from rawkern._api.numpy.concatenation import concatenate
from rawkern._api.numpy.einsum import einsum
from rawkern._api.numpy.quantiles import percentile
from rawkern._api.numpy.views import broadcast_to
from rawkern._array import Array
from rawkern._core.dtypes import as_dtype
from rawkern._core.options import get_options
from rawkern._core.spec import as_axes, reduced_shape


def asarray(x: Any, dtype: Any = None, *, chunks: Any = None) -> da.Array:
    """A Dask array whose chunks are `rk.Array`. Each is uploaded by the worker that first needs it.

    `x` is a Dask array, a device array, or anything that `dask.array.from_array` takes. `chunks` is as in
    Dask. By default a Dask array keeps its own, and for anything else Dask chooses.
    """
    if np.ma.is_masked(x):
        raise TypeError("a masked array would lose its mask: pass x.filled(value)")
    if not isinstance(x, da.Array):
        # By way of the host, so that the scheduler holds no device memory and a worker gets only its part.
        host = asnumpy(x) if isinstance(x, Array) or exchange.is_on_device(x) else x
        x = da.from_array(host, "auto" if chunks is None else chunks)
    elif chunks is not None:
        x = x.rechunk(chunks)
    dtype = as_dtype(x.dtype if dtype is None else dtype)
    # With the options in the name, what one client persists is not mistaken for another's.
    name = f"upload-{tokenize(x, dtype, get_options())}"
    axes = tuple(range(x.ndim))
    meta = creation.empty((0,) * x.ndim, dtype)
    return da.blockwise(creation.asarray, axes, x, axes, dtype, None, name=name, dtype=dtype, meta=meta)


def is_ours(layer: Any) -> bool:
    """Whether a layer of a graph makes an array of our chunks."""
    return (layer.collection_annotations or {}).get("chunk_type") == typename(Array)


def _count(x: Array, axis: Any = None, keepdims: bool = False, dtype: Any = np.float64) -> Array:
    """How many elements each result of a reduction takes in. Dask's own count is a NumPy array."""
    axes = as_axes(axis, x.ndim)
    shape = reduced_shape(x.shape, axes, keepdims)
    count = math.prod(x.shape[at] for at in axes)
    return broadcast_to(creation.full((), count, dtype, device=x.device), shape)


def _einsum(*operands: Any, casting: Any = None, order: Any = None, **keywords: Any) -> Array:
    return einsum(*operands, **keywords)


def _percentiles(x: Array, q: Any, method: Any = "linear") -> tuple[Array | None, int]:
    return percentile(x, q, method=method) if len(x) else None, len(x)


def register() -> None:
    da.register_chunk_type(Array)
    # Without this one, Dask takes a TypeError as its cue to join the chunks in a NumPy array.
    dispatch.concatenate_lookup.register(Array, concatenate)
    dispatch.einsum_lookup.register(Array, _einsum)
    dispatch.empty_lookup.register(Array, creation.empty)
    dispatch.numel_lookup.register(Array, _count)
    dispatch.percentile_lookup.register(Array, _percentiles)
    dispatch.to_numpy_dispatch.register(Array, asnumpy)
    normalize_token.register(Array, lambda x: ("rawkern.Array", normalize_token(asnumpy(x))))
    sizeof.register(Array, lambda x: x.nbytes)

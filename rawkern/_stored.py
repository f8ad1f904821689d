"""Pickled arrays. A pickle names `load_array` in this module, so neither may ever move.

Format 1 is the dtype's name, the shape, and the elements in C order as little-endian bytes.
"""

from typing import Any

import numpy as np

from rawkern._api.interop.transfer import asnumpy, upload
from rawkern._array import Array
from rawkern._core.dtypes import as_dtype, part_of

FORMAT = 1


def reduce_array(x: Array) -> tuple[Any, ...]:
    size = part_of(x.dtype).itemsize
    bits = asnumpy(x).ravel().view(f"u{size}").astype(f"<u{size}", copy=False)
    return load_array, (FORMAT, x.dtype.name, x.shape, bits.tobytes())


def load_array(version: int, *fields: Any) -> Array:
    """Rebuild a pickled array on the current device."""
    if version != FORMAT:
        raise ValueError(
            f"this array was pickled in format {version}, and this rawkern reads {FORMAT}: upgrade it"
        )
    name, shape, data = fields
    dtype = as_dtype(name)
    size = part_of(dtype).itemsize
    bits = np.frombuffer(data, f"<u{size}").astype(f"u{size}", copy=False)
    return upload(bits.view(dtype).reshape(shape))

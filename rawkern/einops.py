"""Importing this module teaches einops about `rk.Array`."""

from typing import Any

from einops._backends import AbstractBackend

import rawkern as rk

__all__: list[str] = []


class _Backend(AbstractBackend):
    """einops finds every subclass by itself. The base class reshapes, transposes and reduces by methods."""

    framework_name = "rawkern"

    def is_appropriate_type(self, tensor: object) -> bool:
        return isinstance(tensor, rk.Array)

    def is_float_type(self, x: rk.Array) -> bool:
        return x.dtype.kind not in "biu"

    def einsum(self, pattern: str, *x: Any) -> rk.Array:
        return rk.einsum(pattern, *x)

    add_axis, concat, tile = staticmethod(rk.expand_dims), staticmethod(rk.concatenate), staticmethod(rk.tile)
    stack_on_zeroth_dimension, to_numpy = staticmethod(rk.stack), staticmethod(rk.asnumpy)

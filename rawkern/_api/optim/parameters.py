"""A tree of parameters, and checking it and its gradients."""

import bisect
import itertools
from typing import Any

from rawkern._api.interop.files import named_leaves
from rawkern._api.numpy.shapes import shares_memory
from rawkern._api.operands import as_operand, check_writeable, is_device_array
from rawkern._array import Array
from rawkern._core import tree
from rawkern._core.dtypes import is_float
from rawkern._dispatch import device_of


def _floats(leaf: Any, what: str) -> Array:
    if not is_device_array(leaf):
        raise TypeError(f"{what} must be an array on the device, not {type(leaf).__name__}")
    x = as_operand(leaf)
    if not is_float(x.dtype):
        raise TypeError(f"{what} must hold real floats, not {x.dtype}")
    return x


def _span(x: Array) -> tuple[int, int]:
    return x._address + x._spec.low, x._address + x._spec.high


class Parameters:
    """`arrays` are the tree's leaves, of which None is not one."""

    def __init__(self, params: Any) -> None:
        leaves: list[Any] = []
        self._structure = tree.flatten(params, leaves)
        self._is_given = [leaf is not None for leaf in leaves]
        named = list(named_leaves(params, ""))
        if not named:
            raise ValueError("there are no parameters to optimize")
        self._names = [f"parameter {name!r}" if name else "the parameter" for name, _ in named]
        self.arrays = [_floats(leaf, name) for name, (_, leaf) in zip(self._names, named, strict=True)]
        self.device = device_of([x._spec for x in self.arrays])
        for x in self.arrays:
            check_writeable(x._spec)
        spans = sorted((*_span(x), at) for at, x in enumerate(self.arrays) if x.size)
        self._refuse_ties(spans)
        self._lows = [low for low, _, _ in spans]
        self._reaches = [0, *itertools.accumulate((high for _, high, _ in spans), max)]

    def _refuse_ties(self, spans: list[tuple[int, int, int]]) -> None:
        for first, (_, high, at) in enumerate(spans):
            for _, _, other in spans[first + 1 : bisect.bisect_left(spans, (high,))]:
                if shares_memory(self.arrays[at], self.arrays[other]):
                    raise ValueError(
                        f"{self._names[at]} and {self._names[other]} share memory: to tie them, keep one in "
                        "the tree, and use it twice in the model"
                    )

    def may_overlap(self, x: Array) -> bool:
        """Whether the bytes that `x` spans meet those of any parameter."""
        low, high = _span(x)
        return self._reaches[bisect.bisect_left(self._lows, high)] > low

    def like(self, values: list[Any]) -> Any:
        """A tree like theirs, with a value for each array."""
        rest = iter(values)
        return tree.unflatten(self._structure, (next(rest) if it else None for it in self._is_given))

    def gradients(self, grads: Any) -> list[Array]:
        """A gradient for each array, from a tree like theirs."""
        found = list(itertools.compress(tree.flatten_like(self._structure, grads, "grads"), self._is_given))
        for at, (leaf, x) in enumerate(zip(found, self.arrays, strict=True)):
            if type(leaf) is not Array or leaf._spec is not x._spec:
                found[at] = leaf = _floats(leaf, f"the gradient of {self._names[at]}")
                device_of([leaf._spec, x._spec])
                if leaf.shape != x.shape:
                    raise ValueError(f"{self._names[at]} has shape {x.shape}, and its gradient {leaf.shape}")
        return found

"""What an array's `.flags` and `.flat` are."""

from collections.abc import Iterator
from typing import Any

from rawkern._api.interop.placement import on_operands_gpu
from rawkern._api.numpy.creation import arange, asarray
from rawkern._api.numpy.elementwise import lies_in
from rawkern._api.numpy.gathers import put
from rawkern._array import Array, restride
from rawkern._graph.trace import flush_trace
from rawkern.typing import ArrayLike, Index

_KEYS = {"C": "c_contiguous", "CONTIGUOUS": "c_contiguous", "F": "f_contiguous", "FORTRAN": "f_contiguous"}
_KEYS |= {"W": "writeable", "A": "aligned"}
_NAMES = ("c_contiguous", "f_contiguous", "writeable", "aligned")


class Flags:
    """An array's layout, under NumPy's names. `writeable` can be switched off, but not on again."""

    __slots__ = ("_x",)
    aligned = True

    def __init__(self, x: Array) -> None:
        self._x = x

    @property
    def c_contiguous(self) -> bool:
        return lies_in(self._x, "C")

    @property
    def f_contiguous(self) -> bool:
        return lies_in(self._x, "F")

    contiguous, fortran = c_contiguous, f_contiguous

    @property
    def writeable(self) -> bool:
        return self._x._spec.writeable

    @writeable.setter
    def writeable(self, value: bool) -> None:
        flush_trace()
        x = self._x
        if value and not self.writeable:
            raise ValueError("a read-only array cannot be made writeable: copy it")
        x._spec = restride(x, x.shape, x._spec.strides, writeable=bool(value))._spec

    def __getitem__(self, key: str) -> bool:
        name = _KEYS.get(key, key.lower())
        if name not in _NAMES:
            raise KeyError(f"an rk.Array has no flag {key!r}")
        return getattr(self, name)

    def __repr__(self) -> str:
        return "\n".join(f"  {name.upper()} : {getattr(self, name)}" for name in _NAMES)


class Flat:
    """An array's elements in C order. Indexing this gives a copy, and a store goes to the array."""

    def __init__(self, x: Array) -> None:
        self.base = x

    def __len__(self) -> int:
        return self.base.size

    def __iter__(self) -> Iterator[Array]:
        return iter(self.copy())

    def copy(self) -> Array:
        return self.base.flatten()

    def __eq__(self, other: Any) -> Any:
        return self.copy() == _elements(other)

    def __ne__(self, other: Any) -> Any:
        return self.copy() != _elements(other)

    def __getitem__(self, index: Index) -> Array:
        return self.base.reshape(-1)[index].copy()

    def __setitem__(self, index: Index, values: ArrayLike) -> None:
        _put_flat(self.base, index, _elements(values))


def _elements(value: Any) -> Any:
    return value.copy() if isinstance(value, Flat) else value


@on_operands_gpu
def _put_flat(x: Array, index: Any, values: Any) -> None:
    put(x, arange(x.size)[index], asarray(values, x.dtype), "clip")

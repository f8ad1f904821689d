"""Array: a buffer on the device, and a view of it."""

from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any, NoReturn, TypeAlias

from rawkern._core.dtypes import DType
from rawkern._core.spec import ArraySpec, Shape, array_spec
from rawkern._runtime.buffers import Buffer

_Method: TypeAlias = Callable[..., "Array"]


class Array:
    """An n-dimensional array on the GPU. Make one with `rk.asarray`, `rk.zeros` and the like.

    Operators and methods follow NumPy's and run rawkern kernels. Slices, `.T` and, where the layout
    allows, `reshape` are views. Nothing is copied to the host but by `rk.asnumpy`, `repr`, `tolist`,
    or `float(x)` and its kin.
    """

    __slots__ = ("__weakref__", "_address", "_buffer", "_spec")
    __module__ = "rawkern"
    __hash__ = None  # type: ignore[assignment]
    __array_priority__ = 0.0  # NumPy's own. Dask reads it from every chunk.

    _spec: ArraySpec
    _buffer: Buffer
    _address: int  # of the first element

    def __init__(self, *args: Any, **keywords: Any) -> None:
        raise TypeError("rk.Array is not made directly: use rk.asarray, rk.empty or rk.zeros")

    @property
    def shape(self) -> Shape:
        return self._spec.shape

    @property
    def dtype(self) -> DType:
        return self._spec.dtype

    @property
    def ndim(self) -> int:
        return len(self._spec.shape)

    @property
    def size(self) -> int:
        return self._spec.size

    @property
    def itemsize(self) -> int:
        return self._spec.dtype.itemsize

    @property
    def nbytes(self) -> int:
        return self.size * self.itemsize

    @property
    def strides(self) -> Shape:
        """In bytes, as in NumPy."""
        return tuple(stride * self.itemsize for stride in self._spec.strides)

    def __len__(self) -> int:
        if not self.shape:
            raise TypeError("len() of a 0-d array")
        return self.shape[0]

    def __iter__(self) -> Iterator["Array"]:
        return map(self.__getitem__, range(len(self)))

    def __array__(self, *args: Any, **keywords: Any) -> NoReturn:
        raise TypeError("an rk.Array is not copied to the host implicitly: use rk.asnumpy(x)")

    if TYPE_CHECKING:  # rawkern._api.numpy.methods adds these, and the methods that __getattr__ stands for
        __getitem__: _Method
        __setitem__: Callable[..., None]
        __add__: _Method
        __radd__: _Method
        __sub__: _Method
        __rsub__: _Method
        __mul__: _Method
        __rmul__: _Method
        __truediv__: _Method
        __rtruediv__: _Method
        __floordiv__: _Method
        __mod__: _Method
        __pow__: _Method
        __rpow__: _Method
        __matmul__: _Method
        __and__: _Method
        __or__: _Method
        __xor__: _Method
        __lshift__: _Method
        __rshift__: _Method
        __lt__: _Method
        __le__: _Method
        __gt__: _Method
        __ge__: _Method
        __neg__: _Method
        __abs__: _Method
        __invert__: _Method
        __float__: Callable[..., float]
        __int__: Callable[..., int]

        def __getattr__(self, name: str) -> Any: ...


def make_array(spec: ArraySpec, buffer: Buffer, address: int) -> Array:
    array = object.__new__(Array)
    array._spec, array._buffer, array._address = spec, buffer, address
    return array


def restride(
    x: Array,
    shape: Shape,
    strides: Shape,
    *,
    skip: int = 0,
    dtype: DType | None = None,
    writeable: bool = True,
) -> Array:
    """A view of the same memory, starting `skip` elements further on. A fused function cannot record it."""
    spec = x._spec
    address = x._address + (skip * spec.dtype.itemsize if 0 not in shape else 0)
    writeable = writeable and spec.writeable
    view = array_spec(
        shape, dtype or spec.dtype, strides, address=address, device=spec.device, writeable=writeable
    )
    return make_array(view, x._buffer, address)


def may_overlap(a: Array, b: Array) -> bool:
    """Whether the byte ranges that two arrays span meet."""
    return max(a._address + a._spec.low, b._address + b._spec.low) < min(
        a._address + a._spec.high, b._address + b._spec.high
    )

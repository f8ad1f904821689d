"""Array: a buffer on the device, and a view of it.

Every layer above this one makes arrays, and yet the methods run the public functions. So they look those up
in `rawkern` when called, which is the one import that goes up the layers.
"""

from __future__ import annotations

import operator
import os
import pickle
from collections.abc import Iterator, Sequence
from types import ModuleType
from typing import IO, Any, Literal, NoReturn, overload

import numpy as np

import rawkern as rk
from rawkern._core.dtypes import DType
from rawkern._core.spec import ArraySpec, Shape, array_spec
from rawkern._runtime.buffers import Buffer
from rawkern.typing import (
    ArrayLike,
    Axes,
    Casting,
    DeviceArray,
    DTypeLike,
    Index,
    IndexMode,
    Integers,
    Mask,
    Operand,
    Order,
    OrderOrKeep,
    Scalar,
    Side,
    StreamLike,
)


class Array:
    """An n-dimensional array on the GPU. Make one with `rk.asarray`, `rk.zeros` and the like.

    Operators and methods follow NumPy's and run rawkern kernels. Slices, `.T` and, where the layout
    allows, `reshape` are views. Unlike in NumPy, so is one element: keep its value with `x[i].copy()`.
    Nothing is copied to the host but by `rk.asnumpy`, `repr`, `tolist`, or `float(x)` and its kin.

    Example:
        >>> x = rk.asarray([[1.0, 2.0], [3.0, 4.0]])
        >>> x[0] = x[1] + x[1]
        >>> x.T
        Array([[6., 3.],
               [8., 4.]])
    """

    __slots__ = ("__weakref__", "_address", "_buffer", "_spec", "_taken")
    __module__ = "rawkern"
    __hash__ = None  # type: ignore[assignment]
    __array_priority__ = 0.0  # NumPy's own. Dask reads it from every chunk.

    _spec: ArraySpec
    _buffer: Buffer
    _address: int  # of the first element
    _taken: int  # when indexing gave this view of one element. Other arrays have none.

    def __new__(cls, shape: Integers, dtype: DTypeLike | None = None, *, order: Order = "C") -> Array:
        """Allocate an array, as calling NumPy's `ndarray` does. See `rk.empty`."""
        return rk.empty(shape, dtype, order)

    @property
    def shape(self) -> Shape:
        """The extent of each axis. Setting it reshapes the array in place, where that needs no copy."""
        return self._spec.shape

    @shape.setter
    def shape(self, shape: Integers) -> None:
        rk._methods.set_shape(self, shape)

    @property
    def dtype(self) -> DType:
        """The type of the elements."""
        return self._spec.dtype

    @property
    def ndim(self) -> int:
        """The number of axes."""
        return len(self._spec.shape)

    @property
    def size(self) -> int:
        """The number of elements."""
        return self._spec.size

    @property
    def itemsize(self) -> int:
        """The bytes in one element."""
        return self._spec.dtype.itemsize

    @property
    def nbytes(self) -> int:
        """The bytes in all the elements."""
        return self.size * self.itemsize

    @property
    def strides(self) -> Shape:
        """The bytes from one element to the next along each axis."""
        return tuple(stride * self.itemsize for stride in self._spec.strides)

    @property
    def device(self) -> rk.Device:
        """The GPU that holds the array."""
        return rk.Device(self._spec.device)

    @property
    def flags(self) -> rk._methods.Flags:
        """Whether the array is `c_contiguous`, `f_contiguous` and `writeable`."""
        return rk._methods.Flags(self)

    def setflags(self, write: bool | None = None) -> None:
        """Make the array read-only, if `write` is False. That cannot be undone."""
        if write is not None:
            self.flags.writeable = write

    # Views

    @property
    def flat(self) -> rk._methods.Flat:
        """The elements in C order, to index, to store in or to iterate over."""
        return rk._methods.Flat(self)

    @flat.setter
    def flat(self, values: ArrayLike) -> None:
        rk._methods.Flat(self)[:] = values

    @property
    def T(self) -> Array:
        """A view with the axes reversed."""
        return rk.permute_dims(self)

    @property
    def mT(self) -> Array:
        """A view with the last two axes exchanged."""
        return rk.matrix_transpose(self)

    @property
    def real(self) -> Array:
        """A view of the real part."""
        return rk.real(self)

    @real.setter
    def real(self, value: ArrayLike) -> None:
        rk.real(self)[...] = value

    @property
    def imag(self) -> Array:
        """A view of the imaginary part or, for a real array, new zeros."""
        return rk.imag(self)

    @imag.setter
    def imag(self, value: ArrayLike) -> None:
        if self.dtype.kind != "c":
            raise TypeError(f"an array of {self.dtype} has no imaginary part to set")
        rk.imag(self)[...] = value

    def __getitem__(self, index: Index, /) -> Array:
        return rk._methods.getitem(self, index)

    def __setitem__(self, index: Index, value: ArrayLike, /) -> None:
        rk._methods.setitem(self, index, value)

    def __len__(self) -> int:
        if not self.shape:
            raise TypeError("len() of a 0-d array")
        return self.shape[0]

    def __iter__(self) -> Iterator[Array]:
        return map(self.__getitem__, range(len(self)))

    def reshape(self, *shape: Integers, order: Order | Literal["A"] = "C", copy: bool | None = None) -> Array:
        """Give the array another shape, as one tuple or as several integers. See `rk.reshape`."""
        return rk.reshape(self, _gathered(shape), order, copy=copy)

    def transpose(self, *axes: Axes) -> Array:
        """Return a view with the `axes` reordered, as one tuple or as several integers, or else reversed."""
        return rk.permute_dims(self, _gathered(axes) if axes else None)

    def ravel(self, order: OrderOrKeep = "C") -> Array:
        """Flatten the array, as a view if it is contiguous. See `rk.ravel`."""
        return rk.ravel(self, order)

    def squeeze(self, axis: Axes = None) -> Array:
        """Return a view without axes of extent 1. See `rk.squeeze`."""
        return rk.squeeze(self, axis)

    def swapaxes(self, axis1: int, axis2: int) -> Array:
        """Return a view with two axes exchanged. See `rk.swapaxes`."""
        return rk.swapaxes(self, axis1, axis2)

    def diagonal(self, offset: int = 0, axis1: int = 0, axis2: int = 1) -> Array:
        """Return a read-only view of a diagonal. See `rk.diagonal`."""
        return rk.diagonal(self, offset, axis1, axis2)

    def view(self, dtype: DTypeLike | None = None) -> Array:
        """See the same bytes as `dtype`. Another item size changes the last axis, which must be dense."""
        return rk._methods.view(self, dtype)

    # Copies and stores

    def astype(
        self, dtype: DTypeLike, order: OrderOrKeep = "K", casting: Casting = "unsafe", *, copy: bool = True
    ) -> Array:
        """Convert the elements, if the rule `casting` allows it. See `rk.astype` and `rk.can_cast`."""
        if casting != "unsafe" and not rk.can_cast(self, np.dtype(dtype), casting):
            raise TypeError(f"cannot cast {self.dtype} to {np.dtype(dtype)} with casting rule {casting!r}")
        return rk.astype(self, dtype, copy=copy, order=order)

    def copy(self, order: OrderOrKeep = "C") -> Array:
        """Copy the array, by default in C order. See `rk.copy`."""
        return rk.copy(self, order)

    def flatten(self, order: OrderOrKeep = "C") -> Array:
        """Copy the elements into a vector, reading them in some `order`. See `rk.ravel`."""
        return rk.reshape(rk._methods.in_reading_order(self, order), -1, copy=True)

    def to_device(self, device: rk.Device, /, *, stream: None = None) -> Array:
        """Copy the array to `device` by way of the host, unless it is there. `stream` must be None."""
        return rk._methods.to_device(self, device, stream=stream)

    def __copy__(self) -> Array:
        return rk.copy(self)

    def __deepcopy__(self, memo: dict[int, object], /) -> Array:
        return rk.copy(self)

    def fill(self, value: ArrayLike) -> None:
        """Set every element to `value`."""
        rk._methods.assign(self, value)

    def put(self, ind: ArrayLike, v: ArrayLike, mode: IndexMode = "raise") -> None:
        """Store values at flat positions. See `rk.put`."""
        rk.put(self, ind, v, mode)

    def sort(
        self,
        axis: int = -1,
        kind: str | None = None,
        order: None = None,
        *,
        stable: bool | None = None,
        descending: bool = False,
    ) -> None:
        """Sort the array in place. See `rk.sort`."""
        rk._methods.check_writeable(self._spec)
        ordered = rk.sort(self, operator.index(axis), kind, order, stable=stable, descending=descending)
        rk._methods.assign(self, ordered)

    def partition(self, kth: Integers, axis: int = -1, kind: str = "introselect", order: None = None) -> None:
        """Partition the array in place. See `rk.partition`."""
        rk._methods.check_writeable(self._spec)
        rk._methods.assign(self, rk.partition(self, kth, operator.index(axis), kind, order))

    # Functions of the array

    def argpartition(
        self, kth: Integers, axis: int | None = -1, kind: str = "introselect", order: None = None
    ) -> Array:
        """Return the indices that partition the array. See `rk.argpartition`."""
        return rk.argpartition(self, kth, axis, kind, order)

    def choose(
        self,
        choices: Sequence[Operand] | DeviceArray,
        out: DeviceArray | None = None,
        mode: IndexMode = "raise",
    ) -> Array:
        """Take each element from the choice that this array names. See `rk.choose`."""
        return rk.choose(self, choices, out, mode)

    def compress(self, condition: Operand, axis: int | None = None, out: DeviceArray | None = None) -> Array:
        """Keep the slices at which a condition holds. See `rk.compress`."""
        return rk.compress(condition, self, axis, out)

    def sum(
        self,
        axis: Axes = None,
        dtype: DTypeLike | None = None,
        out: DeviceArray | None = None,
        keepdims: bool = False,
        initial: Scalar | None = None,
        where: Mask = True,
    ) -> Array:
        """Add up the elements over some axes. See `rk.sum`."""
        return rk.sum(self, axis, dtype, out, keepdims, initial, where)

    def prod(
        self,
        axis: Axes = None,
        dtype: DTypeLike | None = None,
        out: DeviceArray | None = None,
        keepdims: bool = False,
        initial: Scalar | None = None,
        where: Mask = True,
    ) -> Array:
        """Multiply the elements over some axes. See `rk.prod`."""
        return rk.prod(self, axis, dtype, out, keepdims, initial, where)

    def min(
        self,
        axis: Axes = None,
        out: DeviceArray | None = None,
        keepdims: bool = False,
        initial: Scalar | None = None,
        where: Mask = True,
    ) -> Array:
        """Find the smallest element over some axes. See `rk.min`."""
        return rk.min(self, axis, out, keepdims, initial, where)

    def max(
        self,
        axis: Axes = None,
        out: DeviceArray | None = None,
        keepdims: bool = False,
        initial: Scalar | None = None,
        where: Mask = True,
    ) -> Array:
        """Find the largest element over some axes. See `rk.max`."""
        return rk.max(self, axis, out, keepdims, initial, where)

    def mean(
        self,
        axis: Axes = None,
        dtype: DTypeLike | None = None,
        out: DeviceArray | None = None,
        keepdims: bool = False,
        *,
        where: Mask = True,
    ) -> Array:
        """Average the elements over some axes. See `rk.mean`."""
        return rk.mean(self, axis, dtype, out, keepdims, where=where)

    def var(
        self,
        axis: Axes = None,
        dtype: DTypeLike | None = None,
        out: DeviceArray | None = None,
        ddof: float = 0,
        keepdims: bool = False,
        *,
        where: Mask = True,
        mean: Operand | None = None,
        correction: float | None = None,
    ) -> Array:
        """Compute the variance over some axes. See `rk.var`."""
        return rk.var(self, axis, dtype, out, ddof, keepdims, where=where, mean=mean, correction=correction)

    def std(
        self,
        axis: Axes = None,
        dtype: DTypeLike | None = None,
        out: DeviceArray | None = None,
        ddof: float = 0,
        keepdims: bool = False,
        *,
        where: Mask = True,
        mean: Operand | None = None,
        correction: float | None = None,
    ) -> Array:
        """Compute the standard deviation over some axes. See `rk.std`."""
        return rk.std(self, axis, dtype, out, ddof, keepdims, where=where, mean=mean, correction=correction)

    def argmin(
        self, axis: int | None = None, out: DeviceArray | None = None, *, keepdims: bool = False
    ) -> Array:
        """Find the index of the first smallest element. See `rk.argmin`."""
        return rk.argmin(self, axis, out, keepdims=keepdims)

    def argmax(
        self, axis: int | None = None, out: DeviceArray | None = None, *, keepdims: bool = False
    ) -> Array:
        """Find the index of the first largest element. See `rk.argmax`."""
        return rk.argmax(self, axis, out, keepdims=keepdims)

    def any(
        self, axis: Axes = None, out: DeviceArray | None = None, keepdims: bool = False, *, where: Mask = True
    ) -> Array:
        """Say whether any element over some axes is not zero. See `rk.any`."""
        return rk.any(self, axis, out, keepdims, where=where)

    def all(
        self, axis: Axes = None, out: DeviceArray | None = None, keepdims: bool = False, *, where: Mask = True
    ) -> Array:
        """Say whether every element over some axes is not zero. See `rk.all`."""
        return rk.all(self, axis, out, keepdims, where=where)

    def trace(
        self,
        offset: int = 0,
        axis1: int = 0,
        axis2: int = 1,
        dtype: DTypeLike | None = None,
        out: DeviceArray | None = None,
    ) -> Array:
        """Add up a diagonal. See `rk.trace`."""
        return rk.trace(self, offset, axis1, axis2, dtype, out)

    def cumsum(
        self, axis: int | None = None, dtype: DTypeLike | None = None, out: DeviceArray | None = None
    ) -> Array:
        """Compute running sums. See `rk.cumsum`."""
        return rk.cumsum(self, axis, dtype, out)

    def cumprod(
        self, axis: int | None = None, dtype: DTypeLike | None = None, out: DeviceArray | None = None
    ) -> Array:
        """Compute running products. See `rk.cumprod`."""
        return rk.cumprod(self, axis, dtype, out)

    def argsort(
        self,
        axis: int | None = -1,
        kind: str | None = None,
        order: None = None,
        *,
        stable: bool | None = None,
        descending: bool = False,
    ) -> Array:
        """Return the indices that sort the array. See `rk.argsort`."""
        return rk.argsort(self, axis, kind, order, stable=stable, descending=descending)

    def searchsorted(self, v: ArrayLike, side: Side = "left", sorter: ArrayLike | None = None) -> Array:
        """Find where values would go in this sorted vector. See `rk.searchsorted`."""
        return rk.searchsorted(self, v, side, sorter)

    def nonzero(self) -> tuple[Array, ...]:
        """Find the indices of the elements that are not zero. See `rk.nonzero`."""
        return rk.nonzero(self)

    def take(
        self,
        indices: ArrayLike,
        axis: int | None = None,
        out: DeviceArray | None = None,
        mode: IndexMode = "raise",
    ) -> Array:
        """Gather the slices at some indices. See `rk.take`."""
        return rk.take(self, indices, axis, out, mode)

    def repeat(self, repeats: ArrayLike, axis: int | None = None) -> Array:
        """Repeat each slice along an axis. See `rk.repeat`."""
        return rk.repeat(self, repeats, axis)

    def dot(self, b: Operand, out: DeviceArray | None = None) -> Array:
        """Multiply by a vector or a matrix. See `rk.dot`."""
        return rk.dot(self, b, out)

    def clip(
        self,
        min: Operand | None = None,
        max: Operand | None = None,
        out: DeviceArray | None = None,
        *,
        a_min: Operand | None = None,
        a_max: Operand | None = None,
    ) -> Array:
        """Limit each element to a range. See `rk.clip`."""
        return rk.clip(self, min, max, out, a_min=a_min, a_max=a_max)

    def round(self, decimals: int = 0, out: DeviceArray | None = None) -> Array:
        """Round each element, with halves going to the even neighbour. See `rk.round`."""
        return rk.round(self, decimals, out)

    def conjugate(self) -> Array:
        """Negate the imaginary part. A real array is returned as it is."""
        return rk.conjugate(self) if self.dtype.kind == "c" else self

    conj = conjugate

    # Operators

    def __eq__(self, other: object, /) -> Array:  # type: ignore[override]
        return rk.equal._forward(self, other)

    def __ne__(self, other: object, /) -> Array:  # type: ignore[override]
        return rk.not_equal._forward(self, other)

    def __lt__(self, other: Operand, /) -> Array:
        return rk.less._forward(self, other)

    def __le__(self, other: Operand, /) -> Array:
        return rk.less_equal._forward(self, other)

    def __gt__(self, other: Operand, /) -> Array:
        return rk.greater._forward(self, other)

    def __ge__(self, other: Operand, /) -> Array:
        return rk.greater_equal._forward(self, other)

    def __neg__(self) -> Array:
        return rk.negative(self)

    def __pos__(self) -> Array:
        return rk.positive(self)

    def __abs__(self) -> Array:
        return rk.absolute(self)

    def __invert__(self) -> Array:
        return rk.invert(self)

    def __add__(self, other: Operand, /) -> Array:
        return rk.add._forward(self, other)

    def __radd__(self, other: Operand, /) -> Array:
        return rk.add._reflected(self, other)

    def __iadd__(self, other: Operand, /) -> Array:
        return rk.add._in_place(self, other)

    def __sub__(self, other: Operand, /) -> Array:
        return rk.subtract._forward(self, other)

    def __rsub__(self, other: Operand, /) -> Array:
        return rk.subtract._reflected(self, other)

    def __isub__(self, other: Operand, /) -> Array:
        return rk.subtract._in_place(self, other)

    def __mul__(self, other: Operand, /) -> Array:
        return rk.multiply._forward(self, other)

    def __rmul__(self, other: Operand, /) -> Array:
        return rk.multiply._reflected(self, other)

    def __imul__(self, other: Operand, /) -> Array:
        return rk.multiply._in_place(self, other)

    def __truediv__(self, other: Operand, /) -> Array:
        return rk.divide._forward(self, other)

    def __rtruediv__(self, other: Operand, /) -> Array:
        return rk.divide._reflected(self, other)

    def __itruediv__(self, other: Operand, /) -> Array:
        return rk.divide._in_place(self, other)

    def __floordiv__(self, other: Operand, /) -> Array:
        return rk.floor_divide._forward(self, other)

    def __rfloordiv__(self, other: Operand, /) -> Array:
        return rk.floor_divide._reflected(self, other)

    def __ifloordiv__(self, other: Operand, /) -> Array:
        return rk.floor_divide._in_place(self, other)

    def __mod__(self, other: Operand, /) -> Array:
        return rk.remainder._forward(self, other)

    def __rmod__(self, other: Operand, /) -> Array:
        return rk.remainder._reflected(self, other)

    def __imod__(self, other: Operand, /) -> Array:
        return rk.remainder._in_place(self, other)

    def __and__(self, other: Operand, /) -> Array:
        return rk.bitwise_and._forward(self, other)

    def __rand__(self, other: Operand, /) -> Array:
        return rk.bitwise_and._reflected(self, other)

    def __iand__(self, other: Operand, /) -> Array:
        return rk.bitwise_and._in_place(self, other)

    def __or__(self, other: Operand, /) -> Array:
        return rk.bitwise_or._forward(self, other)

    def __ror__(self, other: Operand, /) -> Array:
        return rk.bitwise_or._reflected(self, other)

    def __ior__(self, other: Operand, /) -> Array:
        return rk.bitwise_or._in_place(self, other)

    def __xor__(self, other: Operand, /) -> Array:
        return rk.bitwise_xor._forward(self, other)

    def __rxor__(self, other: Operand, /) -> Array:
        return rk.bitwise_xor._reflected(self, other)

    def __ixor__(self, other: Operand, /) -> Array:
        return rk.bitwise_xor._in_place(self, other)

    def __lshift__(self, other: Operand, /) -> Array:
        return rk.left_shift._forward(self, other)

    def __rlshift__(self, other: Operand, /) -> Array:
        return rk.left_shift._reflected(self, other)

    def __ilshift__(self, other: Operand, /) -> Array:
        return rk.left_shift._in_place(self, other)

    def __rshift__(self, other: Operand, /) -> Array:
        return rk.right_shift._forward(self, other)

    def __rrshift__(self, other: Operand, /) -> Array:
        return rk.right_shift._reflected(self, other)

    def __irshift__(self, other: Operand, /) -> Array:
        return rk.right_shift._in_place(self, other)

    def __pow__(self, other: Operand, /) -> Array:
        return rk._methods.power(self, other)

    def __rpow__(self, other: Operand, /) -> Array:
        return rk.power._reflected(self, other)

    def __ipow__(self, other: Operand, /) -> Array:
        return rk._methods.power(self, other, in_place=True)

    def __divmod__(self, other: Operand, /) -> tuple[Array, Array]:
        return rk.divmod._forward(self, other)

    def __rdivmod__(self, other: Operand, /) -> tuple[Array, Array]:
        return rk.divmod._reflected(self, other)

    def __matmul__(self, other: DeviceArray, /) -> Array:
        return (
            rk.matmul(self, other)
            if type(other) is Array or rk._methods.is_operand(other)
            else NotImplemented
        )

    def __rmatmul__(self, other: DeviceArray, /) -> Array:
        return rk.matmul(other, self) if rk._methods.is_operand(other) else NotImplemented

    def __imatmul__(self, other: DeviceArray, /) -> Array:
        return rk.matmul(self, other, out=self) if rk._methods.is_in_place_operand(other) else NotImplemented

    # Reading on the host, which waits for the device

    def item(self) -> Any:
        """Return the only element as a Python number. Unlike NumPy's, it takes no index."""
        return rk._methods.item(self)

    def tolist(self) -> Any:
        """Return the elements as nested lists of Python numbers."""
        return rk.asnumpy(self).tolist()

    def tobytes(self, order: OrderOrKeep = "C") -> bytes:
        """Return the bytes of the elements, in some `order`."""
        if order == "A":  # of this array, as its copy on the host is dense
            order = "F" if rk.isfortran(self) else "C"
        return rk.asnumpy(self, "K").tobytes(order)

    def tofile(self, fid: str | os.PathLike[str] | IO[bytes], /, sep: str = "", format: str = "%s") -> None:
        """Write the elements to the file `fid`: as bytes, or with a `sep` as text in some `format`."""
        rk.asnumpy(self).tofile(fid, sep, format)

    def dumps(self) -> bytes:
        """Return the array's pickle."""
        return pickle.dumps(self)

    def __bool__(self) -> bool:
        if self.size != 1:
            raise ValueError(
                f"the truth value of an array of shape {self.shape} is ambiguous: use .any() or .all()"
            )
        return bool(self.item())

    def __int__(self) -> int:
        return rk._methods.to_number(self, int)

    def __float__(self) -> float:
        return rk._methods.to_number(self, float)

    def __complex__(self) -> complex:
        return rk._methods.to_number(self, complex)

    def __index__(self) -> int:
        if self.ndim or self.dtype.kind not in "iu":
            raise TypeError(f"only a 0-d integer array is an index, not {self.dtype} of shape {self.shape}")
        return self.item()

    @overload
    def __round__(self, ndigits: None = None, /) -> int: ...
    @overload
    def __round__(self, ndigits: int, /) -> Array: ...
    def __round__(self, ndigits: int | None = None, /) -> int | Array:
        if self.ndim:
            raise TypeError(f"round takes a 0-d array, not one of shape {self.shape}: use rk.round")
        return round(self.item()) if ndigits is None else rk.round(self, ndigits)

    def __contains__(self, value: Operand, /) -> bool:
        return bool(rk.any(rk.equal(self, value)))

    def __repr__(self) -> str:
        return rk._methods.to_repr(self)

    def __str__(self) -> str:
        return rk._methods.to_str(self)

    def __format__(self, spec: str, /) -> str:
        return format(self.item(), spec) if spec else str(self)

    def __reduce__(self) -> tuple[Any, ...]:
        return rk._stored.reduce_array(self)

    # Other libraries

    def record_stream(self, stream: StreamLike | None) -> None:
        """Tell rawkern that another library uses this array on `stream`.

        That stream waits for pending work on the array. Later rawkern work on it, and its freeing, wait
        for what the stream holds by then.
        """
        rk._methods.record_stream(self, stream)

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> NoReturn:
        rk._methods.refuse_host_copy()

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, /, *operands: Any, **keywords: Any) -> Any:
        return rk._methods.array_ufunc(ufunc, method, operands, keywords)

    def __array_function__(self, function: Any, types: Any, args: Any, keywords: Any, /) -> Any:
        return rk._methods.array_function(self, function, types, args, keywords)

    def __array_namespace__(self, /, *, api_version: str | None = None) -> ModuleType:
        return rk._methods.array_namespace(api_version)

    @property
    def __cuda_array_interface__(self) -> dict[str, Any]:
        return rk._methods.cuda_array_interface(self)

    def __dlpack__(
        self,
        /,
        *,
        stream: int | None = None,
        max_version: tuple[int, int] | None = None,
        dl_device: tuple[int, int] | None = None,
        copy: bool | None = None,
    ) -> Any:
        return rk._methods.to_dlpack(
            self, stream=stream, max_version=max_version, dl_device=dl_device, copy=copy
        )

    def __dlpack_device__(self) -> tuple[int, int]:
        return rk._methods.dlpack_device(self)


def _gathered(values: tuple[Any, ...]) -> Any:
    """Let `x.reshape(2, 3)` mean `x.reshape((2, 3))`."""
    return values[0] if len(values) == 1 else values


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
    first, second, apart = a._spec, b._spec, b._address - a._address
    return first.low - second.high < apart < first.high - second.low and first.size > 0 and second.size > 0

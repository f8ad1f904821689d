"""Launching a user's CUDA C or `@cuda.jit` kernel."""

from __future__ import annotations

import abc
import dataclasses
import functools
import inspect
import math
import operator
import re
import sys
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import numpy as np

from rawkern._api.transforms.launching import Extents, as_array, as_extents, bind_launch, launch_untraced
from rawkern._array import Array
from rawkern._backends import user_c
from rawkern._backends.binary import Output
from rawkern._backends.compiler import compile_kernel
from rawkern._backends.fingerprint import Fingerprint
from rawkern._backends.user_numba import NumbaSource
from rawkern._core import dtypes
from rawkern._core.dtypes import BOOL, DType
from rawkern._core.kernel import KernelSpec, Source
from rawkern._core.memo import Memo
from rawkern._core.plan import Access, Argument, View, Word
from rawkern._core.spec import dense_strides, same_strides
from rawkern._dispatch import start_plan
from rawkern._plan.builder import int64
from rawkern._runtime.devices import get_device
from rawkern._scalar.program import active_trace

MAX_THREADS, MAX_DEPTH = 1024, 64

Geometry: TypeAlias = tuple[Extents, Extents, int]
# What is known of an argument before a launch: an array's view, or else its Python type.
Given: TypeAlias = View | type


class _Arguments:
    """A launch's arguments, each checked as it is added. A number's value is checked on every call."""

    def __init__(self, name: str, labels: Sequence[object], given: Sequence[Given]) -> None:
        if len(given) != len(labels):
            raise TypeError(f"{name} takes {len(labels)} arguments, not {len(given)}")
        self.labels, self._given = [f"argument {label} of {name}" for label in labels], given
        self.fields: list[Argument] = []
        self.numbers: list[tuple[int, Callable[[Any], int]]] = []  # positions, and what gives their bits

    def refuse(self, at: int, wanted: str) -> TypeError:
        given = self._given[at]
        found = f"a {len(given.shape)}-d {given.dtype} array" if isinstance(given, View) else given.__name__
        return TypeError(f"{self.labels[at]} must be {wanted}, not {found}")

    def number(self, at: int, dtype: DType) -> None:
        given, is_float = self._given[at], dtypes.is_float(dtype)
        kind = None if isinstance(given, View) else _number_dtype(given)
        if kind is None or (dtypes.is_float(kind) and not is_float):
            raise self.refuse(at, f"{'a number' if is_float else 'an integer'} ({dtype})")
        self.fields.append(Word(len(self.numbers)))
        self.numbers.append((at, _float_bits(dtype) if is_float else _integer_bits(dtype, self.labels[at])))

    def pointer(self, at: int, dtype: DType | None, writes: bool, align: int = 1) -> None:
        view = self._given[at]
        if view is type(None):
            self.fields.append(int64(0))
            return
        if not isinstance(view, View) or (dtype is not None and view.dtype != dtype):
            raise self.refuse(at, "an array" if dtype is None else f"an array of {dtype}")
        if not view.spec.contiguous:
            raise ValueError(
                f"{self.labels[at]} is a bare pointer, which cannot describe a view of shape {view.shape} "
                f"with element strides {view.strides}: pass rk.ascontiguousarray(x)"
            )
        if view.spec.align < min(align, 16) and view.spec.size:
            raise ValueError(
                f"{self.labels[at]} must be aligned to {align} bytes, and this view is to {view.spec.align}"
            )
        self.fields.append(Access(view, writes))


def _number_dtype(kind: type) -> DType | None:
    if issubclass(kind, np.generic):
        return np.dtype(kind) if np.dtype(kind) in dtypes.ALL else None
    return next((np.dtype(it) for it in (bool, int, float) if issubclass(kind, it)), None)


def _float_bits(dtype: DType) -> Callable[[Any], int]:
    return lambda value: int.from_bytes(dtype.type(value).tobytes(), "little", signed=True)


def _integer_bits(dtype: DType, label: str) -> Callable[[Any], int]:
    low, high = (0, 1) if dtype == BOOL else (np.iinfo(dtype).min, np.iinfo(dtype).max)

    def bits(value: Any) -> int:
        value = int(value)
        if not low <= value <= high:
            raise OverflowError(f"{label} is {dtype}, which cannot hold {value}")
        return value if value < 2**63 else value - 2**64

    return bits


class Kernel(abc.ABC):
    """A user's kernel, from `rk.kernel`. Launch it with `k[grid, block](*arguments)`."""

    _backend: str

    def __init__(self, name: str) -> None:
        self.__name__, self._calls = name, Memo(1024)

    def __repr__(self) -> str:
        return f"<rawkern kernel {self.__name__}>"

    def __call__(self, *args: Any, **keywords: Any) -> None:
        raise TypeError(f"a kernel needs its grid and block: write {self.__name__}[grid, block](...)")

    def __getitem__(self, geometry: tuple[Any, ...]) -> Callable[..., None]:
        if type(geometry) is not tuple or not 2 <= len(geometry) <= 3:
            raise TypeError(
                "a launch is k[grid, block] or k[grid, block, shared_bytes], on the current stream"
            )
        shared_bytes = operator.index(geometry[2]) if len(geometry) == 3 else 0
        grid, block = as_extents(geometry[0], "grid"), as_extents(geometry[1], "block")
        return functools.partial(self._launch, (grid, block, shared_bytes))

    def _launch(self, geometry: Geometry, /, *args: Any) -> None:
        if active_trace.get():
            launch_untraced(self._launch, geometry, *args)
            return
        kinds: list[Any] = []
        arrays: list[Array] = []
        for value in args:
            kind = type(value)
            array = value if kind is Array else None if kind is int or kind is float else as_array(value)
            if array is None:
                kinds.append(kind)
            else:
                arrays.append(array)
                kinds.append(array._spec)
        key = (geometry, not arrays and get_device(), *kinds)
        run, numbers = self._calls.get(key) or self._calls.keep(key, self._prepare(geometry, kinds))
        run(*arrays, [bits(args[at]) for at, bits in numbers])

    def _prepare(self, geometry: Geometry, kinds: Sequence[Any]) -> tuple[Callable[..., Any], Any]:
        grid, block, shared_bytes = geometry
        threads = math.prod(block)
        if min(block) < 1 or threads > MAX_THREADS or block[2] > MAX_DEPTH:
            raise ValueError(
                f"a block has 1 to {MAX_THREADS} threads, at most {MAX_DEPTH} of them along z, not {block}"
            )
        if shared_bytes < 0:
            raise ValueError(f"shared_bytes cannot be negative: {shared_bytes}")
        builder = start_plan([kind for kind in kinds if not isinstance(kind, type)])
        builder.options = dataclasses.replace(builder.options, backend=self._backend)
        views = iter(builder.operands)
        given = [kind if isinstance(kind, type) else next(views) for kind in kinds]
        source, arguments = self._match(given, builder.device.arch)
        run = bind_launch(
            builder,
            self.__name__,
            source,
            arguments.fields,
            grid,
            block,
            work=threads,
            shared_bytes=shared_bytes,
        )
        return run, arguments.numbers

    @abc.abstractmethod
    def _match(self, given: Sequence[Given], arch: int) -> tuple[Source, _Arguments]:
        """What to compile for these arguments, and what to pass to it."""


class _CKernel(Kernel):
    _backend = "cuda"

    def __init__(self, text: str, name: str) -> None:
        super().__init__(name)
        self._source = user_c.CSource(text, name)
        self._parameters = functools.cache(self._describe)

    def __reduce__(self) -> tuple[Any, ...]:
        return kernel, (self._source.text, self._source.name)

    def _describe(self, arch: int) -> list[user_c.Parameter]:
        spec = KernelSpec(self.__name__, (), (), self._source)
        output: Output = "ptx" if get_device().simulated else "cubin"  # as the launch will ask for
        return user_c.parameters(compile_kernel(spec, "cuda", arch, output)[0])

    def _match(self, given: Sequence[Given], arch: int) -> tuple[Source, _Arguments]:
        parameters = self._parameters(arch)
        arguments = _Arguments(self.__name__, range(1, len(parameters) + 1), given)
        for at, parameter in enumerate(parameters):
            if parameter.is_pointer:
                arguments.pointer(at, parameter.dtype, not parameter.is_const, parameter.align)
            elif parameter.dtype is None:
                raise TypeError(f"{arguments.labels[at]} is a struct: a kernel takes pointers and numbers")
            else:
                arguments.number(at, parameter.dtype)
        return self._source, arguments


def _layouts(view: View) -> str:
    """The layouts of Numba's that fit a view, the best first."""
    columns = dense_strides(view.shape, reversed(range(len(view.shape))))
    return "C" * view.spec.contiguous + "F" * same_strides(view.shape, view.strides, columns) + "A"


class _NumbaKernel(Kernel):
    _backend = "numba"

    def __init__(self, function: Any) -> None:
        super().__init__(function.__name__)
        self._function, self.__doc__ = function, function.__doc__
        self._labels = list(inspect.signature(function.py_func).parameters)
        # As in Numba, globals are read when the first launch with given types is made.
        self._source = functools.cache(
            lambda types: NumbaSource(function, types, Fingerprint(function).digest)
        )

    def __reduce__(self) -> tuple[Any, ...]:
        return kernel, (self._function,)

    def _match(self, given: Sequence[Given], arch: int) -> tuple[Source, _Arguments]:
        if self._function._can_compile:
            return self._convert(given, [None] * len(given))
        refusals = []
        for declared in self._function.signatures:
            try:
                return self._convert(given, declared)
            except TypeError as error:
                refusals.append(str(error))
        raise TypeError("; or ".join(refusals))

    def _convert(self, given: Sequence[Given], declared: Sequence[Any]) -> tuple[Source, _Arguments]:
        """Lay out arguments as Numba does, for declared types or, in place of None, for their own."""
        from numba.cuda import types
        from numba.cuda.np.numpy_support import from_dtype

        def as_dtype(kind: Any) -> DType:
            return dtypes.BFLOAT16 if kind == types.bfloat16 else dtypes.as_dtype(str(kind))

        arguments, chosen = _Arguments(self.__name__, self._labels, given), []
        for at, (it, kind) in enumerate(zip(given, declared, strict=True)):
            if kind is None and isinstance(it, View):
                kind = types.Array(
                    from_dtype(it.dtype), len(it.shape), _layouts(it)[0], not it.spec.writeable
                )
            elif kind is None and not isinstance(it, View):
                if (dtype := _number_dtype(it)) is None:
                    raise arguments.refuse(at, "an array or a real number")
                kind = from_dtype(dtype)
            if isinstance(kind, types.CPointer):
                arguments.pointer(at, as_dtype(kind.dtype), True)
            elif not isinstance(kind, types.Array):
                arguments.number(at, as_dtype(kind))
            elif (
                isinstance(it, View)
                and (from_dtype(it.dtype), len(it.shape)) == (kind.dtype, kind.ndim)
                and kind.layout in _layouts(it)
            ):
                size = it.dtype.itemsize
                arguments.fields += map(int64, (0, 0, it.spec.size, size))  # after two null owners
                arguments.fields.append(Access(it, kind.mutable))
                arguments.fields += map(int64, (*it.shape, *(size * stride for stride in it.strides)))
            else:
                raise arguments.refuse(at, f"an {kind}")
            chosen.append(kind)
        return self._source(tuple(chosen)), arguments


def kernel(source: str | Callable[..., None], name: str | None = None, /) -> Kernel:
    """Wrap a kernel of your own, in CUDA C or Numba.

    `k[grid, block](*arguments)` or `k[grid, block, shared_bytes](*arguments)` launches it on the current
    stream. The first launch compiles it, through the disk cache. An array counts as written unless its
    pointer is const.

    Args:
        source: CUDA C text, or a `@cuda.jit` function.
        name: for CUDA C, the `__global__` function to launch.

    Example:
        >>> source = "__global__ void twice(double* x) { x[threadIdx.x] *= 2; }"
        >>> x = rk.asarray([1.0, 2.0])
        >>> rk.kernel(source, "twice")[1, 2](x)
        >>> x
        Array([2., 4.])
    """
    if isinstance(source, str):
        if not isinstance(name, str) or not re.fullmatch(r"[\w:]+(<[^;{}\n]*>)?", name):
            raise TypeError(f"CUDA C source needs the name of its __global__ function, not {name!r}")
        if own := re.search(r'^\s*#\s*include\s*["<](/|\.\./).*', source, re.MULTILINE):
            raise ValueError(
                f"the kernel cache would not see a change in {own[0].strip()}: put that text in the source"
            )
        return _CKernel(source, name)
    dispatchers = sys.modules.get("numba.cuda.dispatcher")
    if not dispatchers or not isinstance(source, dispatchers.CUDADispatcher):
        raise TypeError(f"rk.kernel takes CUDA C source or a @cuda.jit function, not {type(source).__name__}")
    if name is not None:
        raise TypeError("a @cuda.jit function has its own name: write rk.kernel(function)")
    if source.targetoptions["device"]:
        raise TypeError(f"{source.__name__} is a device function, and only a kernel can be launched")
    for option in ("link", "extensions", "debug"):
        if source.targetoptions[option]:
            raise ValueError(f"rk.kernel does not support @cuda.jit({option}=...)")
    return _NumbaKernel(source)

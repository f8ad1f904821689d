"""Plan: what one call allocates and launches."""

from dataclasses import dataclass
from typing import TypeAlias

from rawkern._core.dtypes import DType, part_of, unsigned
from rawkern._core.kernel import KernelSpec, TensorMapLayout
from rawkern._core.sizes import gcd
from rawkern._core.spec import ArraySpec, Shape, array_spec


@dataclass(frozen=True)
class View:
    """Part of one of a plan's arrays, `offset` bytes past that array's first element."""

    slot: int
    spec: ArraySpec
    offset: int = 0

    @property
    def shape(self) -> Shape:
        return self.spec.shape

    @property
    def strides(self) -> Shape:
        return self.spec.strides

    @property
    def dtype(self) -> DType:
        return self.spec.dtype

    def restride(self, shape: Shape, strides: Shape, *, skip: int = 0, dtype: DType | None = None) -> "View":
        """The same memory in another layout, starting `skip` elements further on."""
        moved = skip * self.dtype.itemsize
        address = gcd(self.spec.align, moved)
        spec = array_spec(shape, dtype or self.dtype, strides, address=address, device=self.spec.device)
        return View(self.slot, spec, self.offset + moved)

    def as_bits(self) -> "View":
        """The same elements as unsigned integers of their size."""
        return self.restride(self.shape, self.strides, dtype=unsigned(self.dtype.itemsize))

    def parts(self) -> tuple["View", "View"]:
        """The real and the imaginary parts of complex numbers."""
        real = self.restride(self.shape, tuple(2 * it for it in self.strides), dtype=part_of(self.dtype))
        return real, real.restride(real.shape, real.strides, skip=1)

    def as_reals(self) -> "View":
        """Real numbers as they are, and complex ones with their two parts as one more axis."""
        if self.dtype.kind != "c":
            return self
        real = self.parts()[0]
        return real.restride((*real.shape, 2), (*real.strides, 1))


def real_views(*views: View) -> list[View]:
    """The views, with each complex one as its two parts."""
    return [part for view in views for part in (view.parts() if view.dtype.kind == "c" else (view,))]


@dataclass(frozen=True)
class Access:
    """A pointer argument or, with a layout, a tensor map. The runtime fills in the address."""

    view: View
    writes: bool
    layout: TensorMapLayout | None = None


@dataclass(frozen=True)
class Scalar:
    """A number known when planning."""

    value: int | float
    dtype: DType


@dataclass(frozen=True)
class Word:
    """The call's `index`th run-time scalar, as 64 bits that the kernel reinterprets."""

    index: int


Argument: TypeAlias = Access | Scalar | Word


@dataclass(frozen=True)
class Launch:
    kernel: KernelSpec
    backend: str
    arguments: tuple[tuple[Argument, ...], ...]  # one tuple for each of the kernel's parameters
    grid: tuple[int, int, int]
    threads: int
    shared_bytes: int  # dynamic shared memory
    work: int  # the size of the job in elements, which the simulator limits
    pdl: bool = False  # programmatic dependent launch: it starts before the kernel ahead ends, and awaits it
    block: tuple[int, int, int] | None = None  # the shape of the threads, which otherwise lie in a row
    is_cooperative: bool = False  # all its blocks run at once, and so may wait for each other
    may_overwrite: bool = False  # its second argument may be stored over its first, if laid out alike

    def accesses(self) -> list[Access]:
        return [it for group in self.arguments for it in group if isinstance(it, Access)]

    def writes_to(self, slot: int) -> bool:
        return any(access.writes and access.view.slot == slot for access in self.accesses())


@dataclass(frozen=True)
class Plan:
    """Slots count through `arrays`: first the call's operands, then what the call allocates."""

    arrays: tuple[ArraySpec, ...]
    operand_count: int
    results: tuple[int, ...]  # the slots returned; any other allocation is scratch
    launches: tuple[Launch, ...]

"""KernelSpec: the description that either back end compiles."""

from collections.abc import Hashable
from dataclasses import dataclass
from typing import ClassVar, Literal

from rawkern._core.dtypes import DType

TENSOR_MAP_BYTES = 128


@dataclass(frozen=True)
class Field:
    """One value in a kernel's parameter list."""

    kind: Literal["read", "write", "scalar", "tensor_map"]  # "read" and "write" are pointers
    dtype: DType

    @property
    def nbytes(self) -> int:
        return {"scalar": self.dtype.itemsize, "tensor_map": TENSOR_MAP_BYTES}.get(self.kind, 8)


@dataclass(frozen=True)
class Param:
    """A kernel parameter: one value, or a group of them that has the same bytes in both languages.

    A group with `names` is a struct with those members in CUDA C, and a named tuple in Numba. Any other
    group is indexed by position.
    """

    name: str
    fields: tuple[Field, ...]
    is_group: bool
    names: tuple[str, ...] = ()  # one for each field, or none

    @property
    def type_name(self) -> str:
        """The name of a group's type: `strides_a` is a `StridesA`."""
        return self.name.title().replace("_", "")


@dataclass(frozen=True)
class Source:
    """A user's kernel. `compiler` names its module in `_backends`."""

    compiler: ClassVar[str]


@dataclass(frozen=True)
class KernelSpec:
    """`cuda_src/<name>.cu` or `numba_src/<name>.py`, with its compile-time constants.

    A constant is a bool, an int, a str, a dtype, a tuple of dtypes, a scalar graph, or a tuple of either
    of the last two. CUDA C gets a tuple of graphs as a type, under its name in title case.
    """

    name: str
    constants: tuple[tuple[str, Hashable], ...]
    params: tuple[Param, ...]
    source: Source | None = None  # in place of the file


@dataclass(frozen=True)
class Im2col:
    """The pixels that a load visits in a tensor of axes (C, W, H, N). Each pair is for W and then H.

    They run from `lower` to the last pixel plus `upper`, `steps` apart, on through rows and images.
    """

    lower: tuple[int, ...]
    upper: tuple[int, ...]
    steps: tuple[int, ...]


@dataclass(frozen=True)
class TensorMapLayout:
    """What TMA needs to know of a tensor, but for its address. Axes run fastest first."""

    itemsize: int
    shape: tuple[int, ...]
    strides: tuple[int, ...]  # in bytes, for every axis after the first
    box: tuple[int, ...]
    swizzle: Literal[0, 32, 64, 128]
    tf32: bool = False  # the elements are float32, and a load rounds them to the nearest tf32
    im2col: Im2col | None = None  # then the box is so many channels of so many pixels
    promotion: Literal[128, 256] = 256  # the bytes that a miss brings into L2

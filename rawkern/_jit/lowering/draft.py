"""What the passes share while they lower one trace."""

import linecache
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

from rawkern._core.device import DeviceInfo
from rawkern._core.dtypes import DType
from rawkern._jit.formulas import Formulas, Read, read_of
from rawkern._jit.layout import Plane, Tile
from rawkern._jit.program import Ring, Statement, Variable
from rawkern._jit.values import Unfit


class TooLarge(Unfit, ValueError):
    """A kernel's blocks do not fit the card."""

    @classmethod
    def at(cls, line: str, problem: str) -> "TooLarge":
        file, _, number = line.rpartition(":")
        text = linecache.getline(file, int(number or 0)).strip()
        return cls(f"{line}: {problem}" + f"\n    {text}" * bool(text))


class Fact(NamedTuple):
    """The values of a group of neighbours are `first + step * j`, where `first` is a multiple of `multiple`.

    A step of None says nothing. A step of 1 has an aligned `first`, so no integer type wraps in a group.
    """

    step: int | None
    multiple: int = 1
    value: int | None = None
    is_positive: bool = False  # known only of constants and words
    is_long: bool = False  # known only of a loop's bound: it spans two of the largest block, or more


class Overlap(NamedTuple):
    """Two arguments whose bytes meet, of which the kernel writes one or both."""

    arrays: frozenset[int]
    is_same: bool  # whether an offset means one element in both


class Target(NamedTuple):
    """What lowering may assume of a launch."""

    device: DeviceInfo
    arrays: tuple[tuple[DType, int], ...]  # each one's dtype, and its alignment in bytes
    words: tuple[Fact, ...]
    mappable: frozenset[int]  # the descriptors for which the host can make a tensor map
    threads: int | None
    stages: int | None
    overlaps: tuple[Overlap, ...]

    def may_share(self, array: int, others: Iterable[int]) -> bool:
        return not {array}.union(*(it.arrays for it in self.overlaps if array in it.arrays)).isdisjoint(
            others
        )

    def is_same(self, a: int, b: int) -> bool:
        return a == b or Overlap(frozenset((a, b)), True) in self.overlaps


class Draft(Formulas):
    """A program's formulas and variables. The passes add to them, and hand the statements on."""

    def __init__(self, variables: Sequence[Variable], target: Target) -> None:
        super().__init__()
        self.variables, self.target, self.threads = list(variables), target, 0
        self.rings: list[Ring] = []

    def new(self, dtype: DType, shape: Plane, **fields: Any) -> int:
        self.variables.append(Variable("computed", dtype, shape, **fields))
        return len(self.variables) - 1

    def new_tile(self, dtype: DType, shape: Plane, minor: int = 1) -> int:
        return self.new(dtype, shape, tile=Tile(shape, dtype.itemsize, minor))

    def update(self, variable: int, **fields: Any) -> None:
        self.variables[variable] = self.variables[variable]._replace(**fields)

    def tile_of(self, variable: int) -> Tile:
        tile = self.variables[variable].tile
        assert tile
        return tile

    def value_of(self, variable: int, flipped: bool = False) -> int:
        """The formula that only reads a variable."""
        return self.input(Read(variable, flipped), self.variables[variable].dtype).index

    def bare_read(self, term: int) -> Read | None:
        """What a formula reads, if it does nothing else."""
        return read_of(self.listed[term])

    def shape_read(self, read: Read) -> Plane:
        rows, columns = self.variables[read.variable].shape
        return (columns, rows) if read.flipped else (rows, columns)

    def is_zero(self, term: int) -> bool:
        return self.listed[term].op == "constant" and self.listed[term].value == 0

    def unrounded(self, term: int, dtype: DType) -> int:
        """A formula without a last rounding to `dtype`, for a statement that rounds to it anyway."""
        op, held, args, _ = self.listed[term]
        return args[0] if op == f"round_to_{dtype}" and self.listed[args[0]].dtype == held else term

    def itemsize(self, access: Statement) -> int:
        return self.target.arrays[access.array][0].itemsize

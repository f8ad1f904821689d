"""Where a block's elements are: linear layouts over threads and registers, and swizzled shared tiles.

Extents are powers of two. So an element is known by one number, with its column in the low 16 bits and its
row above, and a layout only says which bit of that number each bit of an index supplies.
"""

from typing import NamedTuple, TypeAlias

Plane: TypeAlias = tuple[int, int]  # rows and columns
Bits: TypeAlias = tuple[int, ...]

SCALAR: Plane = (1, 1)
LANE_BITS = 5
ROW = 1 << 16
UNITS = (ROW, 1)  # one step along each axis
SWIZZLE_BYTES, TILE_ALIGNMENT = 128, 1024


def size_of(shape: Plane) -> int:
    return shape[0] * shape[1]


def log2(count: int) -> int:
    return count.bit_length() - 1


def bits_along(axis: int, stop: int, start: int = 1) -> Bits:
    """The bits of steps along an axis, from `start` up to but without `stop`."""
    return tuple(UNITS[axis] << at for at in range(log2(start), log2(stop)))


def coordinate(element: int, axis: int) -> int:
    return divmod(element, ROW)[axis]


def mirrored(element: int) -> int:
    return element // ROW + element % ROW * ROW


def mask_of(shape: Plane) -> int:
    return (shape[0] - 1) * ROW + shape[1] - 1


class Layout(NamedTuple):
    """The element's bit for each bit of a register's index, and of a thread's.

    Threads that differ only in bits that supply 0 hold copies of the same elements.
    """

    registers: Bits
    threads: Bits

    @property
    def size(self) -> int:
        """The elements that each thread holds."""
        return 1 << len(self.registers)

    @property
    def copies(self) -> int:
        """The bits of a thread's index that are 0 in the first holder of each element."""
        return sum(1 << at for at, bit in enumerate(self.threads) if not bit)

    def flipped(self, does: bool = True) -> "Layout":
        return Layout(*(tuple(map(mirrored, bits)) for bits in self)) if does else self

    def sliced(self, shape: Plane) -> "Layout":
        """The layout of a row, a column or a scalar that broadcasts to this one without moving."""
        mask = mask_of(shape)
        return Layout(
            tuple(it for it in self.registers if it & mask), tuple(it & mask for it in self.threads)
        )

    def run(self, axis: int) -> int:
        """How many neighbours along an axis one thread holds."""
        return _run(self.registers, axis)

    def warp_run(self, axis: int) -> int:
        """How many neighbours along an axis a warp moves in one access."""
        return _run((*bits_along(axis, self.run(axis)), *self.threads[:LANE_BITS]), axis)

    def led_by(self, axis: int) -> "Layout":
        """The same elements for each thread, with its neighbours along an axis in neighbouring registers."""
        first = bits_along(axis, self.run(axis))
        return Layout((*first, *(it for it in self.registers if it not in first)), self.threads)


NO_LAYOUT = Layout((), ())  # for formulas of scalars


def _run(bits: Bits, axis: int) -> int:
    run = 1
    while run < ROW and run * UNITS[axis] in bits:
        run *= 2
    return run


def _padded(bits: Bits, threads: int) -> Bits:
    return (*bits, *[0] * log2(threads))[: log2(threads)]


def blocked(shape: Plane, axis: int, run: int, threads: int) -> Layout:
    """The coalesced layout: threads take turns along `axis`, at up to `run` neighbours each."""
    bits = (*bits_along(axis, shape[axis]), *bits_along(1 - axis, shape[1 - axis]))
    own = log2(max(min(run, shape[axis], size_of(shape) // threads), 1))
    return Layout((*bits[:own], *bits[own + log2(threads) :]), _padded(bits[own:], threads))


def patches(shape: Plane, threads: int) -> Layout:
    """A layout for multiply-adds. A thread's patch is near square, so that it uses each operand often."""
    down = across = 1
    while down * across < min(threads, size_of(shape)):
        down, across = (2 * down, across) if shape[0] // down > shape[1] // across else (down, 2 * across)
    run = min(4, shape[1] // across)
    spread = (*bits_along(1, run * across, run), *bits_along(0, down))
    bits = (*bits_along(1, shape[1]), *bits_along(0, shape[0]))
    return Layout(tuple(it for it in bits if it not in spread), _padded(spread, threads))


def fragments(shape: Plane, down: int, across: int, threads: int) -> Layout:
    """The tensor cores' accumulators, for a grid of warps. Pairs of halves in a left operand lie alike.

    Warps take turns at 16 rows, and each has one stretch of the columns.
    """
    rows, columns = shape
    lanes = (2, 4, *bits_along(0, 8))
    warps = (*bits_along(0, 16 * down, 16), *bits_along(1, columns, columns // across))
    registers = (1, 8 * ROW, *bits_along(1, columns // across, 8), *bits_along(0, rows, 16 * down))
    return Layout(registers, _padded((*lanes, *warps), threads))


class Tile(NamedTuple):
    """A block in shared memory, as TMA writes one and wgmma reads one.

    Memory runs along the axis `minor`, in lines of `span` bytes. Longer lines are cut into strips, which lie
    one after another. The swizzle permutes the 16-byte pieces of each line, against bank conflicts.
    """

    shape: Plane
    itemsize: int
    minor: int = 1
    ring: int = -1
    start: int = 0

    @property
    def span(self) -> int:
        return min(self.shape[self.minor] * self.itemsize, SWIZZLE_BYTES)

    @property
    def strip_bytes(self) -> int:
        return self.shape[1 - self.minor] * self.span

    @property
    def nbytes(self) -> int:
        return size_of(self.shape) * self.itemsize

    def flipped(self, does: bool = True) -> "Tile":
        return self._replace(shape=self.shape[::-1], minor=1 - self.minor) if does else self

    def offset(self, element: int) -> int:
        """An element's place in bytes, before the swizzle."""
        strip, byte = divmod(coordinate(element, self.minor) * self.itemsize, self.span)
        return strip * self.strip_bytes + coordinate(element, 1 - self.minor) * self.span + byte

    def swizzled(self, element: int) -> int:
        offset = self.offset(element)
        return offset ^ (offset // SWIZZLE_BYTES % max(self.span // 16, 1) * 16)

"""The tensor map that the host makes of a descriptor, for TMA.

A descriptor's matrix may start anywhere in its array, as each head's does in attention. So the map starts
with the array, and has a third axis that moves the matrix in steps of 16 bytes.
"""

from collections.abc import Sequence

from rawkern._core.device import DeviceInfo
from rawkern._core.kernel import TensorMapLayout
from rawkern._core.spec import VECTOR_BYTES, ArraySpec
from rawkern._jit.layout import SWIZZLE_BYTES, Plane
from rawkern._jit.program import Descriptor

MOST_BOX_ROWS = 256
MOST_EXTENT = 2**30  # which leaves room in a coordinate's 32 bits
# For a box that passes a map's edge, TMA touches memory near the map's start, and faults if there is none.
# A map that spans more than its array is therefore made only of an array of at least this size.
LEAST_BYTES = 2**17


def box_of(block: Plane, itemsize: int) -> Plane:
    """The rows and columns that one instruction brings of a block."""
    return min(block[0], MOST_BOX_ROWS), min(block[1], SWIZZLE_BYTES // itemsize)


def is_mappable(device: DeviceInfo, array: ArraySpec, descriptor: Descriptor, matrix: Sequence[int]) -> bool:
    """`matrix` has the rows, the columns and the two strides."""
    (rows, columns, row_stride, column_stride), itemsize = matrix, array.dtype.itemsize
    is_aligned = (
        array.align % VECTOR_BYTES == row_stride * itemsize % VECTOR_BYTES == 0 and column_stride == 1
    )
    is_in_range = (
        all(0 < it <= MOST_EXTENT for it in matrix)
        and array.low == 0
        and array.high <= MOST_EXTENT * VECTOR_BYTES
    )
    is_plain = (
        not descriptor.is_moved
        and columns <= row_stride
        and ((rows - 1) * row_stride + columns) * itemsize <= array.high
    )
    return device.arch >= 90 and is_aligned and is_in_range and (is_plain or array.high >= LEAST_BYTES)


def tensor_map_layout(
    itemsize: int, descriptor: Descriptor, matrix: Sequence[int], tf32: bool
) -> TensorMapLayout:
    (rows, columns, row_stride, _), (box_rows, box_columns) = matrix, box_of(descriptor.block, itemsize)
    span = box_columns * itemsize
    return TensorMapLayout(
        itemsize,
        (columns, rows, MOST_EXTENT if descriptor.is_moved else 1),
        (row_stride * itemsize, VECTOR_BYTES),
        (box_columns, box_rows, 1),
        span if span > VECTOR_BYTES else 0,  # type: ignore[arg-type]
        tf32,
        promotion=128,  # more is slower on rows that do not start on 128 bytes
    )

"""The tensor map that the host makes of a descriptor, for TMA.

A descriptor's matrix may start anywhere in its array, as each head's does in attention. So the map starts
16 GiB ahead of the array, and has a third axis that moves the matrix from there in steps of 16 bytes.
"""

from collections.abc import Sequence

from rawkern._core.device import DeviceInfo
from rawkern._core.kernel import TensorMapLayout
from rawkern._core.plan import Access, View
from rawkern._core.spec import VECTOR_BYTES, ArraySpec
from rawkern._jit.layout import SWIZZLE_BYTES, Plane

MOST_BOX_ROWS = 256
MOST_EXTENT = 2**30  # which leaves room in a coordinate's 32 bits
REACH = MOST_EXTENT * VECTOR_BYTES  # on either side of the array's first element


def box_of(block: Plane, itemsize: int) -> Plane:
    """The rows and columns that one instruction brings of a block."""
    return min(block[0], MOST_BOX_ROWS), min(block[1], SWIZZLE_BYTES // itemsize)


def is_mappable(device: DeviceInfo, array: ArraySpec, matrix: Sequence[int]) -> bool:
    """`matrix` has the rows, the columns and the two strides."""
    rows, columns, row_stride, column_stride = matrix
    row_bytes = row_stride * array.dtype.itemsize
    is_aligned = array.align % VECTOR_BYTES == row_bytes % VECTOR_BYTES == 0 and column_stride == 1
    is_in_range = 0 < min(rows, columns) <= max(rows, columns) <= MOST_EXTENT and 0 < row_bytes < 2**40
    is_near = 0 < array.high - array.low < REACH
    return device.arch >= 90 and is_aligned and is_in_range and is_near


def tensor_map(array: View, matrix: Sequence[int], block: Plane) -> Access:
    (rows, columns, row_stride, _), itemsize = matrix, array.dtype.itemsize
    box_rows, box_columns = box_of(block, itemsize)
    span = box_columns * itemsize
    layout = TensorMapLayout(
        itemsize,
        (columns, rows, 2 * MOST_EXTENT),
        (row_stride * itemsize, VECTOR_BYTES),
        (box_columns, box_rows, 1),
        span if span > VECTOR_BYTES else 0,  # type: ignore[arg-type]
    )
    return Access(View(array.slot, array.spec, -REACH), False, layout)

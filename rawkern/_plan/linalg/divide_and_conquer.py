"""The eigenproblem of real symmetric tridiagonal matrices, by divide and conquer.

A matrix is halved until each node is one row, and a launch merges all the nodes of a level. They have room
for the same number of rows, so that one batched product serves them all, and some leave the last ones empty.
"""

from typing import NamedTuple

from rawkern._core.dtypes import INT32
from rawkern._core.plan import View
from rawkern._plan.builder import PlanBuilder, cdiv, next_power_of_two, reads, struct, writes
from rawkern._plan.linalg.blocks import block, number_constants, product

THREADS = 512
MAX_SMALL_HALF = 32  # up to this, the merge itself multiplies by the children's vectors
POLES_PER_LANE = 8
_REALS = ("values", "z", "before", "poles", "weights", "origins", "offsets", "corrections")


class _Level(NamedTuple):
    """For each node: its eigenvalues, the first and the last row of its eigenvectors, and all of them."""

    values: View
    first: View
    last: View
    vectors: View  # any view, where they are not wanted


def _half_of(size: int) -> int:
    """The room in a node's children, as the kernel has it too. Multiples of 4 align the products' rows."""
    return cdiv(size, 8) * 4 if size > 8 else cdiv(size, 2)


def tridiagonal_eigh(
    plan: PlanBuilder, diagonal: View, off_diagonal: View, counter: View, vectors: bool
) -> tuple[View, ...]:
    """The ascending eigenvalues as a new array and, if wanted, the eigenvectors as a temporary's columns.

    Both diagonals are dense and of shape (batch, n). `counter` is for the grid's barrier.
    """
    sizes = [diagonal.shape[1]]
    while sizes[-1] > 2:
        sizes.append(_half_of(sizes[-1]))
    level = _Level(diagonal, diagonal, diagonal, diagonal)  # the kernel reads nothing of a leaf
    for depth, size in reversed(list(enumerate(sizes))):
        level = _merge(plan, diagonal, off_diagonal, counter, level, depth, size, vectors)
    return (level.values, level.vectors) if vectors else (level.values,)


def _merge(
    plan: PlanBuilder,
    diagonal: View,
    off_diagonal: View,
    counter: View,
    children: _Level,
    depth: int,
    size: int,
    vectors: bool,
) -> _Level:
    (batch, n), dtype, half = diagonal.shape, diagonal.dtype, _half_of(size)
    nodes, width, multiplies = batch << depth, 2 * half, vectors and half <= MAX_SMALL_HALF
    values, first, last = (plan.allocate((nodes, size), dtype) for _ in range(3))
    basis = plan.allocate((nodes, size, width), dtype) if vectors else first
    merged = plan.allocate((nodes, width, size), dtype) if multiplies else first
    lanes = min(next_power_of_two(cdiv(size, POLES_PER_LANE)), 32)
    parent = {"values": values, "first": first, "last": last, "basis": basis, "vectors": merged}
    plan.launch(
        "merge_spectra",
        number_constants(dtype) | {"THREADS": THREADS},
        {
            "matrix": {"diagonal": reads(diagonal), "off_diagonal": reads(off_diagonal)},
            "children": {name: reads(view) for name, view in children._asdict().items()},
            "parent": {name: writes(view) for name, view in parent.items()},
            "reals": {name: writes(plan.allocate((nodes, width), dtype)) for name in _REALS},
            "indices": {
                "places": writes(plan.allocate((nodes, width), INT32)),
                "groups": writes(plan.allocate((nodes, width), INT32)),
                "kept": writes(plan.allocate((nodes,), INT32)),
            },
            "counter": writes(counter),
            "tree": struct(
                INT32,
                n=n,
                depth=depth,
                nodes=nodes,
                size=size,
                half=half,
                child_step=children.vectors.strides[0] if multiplies else 0,
                lane_bits=lanes.bit_length() - 1,
                forms_basis=int(vectors),
                multiplies=int(multiplies),
            ),
        },
        grid=min(cdiv(nodes * size * lanes, THREADS), plan.device.sm_count),
        threads=THREADS,
        work=nodes * size * size,
        is_cooperative=True,
    )
    if vectors and not multiplies:
        step, pitch, _ = children.vectors.strides
        pairs = children.vectors.restride((nodes, 2, half, half), (2 * step, step, pitch, 1))
        halves = basis.restride((nodes, 2, half, size), (size * width, half, 1, width))
        merged = product(plan, pairs, halves).restride((nodes, width, size), (width * size, size, 1))
    return _Level(values, first, last, block(merged, slice(size)) if vectors else first)

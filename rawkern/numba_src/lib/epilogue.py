"""What happens to a product's sums on their way out: c[at] = epilogue(sum, extras[at], scalars).

An epilogue has one result or two, such as u and gelu(u). So c is a tuple of Outputs, which differ in dtype
alone: an element has the same offset in each.

The extras, such as a bias and a residual, lie as the access string EXTRA_LOADS says. Their walk goes over the
rows of the whole batch, and `steps` has each one's step along a row. Bit k of ROWWISE is set if extra k
differs between rows. Assumes that WIDTH divides the columns.
"""

from typing import NamedTuple

from rawkern.numba_src.lib.base import (
    Function,
    Group,
    Pointer,
    Type,
    advance,
    device,
    registers,
    reused,
    unrolled,
)
from rawkern.numba_src.lib.offset_calculator import make_locate
from rawkern.numba_src.lib.operands import (
    element_each,
    load_each,
    make_step_of,
    pack_each,
    store_all,
    values_of,
)


class Outlet(NamedTuple):
    """One matrix, and where in the extras its corner lies."""

    extras: Group
    walk: Group
    steps: Group
    scalars: Group
    first_row: int
    first_column: int
    rows: int
    columns: int


@reused
def make_finish(
    Index: Type,
    WIDTH: int,
    *,
    epilogue: Function,
    Extras: Group,
    EXTRA_RANK: int,
    EXTRA_LOADS: str,
    ROWWISE: int,
) -> Function:
    """`finish(outlet, sums, row, column, results)` fills the registers `results` with WIDTH neighbours.

    A place past the edge is allowed, and reads the extras at the edge.
    """
    EXTRAS, step_of = len(Extras), make_step_of(Index, EXTRA_LOADS)
    locate = make_locate(Index, EXTRA_RANK, EXTRAS)

    @device
    def finish(outlet: Outlet, sums: Pointer, row: int, column: int, results: Pointer) -> None:
        offsets, steps = registers(Index, EXTRAS), registers(Index, EXTRAS)
        locate(Index(outlet.first_row + min(Index(row), Index(outlet.rows - 1))), outlet.walk, offsets)
        column = Index(outlet.first_column + min(Index(column), Index(outlet.columns - WIDTH)))
        for k in unrolled(EXTRAS):
            steps[k] = step_of(k, outlet.steps[k])
            offsets[k] = offsets[k] * (ROWWISE >> k & 1) + column * steps[k]
        packs = load_each(outlet.extras, offsets, steps, WIDTH, EXTRA_LOADS)
        for i in unrolled(WIDTH):
            results[i] = epilogue((sums[i],) + element_each(packs, i), outlet.scalars)  # noqa: RUF005

    return finish


@reused
def make_store_run(finish: Function, Outputs: Group, Index: Type, WIDTH: int, COUNT: int) -> Function:
    """`store_run(c, outlet, sums, row, column)` finishes and stores COUNT neighbours, if inside the edge."""
    Results = values_of(Outputs)

    @device
    def store_run(c: Group, outlet: Outlet, sums: Pointer, row: int, column: int) -> None:
        results = registers(Results, WIDTH)
        for part in unrolled(COUNT // WIDTH):
            at = Index(column + part * WIDTH)
            if Index(row) < outlet.rows and at < outlet.columns:
                finish(outlet, advance(sums, part * WIDTH), row, at, results)
                store_all(c, Index(row * outlet.columns + at), pack_each(c, results, WIDTH))

    return store_run

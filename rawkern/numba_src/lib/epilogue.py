"""The epilogue of a product: c[row, column] = epilogue(accumulator, extras[row, column], scalars).

An epilogue has one result or two, such as u and gelu(u). So c is a tuple of Outputs, which differ in dtype
alone: an element has the same offset in each.

The extras, such as a bias and a residual, lie as the access string EXTRA_LOADS says (see lib/operands). Their
offset calculator goes over the rows of the whole batch, and `steps` has each one's step along a row. Bit k of
ROWWISE is set if extra k differs between rows. Assumes that WIDTH divides the columns.

With IN_PLACE, `store_run` puts the one result where it read the first extra. So it updates a strided block.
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


class EpilogueParams(NamedTuple):
    """What the epilogue needs for one matrix: its extents, and where in the extras its corner lies."""

    extras: Group
    offset_calc: Group
    steps: Group
    scalars: Group
    first_row: int
    first_column: int
    rows: int
    columns: int


@reused
def make_locate_extras(Index: Type, WIDTH: int, EXTRAS: int, RANK: int, LOADS: str, ROWWISE: int) -> Function:
    """`locate_extras` finds the offsets in the extras of WIDTH neighbouring results, and their steps.

    A place past the edge is allowed, and gives that at the edge.
    """
    locate, step_of = make_locate(Index, RANK, EXTRAS), make_step_of(Index, LOADS)

    @device
    def locate_extras(
        params: EpilogueParams, row: int, column: int, offsets: Pointer, steps: Pointer
    ) -> None:
        locate(Index(params.first_row + min(Index(row), Index(params.rows - 1))), params.offset_calc, offsets)
        column = Index(params.first_column + min(Index(column), Index(params.columns - WIDTH)))
        for k in unrolled(EXTRAS):
            steps[k] = step_of(k, params.steps[k])
            offsets[k] = offsets[k] * (ROWWISE >> k & 1) + column * steps[k]

    return locate_extras


@reused
def make_finish(
    Index: Type,
    WIDTH: int,
    GIVEN: int = -1,
    *,
    epilogue: Function,
    Extras: Group,
    EXTRA_RANK: int,
    EXTRA_LOADS: str,
    ROWWISE: int,
    IN_PLACE: bool,
) -> Function:
    """`finish(params, acc, row, column, results)` applies the epilogue to WIDTH neighbouring accumulators.

    It returns their offset in the first extra. If an extra is GIVEN, a Pack of its values is one more
    argument.
    """
    EXTRAS, AFTER = len(Extras), GIVEN + 1
    locate_extras = make_locate_extras(Index, WIDTH, EXTRAS, EXTRA_RANK, EXTRA_LOADS, ROWWISE)

    @device
    def finish(
        params: EpilogueParams, acc: Pointer, row: int, column: int, results: Pointer, given: Group = None
    ) -> int:
        offsets, steps = registers(Index, EXTRAS), registers(Index, EXTRAS)
        locate_extras(params, row, column, offsets, steps)
        packs = load_each(params.extras, offsets, steps, WIDTH, EXTRA_LOADS)
        if GIVEN >= 0:
            packs = packs[:GIVEN] + (given,) + packs[AFTER:]  # noqa: RUF005
        for i in unrolled(WIDTH):
            results[i] = epilogue((acc[i],) + element_each(packs, i), params.scalars)  # noqa: RUF005
        return offsets[0]

    return finish


@reused
def make_store_run(
    finish: Function, Outputs: Group, Index: Type, WIDTH: int, COUNT: int, IN_PLACE: bool = False
) -> Function:
    """`store_run(c, params, acc, row, column)` finishes and stores COUNT neighbours, if in bounds."""
    Results = values_of(Outputs)

    @device
    def store_run(c: Group, params: EpilogueParams, acc: Pointer, row: int, column: int) -> None:
        results = registers(Results, WIDTH)
        for part in unrolled(COUNT // WIDTH):
            at = Index(column + part * WIDTH)
            if Index(row) < params.rows and at < params.columns:
                place = finish(params, advance(acc, part * WIDTH), row, at, results)
                if IN_PLACE:
                    store_all(params.extras, place, pack_each(c, results, WIDTH))
                else:
                    store_all(c, Index(row * params.columns + at), pack_each(c, results, WIDTH))

    return store_run

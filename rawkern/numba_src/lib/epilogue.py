"""What happens to a product's sums on their way out: c[row, column] = epilogue(sum, bias[row, column]).

BIAS says how the bias lies: "-" there is none, "v" one aligned row serves all rows, "g" at any strides.
Assumes that WIDTH divides the columns.
"""

from typing import NamedTuple

from rawkern.numba_src.lib.base import (
    Function,
    Pointer,
    Type,
    advance,
    compute_type,
    device,
    load,
    make_pack,
    read,
    registers,
    store,
    unrolled,
)


class Outlet(NamedTuple):
    """One matrix of the batch, which is dense in c."""

    bias: Pointer
    bias_row_stride: int
    bias_column_stride: int
    rows: int
    columns: int


def make_finish(epilogue: Function, Bias: Type, Index: Type, BIAS: str, WIDTH: int) -> Function:
    """`finish(outlet, sums, row, column, results)` fills the registers `results` with WIDTH neighbours.

    A place past the edge is allowed, and reads the bias at the edge.
    """
    Addend, ONE_ROW, STRIDED = compute_type(Bias), BIAS == "v", BIAS == "g"

    @device
    def finish(outlet: Outlet, sums: Pointer, row: int, column: int, results: Pointer) -> None:
        row = min(Index(row), Index(outlet.rows - 1))
        column = min(Index(column), Index(outlet.columns - WIDTH))
        for i in unrolled(WIDTH):
            bias = Addend(0)
            if ONE_ROW:
                bias = load(outlet.bias, column, WIDTH)[i]
            if STRIDED:
                offset = row * outlet.bias_row_stride + (column + i) * outlet.bias_column_stride
                bias = read(outlet.bias, Index(offset))
            results[i] = epilogue((sums[i], bias), ())[0]

    return finish


def make_store_run(finish: Function, Output: Type, Index: Type, WIDTH: int, COUNT: int) -> Function:
    """`store_run(c, outlet, sums, row, column)` finishes and stores COUNT neighbours, if inside the edge."""
    Result = compute_type(Output)

    @device
    def store_run(c: Pointer, outlet: Outlet, sums: Pointer, row: int, column: int) -> None:
        results = registers(Result, WIDTH)
        for part in unrolled(COUNT // WIDTH):
            at = Index(column + part * WIDTH)
            if Index(row) < outlet.rows and at < outlet.columns:
                finish(outlet, advance(sums, part * WIDTH), row, at, results)
                store(c, Index(row * outlet.columns + at), make_pack(Output, results, WIDTH))

    return store_run

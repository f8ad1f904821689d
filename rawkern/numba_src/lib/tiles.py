"""The order in which blocks take the tiles of a batch of matrices.

Tiles are numbered down a band of a few rows and then across it, so the blocks that run together
cover a squarish patch, and find most of their operands in L2.
"""

from typing import NamedTuple

from rawkern.numba_src.lib.base import Group, device, int32, quotient


class Tile(NamedTuple):
    batch: int
    row: int
    column: int


class BatchStart(NamedTuple):
    """Where one product of the batch starts: its matrices in a and b, and its part of k if k is split."""

    a: int
    b: int
    k: int


@device
def split(index: int, count: int) -> tuple[int, int]:
    """`divmod` without its care for negative numbers."""
    whole = quotient(int32, index, count)
    return whole, int32(index - whole * count)


@device
def place_tile(index: int, tiling: Group) -> Tile:
    """`tiling` counts tiles: the rows and columns in one matrix, and the rows in a band."""
    rows, columns, band = tiling.rows, tiling.columns, tiling.band
    batch, in_matrix = split(index, rows * columns)
    bands, in_band = split(in_matrix, band * columns)
    top = bands * band
    column, down = split(in_band, min(band, int32(rows - top)))
    return Tile(batch, int32(top + down), column)


@device
def fold_into_triangle(tile: Tile, edge: int) -> Tile:
    """For a square of `edge` tiles, of which only the lower triangle is wanted.

    A rectangle of `edge | 1` rows and half as many columns has just so many tiles: those above its diagonal
    stand for the triangle's lower right corner.
    """
    spare = 1 - (edge & 1)
    if int32(tile.row - spare) >= tile.column:
        return Tile(tile.batch, int32(tile.row - spare), tile.column)
    return Tile(tile.batch, int32(edge - 1 - tile.row), int32(edge - spare - tile.column))

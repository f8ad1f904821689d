// The order in which blocks take the tiles of a batch of matrices.
//
// Tiles are numbered down a band of a few rows and then across it, so the blocks that run together
// cover a squarish patch, and find most of their operands in L2.
//
// Constants: Index.
#pragma once
#include "lib/base.cuh"

struct Tile { int32 batch, row, column; };

// Where one product of the batch starts: its matrices in a and b, and its part of k if k is split.
struct BatchStart { Index a, b, k; };

// `tiling` counts tiles: the rows and columns in one matrix, and the rows in a band.
DEVICE Tile place_tile(uint32 index, const Tiling& tiling) {
    const uint32 rows = tiling.rows, columns = tiling.columns, band = tiling.band;
    const uint32 batch = index / (rows * columns), in_matrix = index - batch * rows * columns;
    const uint32 top = in_matrix / (band * columns) * band, in_band = in_matrix - top * columns;
    const uint32 height = min(band, rows - top), column = in_band / height;
    return {int32(batch), int32(top + in_band - column * height), int32(column)};
}

// For a square of `edge` tiles, of which only the lower triangle is wanted. A rectangle of `edge | 1` rows and half as
// many columns has just so many tiles: those above its diagonal stand for the triangle's lower right corner.
DEVICE Tile fold_into_triangle(Tile tile, int32 edge) {
    const int32 spare = 1 - edge % 2;
    if (tile.row - spare >= tile.column) return {tile.batch, tile.row - spare, tile.column};
    return {tile.batch, edge - 1 - tile.row, edge - spare - tile.column};
}

// The order in which blocks take the tiles of a batch of matrices.
//
// Tiles are numbered down a band of a few rows and then across it, so the blocks that run together
// cover a squarish patch, and find most of their operands in L2.
#pragma once
#include "lib/base.cuh"

struct Tile { int32 batch, row, column; };

// `tiling` is the tiles' rows and columns in one matrix, and the rows in a band.
DEVICE Tile place_tile(uint32 index, const Array<int32, 3>& tiling) {
    const uint32 rows = tiling[0], columns = tiling[1], band = tiling[2];
    const uint32 batch = index / (rows * columns), in_matrix = index - batch * rows * columns;
    const uint32 top = in_matrix / (band * columns) * band, in_band = in_matrix - top * columns;
    const uint32 height = min(band, rows - top), column = in_band / height;
    return {int32(batch), int32(top + in_band - column * height), int32(column)};
}

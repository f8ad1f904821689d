// What happens to a product's sums on their way out: c[row, column] = epilogue(sum, bias[row, column]).
//
// BIAS says how the bias lies: "-" there is none, "v" one aligned row serves all rows, "g" at any strides.
// Assumes that WIDTH divides the columns.
//
// Constants: epilogue, Bias, Output, Index, BIAS.
#pragma once
#include "lib/base.cuh"

// One matrix of the batch, which is dense in c.
struct Outlet {
    const Bias* bias;
    Index bias_row_stride, bias_column_stride, rows, columns;
};

// WIDTH neighbouring results. A place past the edge is allowed, and reads the bias at the edge.
template <int WIDTH, class Sum, class Result>
DEVICE void finish_values(Outlet outlet, const Sum* sums, Index row, Index column, Result* results) {
    row = min(row, outlet.rows - 1);
    column = min(column, outlet.columns - WIDTH);
#pragma unroll
    for (int i = 0; i < WIDTH; i++) {
        compute_type<Bias> bias = 0;
        if (BIAS[0] == 'v') bias = load<WIDTH>(outlet.bias, column)[i];
        if (BIAS[0] == 'g')
            bias = read(outlet.bias, row * outlet.bias_row_stride + (column + i) * outlet.bias_column_stride);
        results[i] = epilogue(Tuple<Sum, compute_type<Bias>>{sums[i], bias}, Tuple<>{}).head;
    }
}

// The same, rounded.
template <int WIDTH, class Sum>
DEVICE Pack<Output, WIDTH> finish(Outlet outlet, const Sum* sums, Index row, Index column) {
    compute_type<Output> results[WIDTH];
    finish_values<WIDTH>(outlet, sums, row, column, results);
    return make_pack<Output, WIDTH>(results);
}

// Finishes and stores COUNT neighbouring results, WIDTH at a time, but for those past the edge.
template <int WIDTH, int COUNT, class Sum>
DEVICE void store_run(Output* c, Outlet outlet, const Sum* sums, Index row, Index column) {
#pragma unroll
    for (int i = 0; i < COUNT; i += WIDTH)
        if (row < outlet.rows && column + i < outlet.columns)
            store(c, row * outlet.columns + column + i, finish<WIDTH>(outlet, sums + i, row, column + i));
}

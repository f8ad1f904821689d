// What happens to a product's sums on their way out: c[row, column] = epilogue(sum, extras[row, column], scalars).
//
// An epilogue has one result or two, such as u and gelu(u). So c is a tuple of Outputs, which differ in dtype
// alone: an element has the same offset in each.
//
// The extras, such as a bias and a residual, lie as the access string EXTRA_LOADS says. Their walk goes over the
// rows of the whole batch, and `steps` has each one's step along a row. Bit k of ROWWISE is set if extra k
// differs between rows. Assumes that WIDTH divides the columns.
//
// Constants: epilogue, Extras, Outputs, Index, EXTRA_RANK, EXTRA_LOADS, ROWWISE.
#pragma once
#include "lib/operands.cuh"
#include "lib/offset_calculator.cuh"

constexpr int EXTRAS = length<Extras>;

// One matrix, and where in the extras its corner lies.
struct Outlet {
    sources_of<Extras> extras;
    ExtraWalk walk;
    ExtraSteps steps;
    Scalars scalars;
    Index first_row, first_column, rows, columns;
};

// WIDTH neighbouring results. A place past the edge is allowed, and reads the extras at the edge.
template <int WIDTH, class Sum>
DEVICE void finish_values(Outlet outlet, const Sum* sums, Index row, Index column, values_of<Outputs>* results) {
    Index offsets[EXTRAS], steps[EXTRAS];
    locate<EXTRA_RANK, EXTRAS>(outlet.first_row + min(row, outlet.rows - 1), outlet.walk, offsets);
    column = outlet.first_column + min(column, outlet.columns - WIDTH);
#pragma unroll
    for (int k = 0; k < EXTRAS; k++) {
        steps[k] = step_of(EXTRA_LOADS[k], outlet.steps[k]);
        offsets[k] = (ROWWISE >> k & 1 ? offsets[k] : 0) + column * steps[k];
    }
    const auto packs = load_each<WIDTH>(outlet.extras, offsets, steps, EXTRA_LOADS);
#pragma unroll
    for (int i = 0; i < WIDTH; i++)
        results[i] = epilogue(concatenate(Tuple<Sum>{sums[i]}, element_each(packs, i)), outlet.scalars);
}

// The same, rounded.
template <int WIDTH, class Sum>
DEVICE packs_of<Outputs, WIDTH> finish(Outlet outlet, const Sum* sums, Index row, Index column) {
    values_of<Outputs> results[WIDTH];
    finish_values<WIDTH>(outlet, sums, row, column, results);
    return pack_each<Outputs, WIDTH>(results);
}

// Finishes and stores COUNT neighbouring results, WIDTH at a time, but for those past the edge.
template <int WIDTH, int COUNT, class Sum>
DEVICE void store_run(targets_of<Outputs> c, Outlet outlet, const Sum* sums, Index row, Index column) {
#pragma unroll
    for (int i = 0; i < COUNT; i += WIDTH)
        if (row < outlet.rows && column + i < outlet.columns)
            store_all(c, row * outlet.columns + column + i, finish<WIDTH>(outlet, sums + i, row, column + i));
}

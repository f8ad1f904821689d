// The epilogue of a product: c[row, column] = epilogue(accumulator, extras[row, column], scalars).
//
// An epilogue has one result or two, such as u and gelu(u). So c is a tuple of Outputs, which differ in dtype alone: an
// element has the same offset in each.
//
// The extras, such as a bias and a residual, lie as the access string EXTRA_LOADS says (see lib/operands). Their offset
// calculator goes over the rows of the whole batch, and `steps` has each one's step along a row. Bit k of ROWWISE is
// set if extra k differs between rows. Assumes that WIDTH divides the columns.
//
// With IN_PLACE, `store_run` puts the one result where it read the first extra. So it updates a strided block.
//
// Constants: epilogue, Extras, Outputs, Index, EXTRA_RANK, EXTRA_LOADS, ROWWISE, IN_PLACE.
#pragma once
#include "lib/operands.cuh"
#include "lib/offset_calculator.cuh"

constexpr int EXTRAS = length<Extras>;

// What the epilogue needs for one matrix: its extents, and where in the extras its corner lies.
struct EpilogueParams {
    sources_of<Extras> extras;
    ExtraCalc offset_calc;
    ExtraSteps steps;
    Scalars scalars;
    Index first_row, first_column, rows, columns;
};

// Finds the offsets in the extras of WIDTH neighbouring results, and the steps between them. A place past the edge is
// allowed, and gives that at the edge.
template <int WIDTH> DEVICE void locate_extras(EpilogueParams params, Index row, Index column, Index* offsets, Index* steps) {
    locate<EXTRA_RANK, EXTRAS>(params.first_row + min(row, params.rows - 1), params.offset_calc, offsets);
    column = params.first_column + min(column, params.columns - WIDTH);
#pragma unroll
    for (int k = 0; k < EXTRAS; k++) {
        steps[k] = step_of(EXTRA_LOADS[k], params.steps[k]);
        offsets[k] = (ROWWISE >> k & 1 ? offsets[k] : 0) + column * steps[k];
    }
}

// Applies the epilogue to WIDTH neighbouring accumulators, and returns their offset in the first extra. The values of
// the extra GIVEN, if there is one, are taken from `given`.
template <int WIDTH, int GIVEN = -1, class Accumulator>
DEVICE Index finish_values(EpilogueParams params, const Accumulator* acc, Index row, Index column,
                           values_of<Outputs>* results, const uint8* given = nullptr) {
    Index offsets[EXTRAS], steps[EXTRAS];
    locate_extras<WIDTH>(params, row, column, offsets, steps);
    auto packs = load_each<WIDTH>(params.extras, offsets, steps, EXTRA_LOADS);
    if constexpr (GIVEN >= 0) get<GIVEN>(packs) = load<WIDTH>(reinterpret_cast<const item_type<GIVEN, Extras>*>(given), 0);
#pragma unroll
    for (int i = 0; i < WIDTH; i++)
        results[i] = epilogue(concatenate(Tuple<Accumulator>{acc[i]}, element_each(packs, i)), params.scalars);
    return offsets[0];
}

// finish_values, with the results rounded into a Pack for each output.
template <int WIDTH, class Accumulator>
DEVICE packs_of<Outputs, WIDTH> finish(EpilogueParams params, const Accumulator* acc, Index row, Index column) {
    values_of<Outputs> results[WIDTH];
    finish_values<WIDTH>(params, acc, row, column, results);
    return pack_each<Outputs, WIDTH>(results);
}

template <int WIDTH, class Params> DEVICE void store_in_place(Params params, Index at, const values_of<Outputs>* results) {
    if constexpr (IN_PLACE * WIDTH > 0) {
        const auto pack = pack_each<Outputs, WIDTH>(results).head;
        store(const_cast<typename decltype(pack)::Element*>(params.extras.head), at, pack);
    }
}

// Finishes and stores COUNT neighbouring results, WIDTH at a time, but for those past the edge.
template <int WIDTH, int COUNT, class Accumulator>
DEVICE void store_run(targets_of<Outputs> c, EpilogueParams params, const Accumulator* acc, Index row, Index column) {
#pragma unroll
    for (int i = 0; i < COUNT; i += WIDTH)
        if (row < params.rows && column + i < params.columns) {
            if constexpr (IN_PLACE) {
                values_of<Outputs> results[WIDTH];
                store_in_place<WIDTH>(params, finish_values<WIDTH>(params, acc + i, row, column + i, results), results);
            }
            else store_all(c, row * params.columns + column + i, finish<WIDTH>(params, acc + i, row, column + i));
        }
}

// For each small matrix a of a batch: a unitary v that makes the columns of w = a @ v orthogonal, and their lengths from
// the largest down, which are the singular values.
//
// Algorithm: one-sided Jacobi. A sweep rotates every pair of columns, in the order of a round-robin tournament.
//
// A team (see team.cuh) owns a matrix, and 2 ** group_bits of its lanes own a pair. A column of w is followed in the
// tile by that of v, which has `v_rows` rows: none if only singular values are wanted. Each array moves once. Assumes
// that a is finite, with a largest entry near 1, and no wider than it is tall. If the sweeps run out, the values are NaN.
//
// Constants: those of team.cuh.
#include "linalg/team.cuh"

constexpr int MAX_SWEEPS = 128;  // ten are usual, but 64 rows of very different sizes take about 70

// A pair of columns gives the Hermitian matrix [[alpha, gamma], [conj(gamma), beta]], which a rotation makes diagonal.
using Gram = Tuple<Real, Real, Number>;
constexpr auto add_grams = [](Gram a, Gram b) {
    return Gram{get<0>(a) + get<0>(b), get<1>(a) + get<1>(b), get<2>(a) + get<2>(b)};
};

DEVICE Gram gram_of(const Number* x, const Number* y, int32 m, int32 first, int32 step) {
    Real alpha = 0, beta = 0;
    Number gamma = 0;
    for (int32 i = first; i < m; i += step) alpha += squared(x[i]), beta += squared(y[i]), gamma += conj(x[i]) * y[i];
    return {alpha, beta, gamma};
}

// Rutishauser's form adds a small change to each entry, and so rounds less than cos * x - sin * y.
DEVICE void rotate(Number* x, Number* y, int32 rows, int32 first, int32 step, Real gap, Number gamma) {
    Number phase = divided(gamma, Number(magnitude(gamma)));
    const Real length = COMPLEX ? sqrt(squared(phase)) : 1, twice = 2 * length * magnitude(gamma);
    phase = scaled(phase, 1 / length);
    const Real large = max(fabs(gap), twice), slope = min(fabs(gap), twice) / large;
    const Real tangent = (gap < 0 ? -twice : twice) / (fabs(gap) + large * sqrt(1 + slope * slope));
    const Real secant = sqrt(1 + tangent * tangent), sine = tangent / secant, half = tangent / (1 + secant);
    for (int32 i = first; i < rows; i += step) {
        const Number p = x[i], q = y[i];
        x[i] = p - scaled(conj(phase) * q + scaled(p, half), sine);
        y[i] = q + scaled(phase * p - scaled(q, half), sine);
    }
}

// A column's length, with no underflow.
DEVICE Real value_of(const Number* x, int32 m) {
    Real sum = 0, size = TINY;
    for (int32 i = 0; i < m; i++) size = max(size, magnitude(x[i]));
    for (int32 i = 0; i < m; i++) sum += squared(divided(x[i], Number(size)));
    return size * sqrt(sum);
}

extern "C" __global__ void __launch_bounds__(MAX_THREADS)
jacobi_team(const Real* a, Real* values, Real* w, Real* v, CalcA calc_a, Teams teams, Extents extents) {
    extern __shared__ __align__(16) uint8 memory[];
    __shared__ int32 slots[WARP];
    const Team team = join_team(memory, teams);
    const int32 m = extents.rows, n = extents.columns, v_rows = extents.v_rows, pitch = extents.pitch;
    const int32 group = 1 << extents.group_bits, groups = team.lanes >> extents.group_bits, place = team.lane & (group - 1);
    Number* const tile = team.tile;
    copy_in(team, 0, a, calc_a);
    for (int32 column = team.lane; column < n; column += team.lanes)
        for (int32 row = 0; row < v_rows; row++) tile[column * pitch + m + row] = Real(row == column);
    __syncthreads();

    // Sweep until no pair in the block needs a rotation. With an odd n, column n stands for a round off.
    const int32 rounds = (n - 1) | 1, pairs = (n + 1) / 2;
    bool rotated = true;
    for (int32 sweep = 0; sweep < MAX_SWEEPS && __syncthreads_or(rotated); sweep++) {
        const Real tolerance = EPSILON * (1 + Real(sweep) / 8) * sqrt(Real(m));
        rotated = false;
        for (int32 round = 0; round < rounds; round++) {
            for (int32 first = 0; first < pairs; first += groups) {
                const int32 pair = first + (team.lane >> extents.group_bits), ahead = round + pair, behind = round - pair;
                const int32 p = pair == 0 ? rounds : ahead >= rounds ? ahead - rounds : ahead;
                const bool plays = team.is_live && pair < pairs && p < n;
                Number *const x = tile + p * pitch, *const y = tile + (behind < 0 ? behind + rounds : behind) * pitch;
                Gram gram = butterfly(add_grams, gram_of(x, y, plays ? m : 0, place, group), 1, group);
                const Real alpha = get<0>(gram), beta = get<1>(gram);
                const Real scale = sqrt(alpha) * sqrt(beta);
                __syncwarp();
                if (magnitude(get<2>(gram)) > tolerance * scale && min(alpha, beta) > TINY) {
                    rotate(x, y, m + v_rows, place, group, beta - alpha, get<2>(gram));
                    rotated = true;
                }
            }
            sync_team(team);
        }
    }

    // Keep each column's value after its last row.
    for (int32 column = team.lane; column < n; column += team.lanes)
        tile[column * pitch + m + v_rows] = value_of(tile + column * pitch, m);
    sync_team(team);
    const bool failed = combine_row<1>(add, int32(rotated), slots, team.lanes) > 0;
    if (!team.is_live) return;

    // Store each column at its rank, which is the count of those that go before it.
    for (int32 column = team.lane; column < n; column += team.lanes) {
        const Number* const x = tile + column * pitch;
        const Real value = real_part(x[m + v_rows]);
        int32 rank = 0;
        for (int32 other = 0; other < n; other++) {
            const Real theirs = real_part(tile[other * pitch + m + v_rows]);
            rank += theirs > value || (theirs == value && other < column);
        }
        values[team.matrix * n + rank] = failed ? real_part(not_a_number()) : value;
        for (int32 row = 0; row < extents.w_rows; row++) numbers(w)[(team.matrix * m + row) * n + rank] = x[row];
        for (int32 row = 0; row < v_rows; row++) numbers(v)[(team.matrix * n + row) * n + rank] = x[m + row];
    }
}

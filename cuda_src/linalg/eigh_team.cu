// For each small Hermitian matrix of a batch: its eigenvalues from the least up and, if `extents.vectors`, its eigenvectors.
//
// Algorithm: Householder reduction to a real tridiagonal matrix, then the implicit QL iteration with Wilkinson's shift.
//
// A team (see team.cuh) owns a matrix, and the eigenvectors take its place. Row k keeps reflector k until they do. After
// the matrix, the tile has two rows of Numbers and four of Reals. One lane chases the bulge along the diagonals, and then all
// apply its rotations to their own rows. Each array moves once. Assumes both triangles, finite, with a largest entry
// near 1. If the sweeps run out, the values are NaN.
//
// Constants: those of team.cuh.
#include "linalg/reflector.cuh"
#include "linalg/team.cuh"

constexpr int SWEEPS_PER_ROW = 30;  // two are usual
constexpr int PATIENCE = 8;         // the sweeps after which a coupling is judged against the whole matrix

// The diagonal, each row's coupling to the next, and the rotations of the last sweep.
struct Band { Real *diagonal, *couplings, *cosines, *sines; };

// One QL sweep over the rows from `top` to `bottom`. Returns the first row that it rotated.
DEVICE int32 chase(Band band, int32 top, int32 bottom) {
    Real *const d = band.diagonal, *const e = band.couplings;
    const Real slope = (d[top + 1] - d[top]) / (2 * e[top]), size = fabs(slope);
    const Real spread = size + (size < 1 / EPSILON ? sqrt(slope * slope + 1) : size);
    Real lower = d[bottom], lead = lower - d[top] + e[top] / (slope < 0 ? -spread : spread), sine = 1, cosine = 1, moved = 0;
    int32 row = bottom;
    for (; row > top; row--) {
        const Real upper = d[row - 1], bulge = sine * e[row - 1], kept = cosine * e[row - 1], square = bulge * bulge + lead * lead;
        if (square < TINY) {  // the matrix has split here
            lead = 0;
            break;
        }
        const Real scale = rsqrt(square);
        band.sines[row] = sine = bulge * scale, band.cosines[row] = cosine = lead * scale, e[row] = square * scale;
        const Real turn = (upper - (lower - moved)) * sine + 2 * cosine * kept;
        d[row] = lower - moved + sine * turn;
        moved = sine * turn, lead = cosine * turn - kept, lower = upper;
    }
    d[row] = lower - moved, e[row] = lead, e[bottom] = 0;
    return row;
}

extern "C" __global__ void __launch_bounds__(MAX_THREADS)
eigh_team(const Real* a, Real* values, Real* v, CalcA calc_a, Teams teams, Extents extents) {
    extern __shared__ __align__(16) uint8 memory[];
    const Team team = join_team(memory, teams);
    const int32 n = extents.rows, pitch = extents.pitch, v_rows = extents.vectors ? n : 0;
    Number *const tile = team.tile, *const taus = tile + n * pitch, *const products = taus + n;
    Real* const reals = reinterpret_cast<Real*>(products + n);
    const Band band = {reals, reals + n, reals + 2 * n, reals + 3 * n};
    int32* const span = reinterpret_cast<int32*>(products);  // the first and the last row of a sweep
    copy_in(team, 0, a, calc_a);
    __syncthreads();

    // Reduce. Every lane makes reflector k for itself, which subtracts outer(y, conj(w)) + outer(w, conj(y)).
    for (int32 k = 0; k < n - 1; k++) {
        Number* const y = tile + k * pitch;
        Real rest = 0;
        for (int32 row = k + 2; row < n; row++) rest += squared(tile[row * pitch + k]);
        const Reflector h = reflector_for(y[pitch + k], rest);
        for (int32 row = k + 1 + team.lane; row < n; row += team.lanes) y[row] = row > k + 1 ? tile[row * pitch + k] * h.scale : Number(1);
        if (team.lane == 0) taus[k] = h.tau, band.diagonal[k] = real_part(y[k]), band.couplings[k] = real_part(h.beta);
        sync_team(team);
        for (int32 row = k + 1 + team.lane; row < n; row += team.lanes)
            products[row] = h.tau * dot(tile + row * pitch + k + 1, y + k + 1, 1, n - k - 1);
        sync_team(team);
        Number form = 0;
        for (int32 row = k + 1; row < n; row++) form += conj(products[row]) * y[row];
        const Real shift = real_part(h.tau * form);  // w = products - shift * y / 2
        for (int32 row = k + 1 + team.lane; row < n; row += team.lanes) {
            const Number own_y = y[row], own_w = products[row] - scaled(own_y, shift);
            for (int32 column = k + 1; column < n; column++)
                tile[row * pitch + column] -= own_y * conj(products[column]) + own_w * conj(y[column]);
        }
        sync_team(team);
    }
    if (team.lane == 0) band.diagonal[n - 1] = real_part(tile[(n - 1) * (pitch + 1)]);

    // Multiply the reflectors together, from the last. A lane owns whole columns.
    for (int32 k = v_rows - 1; k >= 0; k--) {
        sync_team(team);
        Number* const corner = tile + k * (pitch + 1);
        for (int32 column = team.lane; column < n - k; column += team.lanes) {
            for (int32 row = 0; row < (column ? 1 : n - k); row++) corner[row * pitch + column] = Real(row == column);
            if (k > 0) reflect(corner + column, pitch, corner - pitch, 1, n - k, taus[k - 1], Number(1));
        }
    }

    // Sweep until every team that shares this one's barrier is done. `top` counts the eigenvalues found.
    int32 top = team.is_live ? 0 : n - 1, stalls = 0;
    for (int32 sweep = 0; sweep < SWEEPS_PER_ROW * n && any_beside(team, team.lane == 0 && top < n - 1); sweep++) {
        if (team.lane == 0) {
            int32 bottom = top;
            while (bottom < n - 1) {
                const Real beside = fabs(band.diagonal[bottom]) + fabs(band.diagonal[bottom + 1]) + (stalls < PATIENCE ? EPSILON : 1);
                if (fabs(band.couplings[bottom]) > EPSILON / 2 * beside) bottom++;
                else if (bottom > top) break;
                else top = ++bottom, stalls = 0;
            }
            span[0] = top < bottom ? chase(band, top, bottom) : bottom, span[1] = bottom, stalls++;
        }
        sync_team(team);
        const int32 first = span[0], last = span[1];
        for (int32 row = team.lane; row < v_rows; row += team.lanes) {
            Number* const x = tile + row * pitch;
            Number carried = x[last];
            for (int32 column = last; column > first; column--) {
                const Real cosine = band.cosines[column], sine = band.sines[column];
                const Number next = x[column - 1];
                x[column] = scaled(next, sine) + scaled(carried, cosine);
                carried = scaled(next, cosine) - scaled(carried, sine);
            }
            x[first] = carried;
        }
    }
    sync_team(team);
    if (team.lane == 0) span[0] = top;
    sync_team(team);
    if (!team.is_live) return;

    // Store each column at its rank, which is the count of those that go before it.
    for (int32 column = team.lane; column < n; column += team.lanes) {
        const Real value = band.diagonal[column];
        int32 rank = 0;
        for (int32 other = 0; other < n; other++) rank += band.diagonal[other] < value || (band.diagonal[other] == value && other < column);
        values[team.matrix * n + rank] = span[0] < n - 1 ? real_part(not_a_number()) : value;
        for (int32 row = 0; row < v_rows; row++) numbers(v)[(team.matrix * n + row) * n + rank] = tile[row * pitch + column];
    }
}

// For each small matrix of a batch: a = q @ r, with the first `q_columns` of q and the first `r_rows` of r.
//
// Algorithm: Householder QR. Each column is first scaled by a power of two, so that no square overflows.
//
// A team (see team.cuh) owns a matrix, and a lane owns whole columns, so nothing is summed across lanes. In the tile, q
// lies to the right of a, and two more rows hold each column's scale and tau. Each array moves once. With `positive`, q
// has the signs that would make the diagonal of r positive.
//
// Constants: those of team.cuh.
#include "linalg/reflector.cuh"
#include "linalg/team.cuh"

extern "C" __global__ void __launch_bounds__(MAX_THREADS)
qr_team(const Real* a, Real* q, Real* r, CalcA calc_a, CalcQ calc_q, CalcR calc_r, Teams teams, Extents extents) {
    extern __shared__ __align__(16) uint8 memory[];
    const Team team = join_team(memory, teams);
    const int32 m = extents.rows, n = extents.columns, pitch = extents.pitch, steps = min(m, n);
    Number *const tile = team.tile, *const scales = tile + m * pitch, *const taus = scales + pitch;
    copy_in(team, 0, a, calc_a);
    __syncthreads();

    // Scale the columns.
    for (int32 column = team.lane; column < n; column += team.lanes) {
        Real largest = TINY;
        for (int32 row = 0; row < m; row++) {
            const Number value = tile[row * pitch + column];
            largest = max(largest, max(fabs(real_part(value)), fabs(imag_part(value))));
        }
        const Real scale = ldexp(Real(1), ilogb(largest)), factor = 1 / scale;
        for (int32 row = 0; row < m; row++) tile[row * pitch + column] = scaled(tile[row * pitch + column], factor);
        scales[column] = scale;
    }
    sync_team(team);

    // Reduce. Every lane makes reflector k for itself, and applies it to its own later columns.
    for (int32 k = 0; k < steps; k++) {
        Number* const corner = tile + k * (pitch + 1);
        Real rest = 0;
        for (int32 row = 1; row < m - k; row++) rest += squared(corner[row * pitch]);
        const Reflector h = reflector_for(corner[0], rest);
        for (int32 column = 1 + team.lane; column < n - k; column += team.lanes)
            reflect(corner + column, pitch, corner, pitch, m - k, conj(h.tau), h.scale);
        sync_team(team);
        for (int32 row = team.lane; row < m - k; row += team.lanes)
            corner[row * pitch] = row ? corner[row * pitch] * h.scale : h.beta;
        if (team.lane == 0) taus[k] = h.tau;
    }
    sync_team(team);

    // Form q. A column of the identity is changed only by the reflectors up to its own.
    for (int32 column = team.lane; column < extents.q_columns; column += team.lanes) {
        const bool flips = extents.positive && column < steps && real_part(tile[column * (pitch + 1)]) < 0;
        for (int32 row = 0; row < m; row++) tile[row * pitch + n + column] = Real(row != column ? 0 : flips ? -1 : 1);
        for (int32 k = min(column, steps - 1); k >= 0; k--)
            reflect(tile + k * pitch + n + column, pitch, tile + k * (pitch + 1), pitch, m - k, taus[k], Number(1));
    }
    sync_team(team);

    // Finish r, and store.
    for (int32 column = team.lane; column < n; column += team.lanes)
        for (int32 row = 0; row < extents.r_rows; row++)
            tile[row * pitch + column] = row > column ? Number(0) : scaled(tile[row * pitch + column], real_part(scales[column]));
    copy_out(team, n, q, calc_q);
    copy_out(team, 0, r, calc_r);
}

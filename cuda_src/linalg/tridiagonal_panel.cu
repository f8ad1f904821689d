// Reduces up to PANEL columns of each Hermitian matrix to real tridiagonal form.
//
// Algorithm: Householder reflectors with delayed updates, as in LAPACK's latrd, at two barriers for each column.
//
// Column j's reflector is I - tau v v^H. It turns A into A - v w^H - w v^H, with w = tau A v - |tau|^2 (v^H A v) v / 2.
// The panel puts that off, and gathers `left` = [V W] and `right` = [W V]^H, whose product the caller subtracts. The
// column is (alpha, tail) below the diagonal, and v = (1, scale * tail). So the products with the tail need not wait
// for its norm, which is one of them. Each v replaces its column of A, with zeros above it.
//
// `members` blocks share a matrix, and a warp owns a row in both phases. Each column reads both triangles of the
// trailing matrix, so a whole reduction moves n^3 / 3 Numbers. Assumes dense rows, entries of at most about 1, and a
// cooperative launch if `members` is more than 1. `column` carries over from one panel to the next.
//
// Constants: Real, COMPLEX, MAX_THREADS, UNROLL.
#include "lib/grid_barrier.cuh"
#include "lib/number.cuh"

constexpr int PANEL = WARP;
// `dots` has the tail's products with the rows of `right`, with itself, and with the rows of A.
constexpr int OWN_DOT = 2 * PANEL, ROW_DOTS = OWN_DOT + 1;

template <class T> DEVICE T sum_warp(T value) {
#pragma unroll
    for (int distance = 1; distance < WARP; distance *= 2) value = value + shuffle_xor(value, distance);
    return value;
}

// The sum of row[c] * column[c] from `start` to n. The loads keep to whole lines, UNROLL at a time. Every other column
// goes backwards, and so begins with what the last one left in the L2 cache.
DEVICE Number dot_tail(const Number* row, const Number* column, int32 start, int32 n, bool conjugates) {
    constexpr int STEP = UNROLL * WARP;
    const int32 aligned = start & -WARP, turns = (n - aligned + STEP - 1) / STEP;
    Number sum = 0;
#pragma unroll 1
    for (int32 turn = 0; turn < turns; turn++) {
        const int32 first = aligned + (start & 1 ? turns - 1 - turn : turn) * STEP + threadIdx.x % WARP;
        Number entries[UNROLL], factors[UNROLL];
#pragma unroll
        for (int k = 0; k < UNROLL; k++) {
            const int32 c = first + k * WARP;
            const bool is_inside = (k > 0 || c >= start) && c < n;
            entries[k] = is_inside ? (row + first)[k * WARP] : Number(0);
            factors[k] = is_inside ? (column + first)[k * WARP] : Number(0);
        }
#pragma unroll
        for (int k = 0; k < UNROLL; k++) sum += (conjugates ? conj(entries[k]) : entries[k]) * factors[k];
    }
    return sum_warp(sum);
}

struct Reflector { Real beta; Number tau, scale; };

// It takes (alpha, tail) to (beta, 0). A tail too small to square is negligible beside the matrix, and is dropped.
DEVICE Reflector make_reflector(Number alpha, Real squares) {
    if (squares + squared(imag_part(alpha)) < TINY) return {real_part(alpha), 0, 0};
    const Real norm = sqrt(squares + squared(alpha)), beta = real_part(alpha) < 0 ? norm : -norm;
    const Number pivot = alpha - Number(beta);
    return {beta, scaled(pivot, -1 / beta), scaled(conj(pivot), 1 / squared(pivot))};
}

extern "C" __global__ void __launch_bounds__(MAX_THREADS, 1)
tridiagonal_panel(Arrays arrays, int64* counter, Panel panel) {
    __shared__ Real warp_shares[WARP];
    const int32 n = panel.n, lane = threadIdx.x % WARP, warps = blockDim.x / WARP * panel.members;
    const int32 matrix = blockIdx.x / panel.members, member = blockIdx.x % panel.members;
    const int32 warp = threadIdx.x / WARP * panel.members + member, blocks = panel.members > 1 ? gridDim.x : 1;
    const int64 pitch = panel.pitch, origin = int64(matrix) * n;
    Number* a = numbers(arrays.a) + origin * pitch;
    Number* left = numbers(arrays.left) + origin * (2 * PANEL);
    Number* right = numbers(arrays.right) + matrix * pitch * (2 * PANEL);
    Number* column = numbers(arrays.column) + matrix * pitch;
    Number* dots = numbers(arrays.dots) + int64(matrix) * (ROW_DOTS + n);

    // Load the first column of all.
    if (panel.first == 0) {
        for (int32 i = warp * WARP + lane; i < n; i += warps * WARP) column[i] = a[i * pitch];
        if (warp == 0 && lane == 0) arrays.diagonal[origin] = real_part(a[0]);
        sync_blocks(counter, blocks);
    }

    for (int32 done = 0; done < panel.width; done++) {
        const int32 j = panel.first + done, head = j + 1, rows = n - head;

        // Multiply the tail by the rows of A, by those of `right` so far, and by itself. Each block adds up its
        // share of tail^H A tail.
        Real share = 0;
        for (int32 task = warp; task <= rows + 2 * done; task += warps) {
            const int32 extra = task - rows, slot = extra < done ? extra : extra - done + PANEL;
            const bool is_own = extra == 2 * done;
            const Number* row = extra < 0 ? a + (head + task) * pitch : is_own ? column : right + slot * pitch;
            const Number dot = dot_tail(row, column, head + 1, n, is_own);
            if (extra < 0 && task > 0) share += real_part(conj(column[head + task]) * dot);
            if (lane == 0) dots[extra < 0 ? ROW_DOTS + head + task : is_own ? OWN_DOT : slot] = dot;
        }
        if (lane == 0) warp_shares[threadIdx.x / WARP] = share;
        __syncthreads();
        if (threadIdx.x < WARP) {
            share = sum_warp(lane < blockDim.x / WARP ? warp_shares[lane] : Real(0));
            if (lane == 0) arrays.shares[blockIdx.x] = share;
        }
        sync_blocks(counter, blocks);

        if (warp < rows) {
            // Each warp works out the reflector, and w's first entry. A lane holds one earlier column of V and W.
            const bool holds = lane < done;
            const Number w_dot = holds ? dots[lane] : Number(0), v_dot = holds ? dots[PANEL + lane] : Number(0);
            const Number v_head = holds ? left[head * (2 * PANEL) + lane] : Number(0);
            const Number w_head = holds ? left[head * (2 * PANEL) + PANEL + lane] : Number(0);
            Real form = -2 * real_part(conj(v_dot) * w_dot);
            for (int32 other = lane; other < panel.members; other += WARP)
                form += arrays.shares[matrix * panel.members + other];
            const auto [beta, tau, scale] = make_reflector(column[head], real_part(dots[OWN_DOT]));
            const Real corner = real_part(a[head * pitch + head]) - 2 * sum_warp(real_part(v_head * conj(w_head)));
            const Number cross = scale * (dots[ROW_DOTS + head] - sum_warp(v_head * w_dot + w_head * v_dot));
            form = corner + 2 * real_part(cross) + squared(scale) * sum_warp(form);  // v^H A v
            const Real shift = Real(-0.5) * squared(tau) * form;
            const Number w_first = tau * (Number(corner) + cross) + Number(shift);

            // Finish v and w, and bring the next column up to date.
            for (int32 i = head + warp; i < n; i += warps) {
                const Number v_row = holds ? left[i * (2 * PANEL) + lane] : Number(0);
                const Number w_row = holds ? left[i * (2 * PANEL) + PANEL + lane] : Number(0);
                const Number v = i == head ? Number(1) : scale * column[i];
                const Number entry = a[i * pitch + head] - sum_warp(v_row * conj(w_head) + w_row * conj(v_head));
                const Number dot = dots[ROW_DOTS + i] - sum_warp(v_row * w_dot + w_row * v_dot);
                const Number w = i == head ? w_first : tau * (entry + scale * dot) + scaled(v, shift);
                const Number following = entry - v * conj(w_first) - w;
                if (lane > 0) continue;
                left[i * (2 * PANEL) + done] = v, left[i * (2 * PANEL) + PANEL + done] = w;
                right[done * pitch + i] = conj(w), right[(PANEL + done) * pitch + i] = conj(v);
                a[i * pitch + j] = v, a[j * pitch + i] = 0;
                if (i > head) {
                    column[i] = following;
                } else {
                    arrays.diagonal[origin + head] = real_part(following), arrays.off_diagonal[origin + j] = beta;
                    numbers(arrays.tau)[origin + j] = tau, a[j * pitch + j] = 0;
                }
            }
        }
        sync_blocks(counter, blocks);
    }
}

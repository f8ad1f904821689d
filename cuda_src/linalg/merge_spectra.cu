// One level of divide and conquer on real symmetric tridiagonal matrices: each node's eigenproblem from its children's.
//
// Algorithm: Cuppen's merge with deflation, bisection on the secular equation, and Gu and Eisenstat's vectors.
//
// A node is diag(Q1, Q2) (D + rho z z^T) diag(Q1, Q2)^T. D holds the children's eigenvalues, rho is the size of the
// entry that joins them, and z is Q1's last row followed by Q2's first. So a spectrum is the eigenvalues and those two
// rows. The eigenvectors of D + rho z z^T are the node's `basis`, and its Q is diag(Q1, Q2) times that. A node has room
// for `size` rows, of which the first `rows` exist, and its matrices are padded with zeros.
//
// A thread owns an entry of D in the first phase, and a node in the second. Then a team of 2^lane_bits threads owns an
// eigenvalue. Only the basis moves more than a few numbers for each row: it is written once, and read again only by a
// small node's product. Assumes a cooperative launch, and entries of at most about n, beside which those under
// EPSILON^2 count as zero. No index depends on the numbers being finite.
//
// Constants: Real, COMPLEX (which is false), THREADS.
#include "lib/ballot.cuh"
#include "lib/grid_barrier.cuh"
#include "lib/number.cuh"

constexpr int CHUNK = 4, NEGLIGIBLE = -1;
constexpr auto multiply = [](Real a, Real b) { return a * b; };

// Where a node lies in the batch's diagonals, and in the arrays of `reals` and `indices`.
struct Node { int32 number, start, rows, base; };

DEVICE int32 half_of(int32 size) { return size > 8 ? (size + 7) / 8 * 4 : (size + 1) / 2; }

// The bits of `number` lead down from the root. A node past the last has no rows.
DEVICE Node locate(Tree tree, int32 number) {
    int32 start = (number >> tree.depth) * tree.n, rows = number < tree.nodes ? tree.n : 0, size = tree.n;
#pragma unroll 1
    for (int32 level = tree.depth - 1; level >= 0; level--) {
        size = half_of(size);
        if (number >> level & 1) start += size, rows = max(rows - size, 0);
        else rows = min(rows, size);
    }
    return {number, start, rows, number * 2 * tree.half};
}

// The entry that joins a node's children, or 0 if it has only one.
DEVICE Real coupling(const Real* off_diagonal, Tree tree, Node node) {
    return node.rows > tree.half ? off_diagonal[node.start + tree.half - 1] : Real(0);
}

// A leaf is a diagonal entry, less what the merges on its two sides will add.
DEVICE Real child_value(Matrix matrix, Children children, Tree tree, Node node, int32 i) {
    if (tree.half > 1) return children.values[node.base + i];
    const int32 at = node.start + i, row = at % tree.n;
    const Real above = row > 0 ? fabs(matrix.off_diagonal[at - 1]) : Real(0);
    const Real below = row < tree.n - 1 ? fabs(matrix.off_diagonal[at]) : Real(0);
    return matrix.diagonal[at] - above - below;
}

DEVICE Real child_entry(const Real* entries, Tree tree, int64 at) { return tree.half > 1 ? entries[at] : Real(1); }

// Puts entry i of D and z at its place in ascending order, which a binary search of the other child finds.
DEVICE void interleave(Matrix matrix, Children children, Reals reals, Indices indices, Tree tree, Node node, int32 i) {
    const bool is_second = i >= tree.half;
    const Real value = child_value(matrix, children, tree, node, i);
    int32 low = is_second ? 0 : tree.half, high = is_second ? tree.half : node.rows;
    while (low < high) {
        const int32 middle = (low + high) >> 1;
        const Real other = child_value(matrix, children, tree, node, middle);
        if (is_second ? !(value < other) : other < value) low = middle + 1;
        else high = middle;
    }
    const int32 place = i + low - tree.half;
    const Real z = child_entry(is_second ? children.first : children.last, tree, node.base + i);
    indices.places[node.base + i] = place;
    reals.values[node.base + place] = value;
    reals.z[node.base + place] = is_second && coupling(matrix.off_diagonal, tree, node) < 0 ? -z : z;
}

// An entry with a negligible z is an eigenvalue already. The others form groups of close neighbours. A rotation gathers
// a group's z into one pole, with the sum of their squares as its weight, and each member but the first yields an
// eigenvalue. `before` is the weight that the group had before an entry joined.
DEVICE void deflate(Reals reals, Indices indices, Node node, Real rho) {
    Real* values = reals.values + node.base;
    const Real largest = fmax(fabs(values[0]), fabs(values[node.rows - 1]));
    const Real tolerance = EPSILON * fmax(fmax(largest, rho), EPSILON), per_tolerance = 1 / tolerance;
    Real pole = 0, weight = 0;
    int32 kept = 0;
    for (int32 first = 0; first < node.rows; first += CHUNK) {
        Real held_values[CHUNK], held_z[CHUNK];  // loaded together, as the scan is serial
#pragma unroll
        for (int k = 0; k < CHUNK; k++) {
            const int32 place = min(first + k, node.rows - 1);
            held_values[k] = values[place], held_z[k] = reals.z[node.base + place];
        }
#pragma unroll
        for (int k = 0; k < CHUNK; k++) {
            if (first + k >= node.rows) continue;
            const Real value = held_values[k], square = held_z[k] * held_z[k], gap = value - pole;
            int32 group = NEGLIGIBLE;
            Real before = 0;
            if (rho * fabs(held_z[k]) > tolerance) {
                // The rotation would leave gap * cosine * sine off the diagonal.
                if (kept > 0 && squared(gap * per_tolerance) * (weight * square) <= squared(weight + square)) {
                    const Real shift = gap * (square / (weight + square));
                    values[first + k] = value - shift;
                    before = weight, pole = fmin(pole + shift, value);
                } else {
                    kept++, pole = value;
                }
                group = kept - 1, weight = before + square;
                reals.poles[node.base + group] = pole, reals.weights[node.base + group] = weight;
            }
            indices.groups[node.base + first + k] = group, reals.before[node.base + first + k] = before;
        }
    }
    indices.kept[node.number] = kept;
}

struct Team {
    int32 lane, lanes;
    template <class Combine, class T> DEVICE T fold(Combine combine, T value) const {
        return butterfly(combine, value, 1, lanes);
    }
};

// 1 + rho sum(weight / (pole - x)) at x = origin + offset. It rises from each pole to the next.
DEVICE Real secular(const Real* poles, const Real* weights, int32 kept, Real rho, Real origin, Real offset, Team team) {
    Real sum = 0;
#pragma unroll 1
    for (int32 g = team.lane; g < kept; g += team.lanes) sum += weights[g] / ((poles[g] - origin) - offset);
    return 1 + rho * team.fold(add, sum);
}

// A group's first member finds the root above its pole, as an offset from the nearer pole, so that its distance from
// every pole is accurate. Positive floats are ordered as their bits are, so each step of bisection settles one bit.
DEVICE void find_root(Reals reals, Indices indices, Node node, int32 place, Real rho, Team team) {
    const int32 group = place < node.rows ? indices.groups[node.base + place] : NEGLIGIBLE;
    const bool is_root = group != NEGLIGIBLE && reals.before[node.base + place] == 0;
    if (!ballot(is_root)) return;
    const int32 kept = is_root ? indices.kept[node.number] : 0;
    const Real *poles = reals.poles + node.base, *weights = reals.weights + node.base;
    const bool is_inner = is_root && group < kept - 1;
    Real origin = is_root ? poles[group] : Real(0), side = 1;
    const Real reach = is_inner ? (poles[group + 1] - origin) * Real(0.5) : 4 * rho;  // the weights add up to 2
    if (secular(poles, weights, kept, rho, origin, reach, team) < 0 && is_inner) origin = poles[group + 1], side = -1;

    int64 word = 0;
#pragma unroll 1
    for (int64 bit = int64(1) << (8 * sizeof(Real) - 2); bit > 0; bit >>= 1) {
        const Real trial = from_bits<Real>(word | bit);
        const bool is_within = trial <= reach;
        const Real height = secular(poles, weights, is_within ? kept : 0, rho, origin, side * trial, team);
        if (is_within && side * height < 0) word |= bit;
    }
    if (is_root && team.lane == 0) {
        const Real offset = side * from_bits<Real>(word);
        reals.origins[node.base + group] = origin, reals.offsets[node.base + group] = offset;
        reals.values[node.base + place] = origin + offset;
    }
}

// Loewner's formula gives the weight for which the computed roots are exact. Vectors made with that are orthogonal.
// Each root is paired with a pole beyond it, so no factor but the last exceeds 1.
DEVICE void correct_weight(Reals reals, Indices indices, Node node, int32 group, Real rho, Team team) {
    const int32 count = node.rows > 0 ? indices.kept[node.number] : 0, kept = group < count ? count : 0;
    const Real* poles = reals.poles + node.base;
    Real product = 1;
#pragma unroll 1
    for (int32 g = team.lane; g < kept; g += team.lanes) {
        const Real distance = (reals.origins[node.base + g] - poles[group]) + reals.offsets[node.base + g];
        product *= distance / (g == kept - 1 ? rho : poles[g < group ? g : g + 1] - poles[group]);
    }
    product = team.fold(multiply, product);
    if (kept > 0 && team.lane == 0)
        reals.corrections[node.base + group] = sqrt(product / reals.weights[node.base + group]);
}

// Entry i of the eigenvector that belongs to `place`, before it is normalised. The rotations are in closed form: a
// group stands for its members' z, and a later member's vector is what is orthogonal to that.
DEVICE Real basis_entry(Reals reals, Indices indices, Node node, int32 place, int32 i) {
    const int32 at = node.base + place, other = node.base + indices.places[node.base + i];
    const int32 group = indices.groups[at], other_group = indices.groups[other];
    if (group == NEGLIGIBLE || other_group == NEGLIGIBLE) return Real(other == at);
    if (reals.before[at] != 0) {
        if (other_group != group || other > at) return 0;
        return other == at ? Real(1) : -reals.z[other] * reals.z[at] / reals.before[at];
    }
    const Real offset = reals.offsets[node.base + group];
    const Real distance = (reals.poles[node.base + other_group] - reals.origins[node.base + group]) - offset;
    return reals.z[other] * reals.corrections[node.base + other_group] * (offset / distance);
}

// Stores an eigenpair by its rank: its part of the spectrum and, if wanted, its vector as a row of `basis`.
DEVICE void form_vector(Children children, Parent parent, Reals reals, Indices indices, Tree tree, Node node,
                        int32 place, Team team) {
    const int32 count = place < node.rows ? node.rows : 0, width = 2 * tree.half;
    const Real value = count > 0 ? reals.values[node.base + place] : Real(0);
    Real squares = 0, first = 0, last = 0;
    int32 rank = 0;
#pragma unroll 1
    for (int32 i = team.lane; i < count; i += team.lanes) {
        const Real entry = basis_entry(reals, indices, node, place, i), other = reals.values[node.base + i];
        rank += i < place ? !(value < other) : other < value;
        squares += entry * entry;
        if (i < tree.half) first += entry * child_entry(children.first, tree, node.base + i);
        if (i >= tree.half || count <= tree.half) last += entry * child_entry(children.last, tree, node.base + i);
    }
    const Real scale = 1 / sqrt(team.fold(add, squares));
    rank = team.fold(add, rank), first = team.fold(add, first), last = team.fold(add, last);
    if (node.number >= tree.nodes) return;

    const int32 at = node.number * tree.size + (count > 0 ? rank : place);
    if (team.lane == 0) parent.values[at] = value, parent.first[at] = first * scale, parent.last[at] = last * scale;
    if (!tree.forms_basis) return;
#pragma unroll 1
    for (int32 i = team.lane; i < width; i += team.lanes)
        parent.basis[int64(at) * width + i] = i < count ? basis_entry(reals, indices, node, place, i) * scale : Real(0);
}

// One column of diag(Q1, Q2) times the basis.
DEVICE void multiply_column(Children children, Parent parent, Tree tree, int32 number, int32 column, Team team) {
    const int32 width = 2 * tree.half;
#pragma unroll 1
    for (int32 row = team.lane; row < width; row += team.lanes) {
        const int32 second = row >= tree.half;
        const int64 from = int64(2 * number + second) * tree.child_step + (row - second * tree.half) * tree.half;
        const Real* vector = parent.basis + (int64(number) * tree.size + column) * width + second * tree.half;
        Real sum = 0;
        for (int32 i = 0; i < tree.half; i++) sum += child_entry(children.vectors, tree, from + i) * vector[i];
        parent.vectors[(int64(number) * width + row) * tree.size + column] = sum;
    }
}

extern "C" __global__ void __launch_bounds__(THREADS, 1)
merge_spectra(Matrix matrix, Children children, Parent parent, Reals reals, Indices indices, int64* counter,
              Tree tree) {
    const int32 thread = blockIdx.x * THREADS + threadIdx.x, threads = gridDim.x * THREADS;
    const int32 items = tree.nodes * tree.size, teams = threads >> tree.lane_bits;
    const Team team = {thread & ((1 << tree.lane_bits) - 1), 1 << tree.lane_bits};
    // The teams of a warp shuffle together, so all go on while its first has work.
    const int32 first_item = thread >> tree.lane_bits, team_items = items + (thread % WARP >> tree.lane_bits);

    // Sort.
    for (int32 item = thread; item < items; item += threads) {
        const Node node = locate(tree, item / tree.size);
        if (item % tree.size < node.rows) interleave(matrix, children, reals, indices, tree, node, item % tree.size);
    }
    sync_blocks(counter, gridDim.x);

    // Deflate, with the nodes dealt out over the blocks.
    for (int32 number = threadIdx.x * gridDim.x + blockIdx.x; number < tree.nodes; number += threads) {
        const Node node = locate(tree, number);
        if (node.rows > 0) deflate(reals, indices, node, fabs(coupling(matrix.off_diagonal, tree, node)));
    }
    sync_blocks(counter, gridDim.x);

    // Solve the secular equation.
    for (int32 item = first_item; item < team_items; item += teams) {
        const Node node = locate(tree, item / tree.size);
        find_root(reals, indices, node, item % tree.size, fabs(coupling(matrix.off_diagonal, tree, node)), team);
    }
    sync_blocks(counter, gridDim.x);

    // Correct the weights.
    for (int32 item = first_item; item < team_items; item += teams) {
        const Node node = locate(tree, item / tree.size);
        correct_weight(reals, indices, node, item % tree.size, fabs(coupling(matrix.off_diagonal, tree, node)), team);
    }
    sync_blocks(counter, gridDim.x);

    // Form the vectors.
    for (int32 item = first_item; item < team_items; item += teams)
        form_vector(children, parent, reals, indices, tree, locate(tree, item / tree.size), item % tree.size, team);
    if (!tree.multiplies) return;
    sync_blocks(counter, gridDim.x);

    // Multiply, if the nodes are too small to repay a matrix kernel.
    for (int32 item = first_item; item < items; item += teams)
        multiply_column(children, parent, tree, item / tree.size, item % tree.size, team);
}

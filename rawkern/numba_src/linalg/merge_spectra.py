"""One level of divide and conquer on real tridiagonal matrices: each node's eigenproblem from its children's.

Algorithm: Cuppen's merge with deflation, bisection on the secular equation, and Gu and Eisenstat's vectors.

A node is diag(Q1, Q2) (D + rho z z^T) diag(Q1, Q2)^T. D holds the children's eigenvalues, rho is the size of
the entry that joins them, and z is Q1's last row followed by Q2's first. So a spectrum is the eigenvalues and
those two rows. The eigenvectors of D + rho z z^T are the node's `basis`, and its Q is diag(Q1, Q2) times
that. A node has room for `size` rows, of which the first `rows` exist, and its matrices are padded with
zeros.

A thread owns an entry of D in the first phase, and a node in the second. Then a team of 2^lane_bits threads
owns an eigenvalue. Only the basis moves more than a few numbers for each row: it is written once, and read
again only by a small node's product. Assumes a cooperative launch, and entries of at most about n, beside
which those under EPSILON^2 count as zero. No index depends on the numbers being finite.
"""

from typing import NamedTuple

from numba import cuda

from rawkern.numba_src.lib.ballot import ballot
from rawkern.numba_src.lib.base import (
    Group,
    Kernel,
    Pointer,
    Type,
    advance,
    device,
    from_bits,
    int32,
    int64,
    quotient,
    registers,
    select,
    size_of,
    unrolled,
)
from rawkern.numba_src.lib.block_reduce import WARP, make_butterfly
from rawkern.numba_src.lib.grid_barrier import sync_blocks
from rawkern.numba_src.lib.number import add, arithmetic_of

CHUNK, NEGLIGIBLE = 4, -1


class Node(NamedTuple):
    """Where a node lies in the batch's diagonals, and in the arrays of `reals` and `indices`."""

    number: int
    start: int
    rows: int
    base: int


class Team(NamedTuple):
    lane: int
    lanes: int


@device
def multiply(a: float, b: float) -> float:
    return a * b


@device
def add_counts(a: int, b: int) -> int:
    return int32(a + b)


fold_sum, fold_product, fold_count = map(make_butterfly, (add, multiply, add_counts))


@device
def half_of(size: int) -> int:
    return int32((size + 7) >> 3 << 2 if size > 8 else (size + 1) >> 1)


@device
def locate(tree: Group, number: int) -> Node:
    """The bits of `number` lead down from the root. A node past the last has no rows."""
    start, rows = int32((number >> tree.depth) * tree.n), select(number < tree.nodes, tree.n, 0)
    size, level = tree.n, tree.depth
    while level > 0:
        size, level = half_of(size), int32(level - 1)
        if number >> level & 1:
            start, rows = int32(start + size), max(int32(rows - size), int32(0))
        else:
            rows = min(rows, size)
    return Node(number, start, rows, int32(number * 2 * tree.half))


@device
def locate_item(tree: Group, item: int) -> tuple[Node, int]:
    """An item's node, and its place there."""
    number = quotient(int32, item, tree.size)
    return locate(tree, number), int32(item - number * tree.size)


def build(*, Real: Type, COMPLEX: bool, THREADS: int) -> Kernel:
    arithmetic = arithmetic_of(Real, COMPLEX)
    EPSILON, squared, ratio, root = arithmetic.EPSILON, arithmetic.squared, arithmetic.ratio, arithmetic.root
    TOP_BIT = 1 << (8 * size_of(Real) - 2)

    @device
    def coupling(off_diagonal: Pointer, tree: Group, node: Node) -> float:
        """The entry that joins a node's children, or 0 if it has only one."""
        return off_diagonal[node.start + tree.half - 1] if node.rows > tree.half else Real(0)

    @device
    def child_value(matrix: Group, children: Group, tree: Group, node: Node, i: int) -> float:
        """A leaf is a diagonal entry, less what the merges on its two sides will add."""
        if tree.half > 1:
            return children.values[node.base + i]
        at = int32(node.start + i)
        row = int32(at - quotient(int32, at, tree.n) * tree.n)
        above = abs(matrix.off_diagonal[at - 1]) if row > 0 else Real(0)
        below = abs(matrix.off_diagonal[at]) if row < tree.n - 1 else Real(0)
        return matrix.diagonal[at] - above - below

    @device
    def child_entry(entries: Pointer, tree: Group, at: int) -> float:
        return entries[at] if tree.half > 1 else Real(1)

    @device
    def interleave(
        matrix: Group, children: Group, reals: Group, indices: Group, tree: Group, node: Node, i: int
    ) -> None:
        """Puts entry i of D and z in ascending order, by a binary search of the other child."""
        is_second, value = i >= tree.half, child_value(matrix, children, tree, node, i)
        low, high = select(is_second, int32(0), tree.half), select(is_second, tree.half, node.rows)
        while low < high:
            middle = int32((low + high) >> 1)
            other = child_value(matrix, children, tree, node, middle)
            if not value < other if is_second else other < value:
                low = int32(middle + 1)
            else:
                high = middle
        place = int32(i + low - tree.half)
        z = child_entry(children.first if is_second else children.last, tree, node.base + i)
        indices.places[node.base + i] = place
        reals.values[node.base + place] = value
        reals.z[node.base + place] = (
            -z if is_second and coupling(matrix.off_diagonal, tree, node) < Real(0) else z
        )

    @device
    def deflate(reals: Group, indices: Group, node: Node, rho: float) -> None:
        """An entry with a negligible z is an eigenvalue already. The others form groups of close neighbours.

        A rotation gathers a group's z into one pole, with the sum of their squares as its weight, and each
        member but the first yields an eigenvalue. `before` is the group's weight before an entry joined.
        """
        values = advance(reals.values, node.base)
        largest = max(abs(values[0]), abs(values[node.rows - 1]))
        tolerance = Real(EPSILON) * max(largest, rho, Real(EPSILON))
        per_tolerance = ratio(Real(1), tolerance)
        pole, weight, kept, first = Real(0), Real(0), int32(0), int32(0)
        held_values, held_z = registers(Real, CHUNK), registers(Real, CHUNK)
        while first < node.rows:
            for k in unrolled(CHUNK):  # loaded together, as the scan is serial
                place = min(int32(first + k), int32(node.rows - 1))
                held_values[k], held_z[k] = values[place], reals.z[node.base + place]
            for k in unrolled(CHUNK):
                if first + k < node.rows:
                    value, square = held_values[k], squared(held_z[k])
                    gap, group, before = value - pole, int32(NEGLIGIBLE), Real(0)
                    if rho * abs(held_z[k]) > tolerance:
                        # The rotation would leave gap * cosine * sine off the diagonal.
                        if kept > 0 and squared(gap * per_tolerance) * (weight * square) <= squared(
                            weight + square
                        ):
                            shift = gap * ratio(square, weight + square)
                            values[first + k] = value - shift
                            before, pole = weight, min(pole + shift, value)
                        else:
                            kept, pole = int32(kept + 1), value
                        group, weight = int32(kept - 1), before + square
                        reals.poles[node.base + group], reals.weights[node.base + group] = pole, weight
                    indices.groups[node.base + first + k], reals.before[node.base + first + k] = group, before
            first = int32(first + CHUNK)
        indices.kept[node.number] = kept

    @device
    def secular(
        poles: Pointer, weights: Pointer, kept: int, rho: float, origin: float, offset: float, team: Team
    ) -> float:
        """1 + rho sum(weight / (pole - x)) at x = origin + offset. It rises from each pole to the next."""
        total, g = Real(0), team.lane
        while g < kept:
            total += ratio(weights[g], (poles[g] - origin) - offset)
            g = int32(g + team.lanes)
        return Real(1) + rho * fold_sum(total, int32(1), team.lanes)

    @device
    def find_root(reals: Group, indices: Group, node: Node, place: int, rho: float, team: Team) -> None:
        """A group's first member finds the root above its pole, as an offset from the nearer pole.

        So its distance from every pole is accurate. Positive floats are ordered as their bits are, so each
        step of bisection settles one bit.
        """
        group = indices.groups[node.base + place] if place < node.rows else int32(NEGLIGIBLE)
        is_root = group != NEGLIGIBLE and reals.before[node.base + place] == Real(0)
        if not ballot(is_root):
            return
        kept = indices.kept[node.number] if is_root else int32(0)
        poles, weights = advance(reals.poles, node.base), advance(reals.weights, node.base)
        is_inner = is_root and group < kept - 1
        origin, side = poles[group] if is_root else Real(0), Real(1)
        # The weights add up to 2.
        reach = (poles[group + 1] - origin) * Real(0.5) if is_inner else Real(4) * rho
        if secular(poles, weights, kept, rho, origin, reach, team) < Real(0) and is_inner:
            origin, side = poles[group + 1], Real(-1)

        word, bit = int64(0), int64(TOP_BIT)
        while bit > 0:
            trial = from_bits(Real, word | bit)
            is_within = trial <= reach
            height = secular(poles, weights, select(is_within, kept, 0), rho, origin, side * trial, team)
            if is_within and side * height < Real(0):
                word |= bit
            bit >>= 1
        if is_root and team.lane == 0:
            offset = side * from_bits(Real, word)
            reals.origins[node.base + group], reals.offsets[node.base + group] = origin, offset
            reals.values[node.base + place] = origin + offset

    @device
    def correct_weight(reals: Group, indices: Group, node: Node, group: int, rho: float, team: Team) -> None:
        """Loewner's formula gives the weight for which the computed roots are exact.

        Vectors made with that are orthogonal. Each root is paired with a pole beyond it, so no factor but the
        last exceeds 1.
        """
        count = indices.kept[node.number] if node.rows > 0 else int32(0)
        kept, poles = select(group < count, count, 0), advance(reals.poles, node.base)
        product, g = Real(1), team.lane
        while g < kept:
            distance = (reals.origins[node.base + g] - poles[group]) + reals.offsets[node.base + g]
            product *= ratio(distance, rho if g == kept - 1 else poles[g + (g >= group)] - poles[group])
            g = int32(g + team.lanes)
        product = fold_product(product, int32(1), team.lanes)
        if kept > 0 and team.lane == 0:
            reals.corrections[node.base + group] = root(ratio(product, reals.weights[node.base + group]))

    @device
    def basis_entry(reals: Group, indices: Group, node: Node, place: int, i: int) -> float:
        """Entry i of the eigenvector that belongs to `place`, before it is normalised.

        The rotations are in closed form: a group stands for its members' z, and a later member's vector is
        what is orthogonal to that.
        """
        at, other = int32(node.base + place), int32(node.base + indices.places[node.base + i])
        group, other_group = indices.groups[at], indices.groups[other]
        if group == NEGLIGIBLE or other_group == NEGLIGIBLE:
            return select(other == at, Real(1), Real(0))
        if reals.before[at] != Real(0):
            if other_group != group or other > at:
                return Real(0)
            return Real(1) if other == at else ratio(-reals.z[other] * reals.z[at], reals.before[at])
        offset = reals.offsets[node.base + group]
        distance = (reals.poles[node.base + other_group] - reals.origins[node.base + group]) - offset
        return reals.z[other] * reals.corrections[node.base + other_group] * ratio(offset, distance)

    @device
    def form_vector(
        children: Group,
        parent: Group,
        reals: Group,
        indices: Group,
        tree: Group,
        node: Node,
        place: int,
        team: Team,
    ) -> None:
        """Stores an eigenpair by its rank: its part of the spectrum, and its vector as a row of `basis`."""
        count, width = select(place < node.rows, node.rows, 0), int32(2 * tree.half)
        value = reals.values[node.base + place] if count > 0 else Real(0)
        squares, first, last, rank, i = Real(0), Real(0), Real(0), int32(0), team.lane
        while i < count:
            entry, other = basis_entry(reals, indices, node, place, i), reals.values[node.base + i]
            rank = int32(rank + (not value < other if i < place else other < value))
            squares += entry * entry
            if i < tree.half:
                first += entry * child_entry(children.first, tree, node.base + i)
            if i >= tree.half or count <= tree.half:
                last += entry * child_entry(children.last, tree, node.base + i)
            i = int32(i + team.lanes)
        scale = ratio(Real(1), root(fold_sum(squares, int32(1), team.lanes)))
        first, last = fold_sum(first, int32(1), team.lanes), fold_sum(last, int32(1), team.lanes)
        rank = fold_count(rank, int32(1), team.lanes)
        if node.number >= tree.nodes:
            return

        at, i = int32(node.number * tree.size + select(count > 0, rank, place)), team.lane
        if team.lane == 0:
            parent.values[at], parent.first[at], parent.last[at] = value, first * scale, last * scale
        while tree.forms_basis and i < width:
            entry = basis_entry(reals, indices, node, place, i) * scale if i < count else Real(0)
            parent.basis[at * width + i] = entry
            i = int32(i + team.lanes)

    @device
    def multiply_column(
        children: Group, parent: Group, tree: Group, node: Node, column: int, team: Team
    ) -> None:
        """One column of diag(Q1, Q2) times the basis."""
        width, row = int32(2 * tree.half), team.lane
        while row < width:
            second = int32(row >= tree.half)
            start = (2 * node.number + second) * tree.child_step + (row - second * tree.half) * tree.half
            vector = advance(parent.basis, (node.number * tree.size + column) * width + second * tree.half)
            total = Real(0)
            for i in range(tree.half):
                total += child_entry(children.vectors, tree, start + i) * vector[i]
            parent.vectors[(node.number * width + row) * tree.size + column] = total
            row = int32(row + team.lanes)

    @cuda.jit(launch_bounds=(THREADS, 1))
    def merge_spectra(
        matrix: Group,
        children: Group,
        parent: Group,
        reals: Group,
        indices: Group,
        counter: Pointer,
        tree: Group,
    ) -> None:
        thread, threads = int32(cuda.blockIdx.x * THREADS + cuda.threadIdx.x), int32(cuda.gridDim.x * THREADS)
        items, teams = int32(tree.nodes * tree.size), int32(threads >> tree.lane_bits)
        team = Team(int32(thread & ((1 << tree.lane_bits) - 1)), int32(1 << tree.lane_bits))
        # The teams of a warp shuffle together, so all go on while its first has work.
        first_item = int32(thread >> tree.lane_bits)
        team_items = int32(items + ((thread & (WARP - 1)) >> tree.lane_bits))

        # Sort.
        item = thread
        while item < items:
            node, place = locate_item(tree, item)
            if place < node.rows:
                interleave(matrix, children, reals, indices, tree, node, place)
            item = int32(item + threads)
        sync_blocks(counter, cuda.gridDim.x)

        # Deflate, with the nodes dealt out over the blocks.
        number = int32(cuda.threadIdx.x * cuda.gridDim.x + cuda.blockIdx.x)
        while number < tree.nodes:
            node = locate(tree, number)
            if node.rows > 0:
                deflate(reals, indices, node, abs(coupling(matrix.off_diagonal, tree, node)))
            number = int32(number + threads)
        sync_blocks(counter, cuda.gridDim.x)

        # Solve the secular equation.
        item = first_item
        while item < team_items:
            node, place = locate_item(tree, item)
            find_root(reals, indices, node, place, abs(coupling(matrix.off_diagonal, tree, node)), team)
            item = int32(item + teams)
        sync_blocks(counter, cuda.gridDim.x)

        # Correct the weights.
        item = first_item
        while item < team_items:
            node, place = locate_item(tree, item)
            correct_weight(reals, indices, node, place, abs(coupling(matrix.off_diagonal, tree, node)), team)
            item = int32(item + teams)
        sync_blocks(counter, cuda.gridDim.x)

        # Form the vectors.
        item = first_item
        while item < team_items:
            node, place = locate_item(tree, item)
            form_vector(children, parent, reals, indices, tree, node, place, team)
            item = int32(item + teams)
        if not tree.multiplies:
            return
        sync_blocks(counter, cuda.gridDim.x)

        # Multiply, if the nodes are too small to repay a matrix kernel.
        item = first_item
        while item < items:
            node, place = locate_item(tree, item)
            multiply_column(children, parent, tree, node, place, team)
            item = int32(item + teams)

    return merge_spectra

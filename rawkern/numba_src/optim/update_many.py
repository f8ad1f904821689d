"""(weight, first, second) = rule(weight, gradient, first, second, factors...), over many arrays' elements.

Algorithm: a multi-tensor optimizer step, which is one elementwise pass over a table of pointers.

The weights form one line, and so do their gradients: see table.py. The state is laid out as that line is. It
has MOMENTS moments and, for halves, float32 masters: the rule runs on those, and a weight is its master
rounded. A weight that is not, since the user has stored in it, replaces its master.

A block owns THREADS * ROUNDS neighbouring vectors, and a thread ROUNDS of those, a block's width apart.
Gradients are read once, and all else is read once and written once: AdamW moves 28 bytes for a float32
weight, and 30 for a half. Assumes that the arrays are dense and disjoint, that a gradient has its weight's
order, and that the state is aligned and fills its last vector.
"""

from numba import cuda

from rawkern.numba_src.lib.base import (
    Function,
    Group,
    Kernel,
    Pointer,
    Type,
    carve,
    compute_type,
    int32,
    int64,
    load,
    make_pack,
    registers,
    select,
    size_of,
    store,
    strided,
    unrolled,
)
from rawkern.numba_src.optim.table import make_address_in, make_find_array, make_ragged, make_stage

OWN = 4  # the rule's inputs that come before the factors


def build(
    *,
    rule: Function,
    Weight: Type,
    Gradient: Type,
    Factor: Type,
    THREADS: int,
    ROUNDS: int,
    WIDTH: int,
    PARTS: int,
    MOMENTS: int,
    FACTORS: int,
) -> Kernel:
    Real, INPUTS = compute_type(Weight), OWN + FACTORS
    IS_HALF, HAS_FIRST, HAS_SECOND = size_of(Weight) == 2, MOMENTS > 0, MOMENTS > 1
    stage, find_array = make_stage(THREADS, PARTS), make_find_array(PARTS)
    weight_in, gradient_in = make_address_in(Weight, WIDTH), make_address_in(Gradient, WIDTH)
    (load_weight, store_weight), (load_gradient, _) = make_ragged(Weight, WIDTH), make_ragged(Gradient, WIDTH)

    @cuda.jit(launch_bounds=THREADS)
    def update_many(
        masters: Pointer,
        firsts: Pointer,
        seconds: Pointer,
        factors: Pointer,
        given_weights: Group,
        given_gradients: Group,
        given_ends: Group,
    ) -> None:
        weights = carve(cuda.shared.array(PARTS, int64), 0, int64)
        gradients = carve(cuda.shared.array(PARTS, int64), 0, int64)
        ends = carve(cuda.shared.array(PARTS, int64), 0, int64)

        # Stage the table, and read the factors.
        stage(weights, given_weights)
        stage(gradients, given_gradients)
        stage(ends, given_ends)
        inputs = registers(Real, INPUTS)
        for f in unrolled(FACTORS):
            inputs[OWN + f] = Real(factors[f])
        cuda.syncthreads()

        start = (int64(cuda.blockIdx.x) * THREADS * ROUNDS + cuda.threadIdx.x) * WIDTH
        stop = min(start + THREADS * ROUNDS * WIDTH, ends[PARTS - 1])
        k = find_array(ends, start)
        for at in strided(start, stop, THREADS * WIDTH):
            # Load.
            if IS_HALF:
                master = load(masters, at, WIDTH)
            if HAS_FIRST:
                first = load(firsts, at, WIDTH)
            if HAS_SECOND:
                second = load(seconds, at, WIDTH)
            while ends[k] <= at:
                k = int32(k + 1)
            left, place = ends[k] - at, weight_in(weights, ends, k, at)
            weight = load_weight(place, left)
            gradient = load_gradient(gradient_in(gradients, ends, k, at), left)

            # Take each master that still rounds to its weight.
            values = registers(Real, WIDTH)
            new_firsts, new_seconds = registers(Real, WIDTH), registers(Real, WIDTH)
            for i in unrolled(WIDTH):
                values[i] = master[i] if IS_HALF else weight[i]
            if IS_HALF:
                rounded = make_pack(Weight, values, WIDTH)
                for i in unrolled(WIDTH):
                    values[i] = select(rounded[i] == weight[i], values[i], weight[i])

            # Apply the rule.
            for i in unrolled(WIDTH):
                inputs[0], inputs[1] = values[i], gradient[i]
                inputs[2], inputs[3] = (
                    first[i] if HAS_FIRST else Real(0),
                    second[i] if HAS_SECOND else Real(0),
                )
                values[i], new_firsts[i], new_seconds[i] = rule(inputs, ())

            # Store.
            store_weight(place, left, values)
            if IS_HALF:
                store(masters, at, make_pack(Real, values, WIDTH))
            if HAS_FIRST:
                store(firsts, at, make_pack(Real, new_firsts, WIDTH))
            if HAS_SECOND:
                store(seconds, at, make_pack(Real, new_seconds, WIDTH))

    return update_many

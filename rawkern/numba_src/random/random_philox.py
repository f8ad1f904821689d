"""out[WIDTH * i + j] = function(philox(counter + i, key), scalars)[j], where state holds the key and counter.

Algorithm: the counter-based generator Philox 4x32-10.

A value depends on its position alone, so any launch shape gives the same stream. A block owns
THREADS * DRAWS neighbouring draws, and a thread stores each of its draws as one vector. Nothing
but the state is read, and a later launch moves the counter on. Assumes that `out` is aligned.
"""

from numba import cuda

from rawkern.numba_src.lib.base import (
    Function,
    Group,
    Kernel,
    Pointer,
    Type,
    compute_type,
    int32,
    int64,
    make_pack,
    registers,
    store,
    uint32,
    uint64,
    unrolled,
    write,
)
from rawkern.numba_src.lib.philox import philox


def build(*, function: Function, T: Type, THREADS: int, DRAWS: int, WIDTH: int) -> Kernel:
    Value = compute_type(T)

    @cuda.jit(launch_bounds=THREADS)
    def random_philox(state: Pointer, out: Pointer, scalars: Group, count: int) -> None:
        key, counter = state[0], state[1]
        first = int64(cuda.blockIdx.x) * THREADS * DRAWS + cuda.threadIdx.x
        left = int32(min(count - first * WIDTH, THREADS * DRAWS * WIDTH))
        draw, values = int32(0), registers(Value, WIDTH)
        while int32(draw * WIDTH) < left:
            results = function(philox(counter + uint64(first) + uint32(draw), 0, key, 10), scalars)
            for j in unrolled(WIDTH):
                values[j] = results[j]
            if int32((draw + 1) * WIDTH) <= left:
                store(out, (first + draw) * WIDTH, make_pack(T, values, WIDTH))
                draw = int32(draw + THREADS)
                continue

            # The last draw may be ragged.
            for j in unrolled(WIDTH - 1):
                if int32(draw * WIDTH + j) < left:
                    write(out, (first + draw) * WIDTH + j, values[j])
            return

    return random_philox

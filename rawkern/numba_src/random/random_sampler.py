"""out[i] = a value from the law whose parameters are inputs[i] and scalars, where state holds Philox's key
and counter.

Algorithm: rejection sampling or, for a count with a small mean, inversion by a search up from 0.

A thread owns EACH elements, a block's width apart, and has one loop for the trials of them all. So a lane
that succeeds goes on, and does not wait for the unluckiest of its warp. `prepare` works out all that an
element's trials share, and `attempt` turns that and 2 * BLOCKS random words into a verdict and a value. For a
count k, `search` gives P(k + 1) / P(k) and the value that k stands for. A trial's words depend on the
element's position and the trial's number alone, so any launch shape gives the same stream. Each parameter is
read once, and a later launch moves the counter on. Assumes that `out` is dense.
"""

from numba import cuda
from numba.cuda import libdevice

from rawkern.numba_src.lib.base import (
    Function,
    Group,
    Kernel,
    Pointer,
    Type,
    device,
    float64,
    int32,
    int64,
    registers,
    uint64,
    unrolled,
    write,
)
from rawkern.numba_src.lib.offset_calculator import make_locate
from rawkern.numba_src.lib.operands import element_each, load_each
from rawkern.numba_src.lib.philox import philox

# The first results of `prepare`.
MARKER, IS_VALID, SEARCHES, CHANCE_OF_ZERO = range(4)


def build(
    *,
    prepare: Function,
    attempt: Function,
    search: Function,
    Inputs: Group,
    T: Type,
    Index: Type,
    RANK: int,
    THREADS: int,
    EACH: int,
    BLOCKS: int,
    TRIALS: int,
    LOADS: str,
) -> Kernel:
    ARRAYS, WORDS = len(Inputs) + 1, 2 * BLOCKS
    locate = make_locate(Index, RANK, ARRAYS)

    @device
    def prepare_at(inputs: Group, scalars: Group, offset_calc: Group, at: int) -> Group:
        offsets = registers(Index, ARRAYS)
        locate(at, offset_calc, offsets)
        return prepare(element_each(load_each(inputs, offsets, offsets, 1, LOADS), 0), scalars)

    @cuda.jit(launch_bounds=THREADS)
    def random_sampler(
        state: Pointer, inputs: Group, out: Pointer, scalars: Group, offset_calc: Group, count: int
    ) -> None:
        index = Index(Index(cuda.blockIdx.x) * THREADS * EACH + cuda.threadIdx.x)
        if index >= count:
            return
        stop = Index(index + min(Index(count - index), Index(THREADS * EACH)))
        key, counter = state[0], state[1]
        held = prepare_at(inputs, scalars, offset_calc, index)

        trial, words = int32(0), registers(uint64, WORDS)
        while index < stop:
            # Make one trial. Bad parameters get none, and leave the marker.
            value, is_done = held[MARKER], not held[IS_VALID]
            for block in unrolled(BLOCKS):
                drawn = philox(counter + uint64(index), int32(1 + trial * BLOCKS + block), key, 10)
                words[2 * block] = uint64(drawn[1]) << uint64(32) | uint64(drawn[0])
                words[2 * block + 1] = uint64(drawn[3]) << uint64(32) | uint64(drawn[2])
            if not is_done and not held[SEARCHES]:
                result = attempt(held, words)
                is_done = result[0]
                if is_done:
                    value = result[1]
            elif not is_done:
                # Take each count's chance off a uniform value. If rounding leaves some over, try again.
                rest, chance = float64(words[0] >> uint64(11)) * 2.0**-53, held[CHANCE_OF_ZERO]
                k = int64(0)
                while rest >= chance and chance > 0:
                    rest -= chance
                    chance = libdevice.dmul_rn(chance, search(held, (k,))[0])
                    k += 1
                found = search(held, (k,))
                is_done = chance > 0
                if is_done:
                    value = found[1]

            # Store, and go on to the next element.
            trial = int32(trial + 1)
            if is_done or trial == TRIALS:
                write(out, index, value)
                index, trial = Index(index + THREADS), int32(0)
                if ARRAYS > 1 and index < stop:
                    held = prepare_at(inputs, scalars, offset_calc, index)

    return random_sampler

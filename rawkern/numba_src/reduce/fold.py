"""What the reduction kernels share.

Five scalar functions define a reduction. `lift` makes a state of one element of the inputs, and
`identity` is the state of none. `combine` merges two states; `append` does so more cheaply where
the second is known to come later. `finish` turns a state into the results.
"""

from rawkern.numba_src.lib.base import (
    Function,
    Group,
    Pointer,
    Type,
    device,
    registers,
    reused,
    size_of,
    unrolled,
)
from rawkern.numba_src.lib.llvm.operands import load_each, pack_each, store_each, values_of
from rawkern.numba_src.lib.offset_calculator import make_locate


@reused
def on_pairs(function: Function) -> Function:
    """Wrap a generated scalar function, which takes two states in one tuple, as a function of the two."""

    @device
    def on_pair(first: Group, second: Group) -> Group:
        return function(first + second, ())

    return on_pair


def state_bytes(States: Group) -> int:
    """Room for a state in shared memory, whatever padding its fields take."""
    return len(States) * max(map(size_of, States))


@reused
def make_load_at(Index: Type, INPUTS: int, WIDTH: int, RANK: int, LOADS: str) -> Function:
    """`load_at(inputs, bases, offset_calc, index, steps)` gives a Pack from each input.

    They lie at element `index` of an offset calculator, counted from the offsets `bases`.
    """
    locate = make_locate(Index, RANK, INPUTS)

    @device
    def load_at(inputs: Group, bases: Pointer, offset_calc: Group, index: int, steps: Pointer) -> Group:
        offsets = registers(Index, INPUTS)
        locate(index, offset_calc, offsets)
        for k in unrolled(INPUTS):
            offsets[k] += bases[k]
        return load_each(inputs, offsets, steps, WIDTH, LOADS)

    return load_at


@reused
def make_store_results(finish: Function, Outputs: Group, Index: Type, WIDTH: int) -> Function:
    """`store_results(outputs, offset, states, scalars)` puts the results of WIDTH states in vectors."""
    Results, OUTPUTS, STORES = values_of(Outputs), len(Outputs), "v" * len(Outputs)

    @device
    def store_results(outputs: Group, offset: int, states: Pointer, scalars: Group) -> None:
        results, offsets = registers(Results, WIDTH), registers(Index, OUTPUTS)
        for i in unrolled(WIDTH):
            results[i] = finish(states[i], scalars)
        for k in unrolled(OUTPUTS):
            offsets[k] = offset
        store_each(outputs, offsets, offsets, pack_each(outputs, results, WIDTH), STORES)

    return store_results

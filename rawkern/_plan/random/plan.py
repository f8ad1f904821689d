"""Plans for random fills."""

from typing import Any

from rawkern._core.dtypes import DType
from rawkern._core.plan import Scalar, View, Word
from rawkern._core.spec import ArraySpec, Shape, broadcast_strides
from rawkern._plan.builder import PlanBuilder, cdiv, int64, reads, writes
from rawkern._plan.elementwise.maps import plan_map
from rawkern._plan.layout import axes_of, index_dtype, merge, offset_calculator
from rawkern._scalar.distributions import Formula, draw_graph
from rawkern._scalar.program import trace_function
from rawkern._scalar.sampling import Law, sampler

THREADS, DRAWS = 256, 8
SAMPLER_THREADS = 128  # few, as a block lasts until its unluckiest thread is done
SAMPLES = 16  # for each thread of a large draw, so that its luck evens out
TRIALS = 1000  # every law accepts over a fifth of its trials, so a good parameter never runs out of them


def plan_random(
    plan: PlanBuilder,
    state: View,
    formula: Formula,
    like: ArraySpec,
    scalar_dtype: DType,
    scalars: int,
) -> View:
    """Plan an array of random values, and advance `state`, which is Philox's key and counter.

    The call's run-time scalars are the formula's, and then the number of draws used.
    """
    out, count, dtype = plan.allocate(like.shape, like.dtype), like.size, like.dtype
    graph = draw_graph(formula, dtype, scalar_dtype, scalars)
    width = len(graph.outputs)
    draws = DRAWS if count >= 8 * plan.device.sm_count * THREADS * DRAWS * width else 1
    plan.launch(
        "random_philox",
        {"function": graph, "T": dtype, "THREADS": THREADS, "DRAWS": draws, "WIDTH": width},
        {
            "state": reads(state),
            "out": writes(out),
            "scalars": list(map(Word, range(scalars))),
            "count": int64(count),
        },
        grid=cdiv(count, THREADS * draws * width),
        threads=THREADS,
        work=count,
    )
    _advance(plan, state, scalars)
    return out


def _advance(plan: PlanBuilder, state: View, word: int) -> None:
    """Move the counter on by one of the call's run-time scalars."""
    counter = state.restride((), (), skip=1)
    advance = trace_function(lambda value, step: value + step, [counter.spec, state.dtype])
    plan_map(plan, advance.graph([0], [state.dtype])[0], [counter], [counter], [word])


def plan_sample(plan: PlanBuilder, state: View, *given: Any) -> View:
    """Plan an array of values from a law, and advance `state`.

    `given` has the parameters that are arrays, and then the law, the result's spec, and for each parameter
    whether it is an array. The call's run-time scalars are the other parameters, and the result's size.
    """
    *arrays, law, like, are_arrays = given
    views = iter(arrays)
    parameters = [next(views) if is_array else None for is_array in are_arrays]
    return _sample(plan, state, law, like.shape, like.dtype, parameters, are_arrays.count(False))


def _sample(
    plan: PlanBuilder,
    state: View,
    law: Law,
    shape: Shape,
    dtype: DType,
    parameters: list[View | None],
    size_word: int,
) -> View:
    if first := law.first:
        leading = parameters[: len(first.parameters)]
        parameters = [*parameters, _sample(plan, state, first, shape, first.dtype, leading, size_word)]
    out = plan.allocate(shape, dtype)
    if 0 in shape:
        return out
    found = sampler(law, dtype, tuple(None if it is None else it.dtype for it in parameters))
    arrays = [it for it in parameters if it is not None]
    inputs, count = [arrays[at] for at in found.arrays], out.spec.size
    strides = [broadcast_strides(view.spec, shape) for view in (*inputs, out)]
    axes = merge(axes_of(shape, strides, reversed(range(len(shape)))), len(strides))
    index = index_dtype([*inputs, out], count)
    each = SAMPLES if count >= 16 * plan.device.sm_count * SAMPLER_THREADS * SAMPLES else 1
    plan.launch(
        "random_sampler",
        {
            "prepare": found.prepare,
            "attempt": found.attempt,
            "search": found.search,
            "Inputs": tuple(view.dtype for view in inputs),
            "T": dtype,
            "Index": index,
            "RANK": len(axes),
            "THREADS": SAMPLER_THREADS,
            "EACH": each,
            "BLOCKS": cdiv(found.words, 2),
            "TRIALS": TRIALS,
            "LOADS": "v" * len(inputs),
        },
        {
            "state": reads(state),
            "inputs": [reads(view) for view in inputs],
            "out": writes(out),
            "scalars": list(map(Word, found.scalars)),
            "offset_calc": offset_calculator(axes, index),
            "count": Scalar(count, index),
        },
        grid=cdiv(count, SAMPLER_THREADS * each),
        threads=SAMPLER_THREADS,
        work=count,
    )
    _advance(plan, state, size_word)
    return out

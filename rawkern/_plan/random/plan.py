"""Plans for random fills."""

from rawkern._core.dtypes import DType
from rawkern._core.plan import View, Word
from rawkern._core.spec import ArraySpec
from rawkern._plan.builder import PlanBuilder, cdiv, int64, reads, writes
from rawkern._plan.elementwise.maps import plan_map
from rawkern._scalar.distributions import Formula, draw_graph
from rawkern._scalar.program import trace_function

THREADS, DRAWS = 256, 8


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
    counter = state.restride((), (), skip=1)
    advance = trace_function(lambda value, step: value + step, [counter.spec, state.dtype])
    plan_map(plan, advance.graph([0], [state.dtype])[0], [counter], [counter], [scalars])
    return out

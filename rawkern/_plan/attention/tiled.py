"""Tiles for the attention kernels that run on any GPU."""

from collections.abc import Hashable, Sequence

from rawkern._core.device import WARP
from rawkern._core.dtypes import HALVES, INT32, INT64, DType
from rawkern._core.plan import Scalar, View
from rawkern._core.spec import VECTOR_BYTES
from rawkern._plan.attention.rules import Problem
from rawkern._plan.builder import PlanBuilder, cdiv, reads, struct, writes
from rawkern._plan.reduce.launch import launch_reduce, plan_reduce
from rawkern._plan.reduce.reducers import LogSumExp, Normaliser, State
from rawkern._scalar.term import Term, scalar_graph

WARP_ROWS, MAX_WARPS = 16, 4
ACCUMULATOR_BYTES = 256  # of one output in a thread's registers
# With one warp to a block: its keys at a time, and the blocks on an SM.
FEW_ROWS_TILE, FEW_ROWS_BLOCKS = 32, 8
MIN_SPLIT_TILES, MAX_SPLITS = 4, 128


def _uses_mma(plan: PlanBuilder, problem: Problem) -> bool:
    return plan.device.arch >= 80 if problem.dtype in HALVES else plan.device.has_fast_float64


def _depth(size: int) -> int:
    return cdiv(size, 32) * 32


def _columns(plan: PlanBuilder, problem: Problem, size: int) -> int:
    """How many of an output's columns one block makes."""
    most = 2 * ACCUMULATOR_BYTES // problem.real.itemsize // (1 if _uses_mma(plan, problem) else 2)
    return _depth(cdiv(size, cdiv(size, most)))


def _warp_constants(plan: PlanBuilder, problem: Problem, warps: int, pad: int) -> dict[str, Hashable]:
    chosen = {
        "MMA": _uses_mma(plan, problem),
        "ASYNC": plan.device.arch >= 80,
        "THREADS": warps * WARP,
        "PAD": pad,
    }
    return problem.constants | chosen


def _strides(views: dict[str, View]) -> dict[str, dict[str, Scalar]]:
    """The parameter `strides_<name>` for each array."""
    return {
        f"strides_{name}": struct(INT64, batch=view.strides[0], head=view.strides[1], row=view.strides[2])
        for name, view in views.items()
    }


def can_hide(problem: Problem) -> bool:
    """Whether there is a mask, and all the queries that share a head of k and v have the same row of it."""
    if problem.mask is None:
        return False
    _, head, query, _ = problem.mask.strides
    return (problem.group == 1 or not head) and (problem.queries == 1 or not query)


def launch_tiled(
    plan: PlanBuilder, problem: Problem, q: View, k: View, v: View, out: View, wants_lse: bool, hides: bool
) -> View:
    """Launch `attention_tiled`, and return lse, which is valid only if `wants_lse`.

    With `hides`, which needs `can_hide`, the kernel reads zeros at the keys that the mask hides.
    """
    mma, itemsize = _uses_mma(plan, problem), problem.dtype.itemsize
    # Dropout's bits follow the rows of a single head.
    pack = problem.group if problem.queries < WARP_ROWS * MAX_WARPS and not problem.dropout else 1
    rows, depth, columns = problem.queries * pack, _depth(k.shape[3]), _columns(plan, problem, v.shape[3])
    warps, pad = 1 if rows <= WARP_ROWS else MAX_WARPS, VECTOR_BYTES // itemsize
    tile = max((FEW_ROWS_TILE if warps == 1 else 64) * 2 // itemsize, 16) if mma else 16
    shared = (tile * (depth + columns + 2 * pad) + mma * warps * WARP_ROWS * (depth + pad)) * itemsize

    # Split the keys where the queries alone leave the card idle.
    blocks = problem.matrices // pack * cdiv(rows, warps * WARP_ROWS)
    chunks = max(cdiv(problem.value_size, columns), 1)
    resident = plan.device.sm_count * min(
        max(plan.device.shared_bytes // (shared + 1024), 1), FEW_ROWS_BLOCKS // warps
    )
    splits = max(min(resident // (blocks * chunks), problem.keys // (tile * MIN_SPLIT_TILES), MAX_SPLITS), 1)
    lead = (problem.batch, problem.heads, problem.queries)
    parts = out if splits == 1 else plan.allocate((*lead, splits, problem.value_size), problem.real)
    lse = plan.allocate((*lead, splits, 1), problem.real)
    shapes = {
        "Output": parts.dtype,
        "DEPTH": depth,
        "COLUMNS": columns,
        "TILE": tile,
        "PAIRS": problem.value_size % 2 == 0,
        "HIDES": hides,
        "PERMUTED": not parts.spec.contiguous,
    }
    plan.launch(
        "attention_tiled",
        _warp_constants(plan, problem, warps, pad) | shapes,
        {
            "q": reads(q),
            "k": reads(k),
            "v": reads(v),
            "out": writes(parts),
            "lse": writes(lse),
            **_strides({"q": q, "k": k, "v": v}),
            "extents": struct(INT32, k=k.shape[3], v=v.shape[3], out=problem.value_size, pack=pack),
            **problem.arguments,
            **_strides({"out": parts}),
        },
        grid=(blocks, splits, chunks),
        threads=warps * WARP,
        shared_bytes=shared,
        work=problem.work(mma),
    )
    if splits > 1:
        merge = _Merge(problem.real)
        lift = scalar_graph(merge.lift, [problem.real] * 2)
        finish = scalar_graph(lambda state: [merge.finish(state, state[0])[0].to(out.dtype)], merge.dtypes)
        merged = out.restride((*lead, 1, problem.value_size), (*out.strides[:3], 0, 1))
        launch_reduce(plan, merge, lift, finish, [parts, lse], parts.shape, (3,), [merged], ())
        if wants_lse:
            one = scalar_graph(list, [problem.real])
            (lse,) = plan_reduce(plan, LogSumExp(problem.real), one, [lse], lse.shape, (3,), [[problem.real]])
    return lse.restride(lead, lse.strides[:3])


class _Merge(Normaliser):
    """The mean of the splits' outputs, weighted by exp(lse). Lifts (output, lse)."""

    def __init__(self, real: DType) -> None:
        super().__init__(real)
        self.dtypes, self.identity = (*self.dtypes, self.dtypes[0]), (*self.identity, 0)

    def lift(self, values: Sequence[Term]) -> State:
        return [*super().lift(values[1:]), values[0]]

    def combine(self, a: State, b: State) -> State:
        maximum = (a[0] > b[0]).select(a[0], b[0])
        first, second = ((state[0] - maximum).apply("exp") for state in (a, b))
        return [maximum, a[1] * first + b[1] * second, a[2] * first + b[2] * second]

    def finish(self, state: State, setting: Term) -> Sequence[Term]:
        return [state[1].equals(0).select(0, state[2] / state[1])]


def launch_backward_tiled(
    plan: PlanBuilder, problem: Problem, inputs: Sequence[View], stats: View, gradients: Sequence[View]
) -> None:
    """Launch `attention_backward_tiled` twice, from q, dout, k and v to dq, dk and dv."""
    mma, itemsize = _uses_mma(plan, problem), problem.dtype.itemsize
    size = max(view.shape[3] for view in inputs)
    columns = _columns(plan, problem, size)
    depth, tile = cdiv(size, columns) * columns, 32 if mma and itemsize == 2 else 16
    warps, pad = MAX_WARPS, VECTOR_BYTES // itemsize

    def shared() -> int:
        return 2 * (tile + mma * warps * WARP_ROWS) * (depth + pad) * itemsize

    if shared() > plan.device.shared_bytes:
        warps, pad = (2, pad) if mma else (warps, 0)
    (dq, dk, dv), pairs = gradients, problem.size % 2 == problem.value_size % 2 == 0
    for transposed, views, outputs in (
        (False, inputs, (dq, dq)),
        (True, [*inputs[2:], *inputs[:2]], (dk, dv)),
    ):
        batch, heads, rows = outputs[0].shape[:3]
        named = dict(zip(("x1", "x2", "y1", "y2"), views, strict=True))
        x1, x2, out1, out2 = (view.shape[3] for view in (*views[:2], *outputs))
        plan.launch(
            "attention_backward_tiled",
            _warp_constants(plan, problem, warps, pad)
            | {"TRANSPOSED": transposed, "DEPTH": depth, "COLUMNS": columns, "TILE": tile, "PAIRS": pairs},
            {
                **{name: reads(view) for name, view in named.items()},
                "stats": reads(stats),
                "out1": writes(outputs[0]),
                "out2": writes(outputs[1]),
                **_strides(named),
                "strides_stats": struct(INT64, head=stats.strides[1], delta=stats.strides[0]),
                "extents": struct(INT32, x1=x1, x2=x2, out1=out1, out2=out2),
                **problem.arguments,
            },
            grid=(batch * heads * cdiv(rows, warps * WARP_ROWS), depth // columns),
            threads=warps * WARP,
            shared_bytes=shared(),
            work=2 * problem.work(mma),
        )

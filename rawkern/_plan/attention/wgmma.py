"""Tiles and tensor maps for the attention kernels of Hopper."""

from collections.abc import Sequence

from rawkern._core.device import WARPGROUP
from rawkern._core.dtypes import FLOAT32, HALVES, INT32
from rawkern._core.kernel import TensorMapLayout
from rawkern._core.plan import Access, Scalar, View
from rawkern._core.sizes import gcd
from rawkern._plan.attention.masks import has_one_row, plan_ranges, staged_pitch
from rawkern._plan.attention.rules import Problem
from rawkern._plan.builder import Parameter, PlanBuilder, cdiv, int32, reads, struct, writes
from rawkern._plan.elementwise.maps import plan_copy, plan_fill

BOX, WARP_ROWS = 64, 16
STAGING_BYTES, BARRIERS_BYTES = 4096, 256
MIN_QUERIES = 33  # fewer are better packed by heads, with the keys split
# The largest head, with a block's keys and a tile's queries.
BACKWARD_TILES = ((64, 128, 128), (128, 128, 64), (256, 64, 64))


def suits_wgmma(plan: PlanBuilder, problem: Problem, inputs: Sequence[View]) -> bool:
    """Whether TMA can reach the inputs and the results."""
    sizes = all(size > 0 and size % 8 == 0 for size in (problem.size, problem.value_size))
    return (
        plan.device.has_wgmma
        and problem.dtype in HALVES
        and problem.queries >= MIN_QUERIES
        and sizes
        and all(_map(view, BOX)[0].shape[2] < 2**31 for view in inputs)
    )


def _map(view: View, box_rows: int) -> tuple[TensorMapLayout, dict[str, Scalar]]:
    """Describe an array as a 3-D tensor map, with the steps of a batch and a head along its last axis."""
    apart = gcd(*view.strides[:2]) or view.strides[2]
    steps = [stride // apart for stride in view.strides[:2]]
    matrices = 1 + sum((extent - 1) * step for extent, step in zip(view.shape, steps, strict=False))
    shape, strides = (view.shape[3], view.shape[2], matrices), (2 * view.strides[2], 2 * apart)
    return TensorMapLayout(2, shape, strides, (BOX, box_rows, 1), 128), struct(
        INT32, batch=steps[0], head=steps[1]
    )


def _sources(views: dict[str, tuple[View, int]]) -> tuple[dict[str, Access], dict[str, Parameter]]:
    """The tensor map of each input with boxes of so many rows, and its parameter `steps_<name>`."""
    maps = {name: _map(*source) for name, source in views.items()}
    steps: dict[str, Parameter] = {f"steps_{name}": own for name, (_, own) in maps.items()}
    return {name: reads(views[name][0], layout) for name, (layout, _) in maps.items()}, steps


def _target(view: View) -> Access:
    """Pass a result in C order as a tensor map, with a matrix for each batch and head."""
    batch, heads, rows, size = view.shape
    layout = TensorMapLayout(
        2, (size, rows, batch * heads), (2 * size, 2 * size * rows), (BOX, WARP_ROWS, 1), 128
    )
    return writes(view, layout)


def forward_tile(problem: Problem, depth: int, columns: int) -> tuple[int, int]:
    """Choose the number of consumer warpgroups, and of keys in a tile."""
    lean = problem.plain and (not problem.masked or has_one_row(problem)) and not problem.dropout
    if max(depth, columns) > 128:
        return 2, 64 if depth + columns > 320 or problem.masked or not lean else 96
    # At size 64 the softmax takes as long as the products, and a third warpgroup hides more of it.
    wasted = cdiv(problem.queries, 192) * 192 / (cdiv(problem.queries, 128) * 128)
    return 3 if lean and max(depth, columns) == BOX and wasted < 1.07 else 2, 128


def launch_wgmma(plan: PlanBuilder, problem: Problem, q: View, k: View, v: View, out: View) -> View:
    """Launch `attention_wgmma`, and return lse."""
    depth, columns = (cdiv(size, BOX) * BOX for size in (problem.size, problem.value_size))
    consumers, tile = forward_tile(problem, depth, columns)
    rows, room = consumers * BOX, plan.device.shared_bytes - BARRIERS_BYTES - 4 * consumers * STAGING_BYTES
    ranged, staged = has_one_row(problem), False
    for keys in (tile, BOX):  # the mask is staged if that leaves room for q and two stages
        buffers = rows * staged_pitch(problem, keys)
        if buffers and buffers + 2 * rows * depth + 4 * keys * (depth + columns) <= room:
            tile, room, staged = keys, room - buffers, True
            break
    stage = 2 * tile * (depth + columns)
    q_stages = 2 if 4 * rows * depth + 2 * stage <= room else 1
    stages = min((room - q_stages * 2 * rows * depth) // stage, 3)

    lse, permuted = plan.allocate(out.shape[:3], FLOAT32), not out.spec.contiguous
    layout, steps_out = _map(out, WARP_ROWS) if permuted else (None, struct(INT32, batch=0, head=0))
    ranges = plan_ranges(plan, problem, q)
    sources, steps = _sources({"q": (q, rows), "k": (k, tile), "v": (v, tile)})
    total, blocks = problem.matrices * cdiv(problem.queries, rows), plan.device.sm_count
    run = 2 if problem.banded and total > blocks else 1
    plan.launch(
        "attention_wgmma",
        problem.constants
        | {
            "DEPTH": depth,
            "COLUMNS": columns,
            "TILE": tile,
            "CONSUMERS": consumers,
            "STAGES": stages,
            "Q_STAGES": q_stages,
            "PERMUTED": permuted,
            "RANGED": ranged,
            "STAGED": staged,
            "MASKED": problem.masked and not ranged and not staged,
        },
        {
            **sources,
            "out": writes(out, layout) if permuted else _target(out),
            "lse": writes(lse),
            **steps,
            "total": int32(total),
            "run": int32(run),
            **problem.arguments,
            "steps_out": steps_out,
            **ranges,
        },
        grid=min(cdiv(total, run), blocks),
        threads=(consumers + 1) * WARPGROUP,
        shared_bytes=plan.device.shared_bytes - room + q_stages * 2 * rows * depth + stages * stage,
        work=problem.work(True),
    )
    return lse


def launch_backward_wgmma(
    plan: PlanBuilder, problem: Problem, inputs: Sequence[View], stats: View, gradients: Sequence[View]
) -> None:
    """Launch `attention_backward_wgmma`, from q, dout, k and v to dq, dk and dv."""
    depth, keys, tile = next(it for it in BACKWARD_TILES if it[0] >= max(problem.size, problem.value_size))
    fixed = 4 * keys * (depth + tile) + keys // WARP_ROWS * STAGING_BYTES + BARRIERS_BYTES
    stage = 4 * tile * depth + 8 * tile
    stages = min((plan.device.shared_bytes - fixed) // stage, 3)

    dq, dk, dv = gradients
    groups = cdiv(problem.queries, tile) * tile // WARP_ROWS
    acc_dq = plan.allocate((problem.matrices, groups, depth // 8, WARP_ROWS, 8), FLOAT32)
    plan_fill(plan, acc_dq, 0)
    boxes = (tile, tile, keys, keys)
    sources, steps = _sources(
        dict(zip(("q", "dout", "k", "v"), zip(inputs, boxes, strict=True), strict=True))
    )
    (map_dk, steps_dk), (map_dv, steps_dv) = (_map(view, WARP_ROWS) for view in (dk, dv))
    of_stats = TensorMapLayout(
        4, stats.shape[::-1], (4 * stats.strides[1], 4 * stats.strides[0]), (tile, 1, 2), 0
    )
    plan.launch(
        "attention_backward_wgmma",
        problem.constants | {"DEPTH": depth, "TILE": tile, "STAGES": stages},
        {
            **sources,
            "stats": reads(stats, of_stats),
            "dk": writes(dk, map_dk),
            "dv": writes(dv, map_dv),
            "dq": writes(acc_dq),
            **steps,
            **problem.arguments,
            "steps_dk": steps_dk,
            "steps_dv": steps_dv,
        },
        grid=problem.batch * problem.shared_heads * cdiv(problem.keys, keys),
        threads=3 * WARPGROUP,
        shared_bytes=fixed + stages * stage,
        work=3 * problem.work(True),
    )

    # Round dq into place: the whole groups of rows, and then the rest.
    whole, rest = divmod(problem.queries, WARP_ROWS)
    for first, count, rows in ((0, whole, WARP_ROWS), (whole, 1, rest)):
        shape, (*outer, pitch, _) = (*dq.shape[:2], count, problem.size // 8, rows, 8), dq.strides
        held = (problem.heads * acc_dq.strides[0], *acc_dq.strides)
        source = acc_dq.restride(shape, held, skip=first * acc_dq.strides[1])
        strides = (*outer, WARP_ROWS * pitch, 8, pitch, 1)
        plan_copy(plan, dq.restride(shape, strides, skip=first * WARP_ROWS * pitch), source)

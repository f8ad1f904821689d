"""Launching `gemm_thin`, for a product with a few rows or a few columns, whose time goes to memory."""

from rawkern._core.dtypes import HALVES, part_of
from rawkern._core.sizes import least, most
from rawkern._plan.builder import PlanBuilder, cdiv, next_power_of_two, writes
from rawkern._plan.layout import index_dtype
from rawkern._plan.matmul.cost import Cost, choose
from rawkern._plan.matmul.product import Product, reads_parts, row_width, runs_along_k, transposed
from rawkern._plan.matmul.split import split_k

MAX_ROWS, MAX_HALF_ROWS = 8, 4  # past that, tiles or tensor cores are faster
MIN_STREAMED = 2048  # elements of the large operand: fewer would leave most of a block idle
THREADS, BLOCKS_PER_SM = 256, 2
ACCUMULATOR_BYTES = 128  # in one thread
LOADS = 8  # of the large operand, that a thread has in flight
# The threads per column to choose from, by whether the large operand runs along k.
GROUP_SIZES = {True: (4, 32, 256), False: (4, 32)}


def suits_thin(product: Product) -> bool:
    rows, columns, depth = product.extents
    few = least(rows, columns) <= (MAX_HALF_ROWS if product.dtype in HALVES else MAX_ROWS)
    return few and most(rows, columns) * depth >= MIN_STREAMED


def launch_thin(plan: PlanBuilder, product: Product) -> None:
    swap_ab = product.extents[1] < product.extents[0]
    few, many = (product.b, product.a) if swap_ab else (product.a, product.b)
    rows, along_k, depth = next_power_of_two(product.parts * few.shape[-2]), runs_along_k(many), few.shape[-1]
    room = min(ACCUMULATOR_BYTES // (rows * product.accumulator_dtype.itemsize), LOADS)
    if product.parts > 1:  # a load is one complex number
        columns, width = least(room, next_power_of_two(2 * many.shape[-2])) if along_k else 2, 2
        step = (2 * LOADS if rows < MAX_ROWS else LOADS) // columns
    elif along_k:
        columns, width = least(room, next_power_of_two(many.shape[-2])), min(row_width(many), 8)
        step = width
    else:
        columns = width = min(row_width(transposed(many)), room)
        step = LOADS if rows < MAX_ROWS else LOADS // 2

    def cost(group_size: int) -> Cost:
        edge = THREADS // group_size * columns
        tile_m, tile_n = (edge, rows) if swap_ab else (rows, edge)
        # A block draws about 16 bytes a cycle, while all its threads have work.
        working = least(most(depth / (group_size * step), 1 / group_size), 1.0)
        rate = rows * working * 16 / part_of(many.dtype).itemsize
        return Cost(tile_m, tile_n, BLOCKS_PER_SM * plan.device.sm_count, rate, 1000)

    costs = {group_size: cost(group_size) for group_size in GROUP_SIZES[along_k]}
    group_size, chunk = choose(plan.device, product, costs)
    tile_m, tile_n, *_ = costs[group_size]
    with split_k(plan, product, chunk) as part:
        index = index_dtype(part.views, *part.extents)
        operands = (part.b, part.a) if swap_ab else (part.a, part.b)
        strides = [view.strides for view in operands]
        constants, arguments = part.common_parameters(index, 1, tile_m, tile_n, strides)
        del constants["WIDTH_C"], constants["A_ALONG_K"]
        constants |= {
            "A": part_of(few.dtype),
            "B": part_of(many.dtype),
            "Accumulator": part.accumulator_dtype,
            "B_ALONG_K": along_k,
            "ROWS": rows,
            "COLUMNS": columns,
            "DEPTH": step,
            "WIDTH_A": 2 if part.parts > 1 else min(row_width(few), step),
            "WIDTH_B": width,
            "THREADS_PER_COLUMN": group_size,
            "THREADS": THREADS,
            "SWAP_AB": swap_ab,
            "COMPLEX": part.parts > 1,
        }
        arguments["strides_a"], arguments["strides_b"] = (part.steps(view, index) for view in operands)
        plan.launch(
            "gemm_thin",
            constants,
            {"a": reads_parts(few), "b": reads_parts(many), "c": [*map(writes, part.outputs)], **arguments},
            grid=part.tile_count(tile_m, tile_n),
            threads=THREADS,
            shared_bytes=min(group_size, THREADS // 32) * tile_m * tile_n * part.accumulator_dtype.itemsize,
            work=cdiv(product.multiplies, 4),
        )

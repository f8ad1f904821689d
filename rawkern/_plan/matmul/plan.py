"""Plans for `matmul` and `linear`: NumPy's rules, the epilogue, and the choice of kernel."""

import math
from dataclasses import replace

from rawkern._core import dtypes
from rawkern._core.device import DeviceInfo
from rawkern._core.dtypes import BYTES, FLOAT32, FLOAT64, HALVES, DType
from rawkern._core.plan import View
from rawkern._core.spec import Shape, broadcast_shapes
from rawkern._plan.builder import PlanBuilder
from rawkern._plan.elementwise.maps import plan_converted
from rawkern._plan.epilogue import Activation, Epilogue, broadcast, trace_epilogue
from rawkern._plan.matmul.dots import launch_dots, suits_dots
from rawkern._plan.matmul.mma import launch_mma, widens_bytes
from rawkern._plan.matmul.operands import allocate_rows, fastest_last, is_aligned, is_dense
from rawkern._plan.matmul.product import Product, accumulator_dtype_for, runs_along_k, transposed, with_axis
from rawkern._plan.matmul.thin import MAX_ROWS, launch_thin, suits_thin
from rawkern._plan.matmul.tiled import launch_tiled
from rawkern._plan.matmul.wgmma import launch_wgmma, suits_wgmma

MIN_MULTIPLIES = 32**3  # in one matrix: below it, a tensor core's tile is nearly all padding
MIN_FLOAT64_MULTIPLIES = 16**3
MAX_UNWIDENED_EXTENT = 16  # so thin a float32 product is faster by multiply-adds than in float64
MIN_COPIED_EXTENT = 16  # a thinner product would spend more on copying an operand than on multiplying


def plan_matmul(
    plan: PlanBuilder, a: View, b: View, activation: Activation | None = None, *, then: Epilogue | None = None
) -> View:
    """Plan `then(activation(a @ b))`."""
    return plan_biased(plan, a, b, None, activation, then=then)


def plan_matmul_as(
    plan: PlanBuilder, a: View, b: View, dtype: DType, *, then: Epilogue | None = None
) -> View:
    """Plan a product of integers as if they had been converted to a wider `dtype`, but with no copies."""
    return plan_biased(plan, a, b, None, None, then=then, result_dtype=dtype)


def plan_gram(plan: PlanBuilder, a: View, *, then: Epilogue | None = None) -> View:
    """Plan `then(a @ a.mT)`."""
    return plan_biased(plan, a, transposed(a), None, None, then=then, symmetric=True)


def plan_padded_matmul(plan: PlanBuilder, a: View, b: View, activation: None = None) -> View:
    """Plan `a @ b` for halves on Hopper, into rows that are padded so that TMA can store and load them."""
    c = allocate_rows(plan, (*a.shape[:-1], b.shape[1]), a.dtype)
    b = transposed(broadcast(b, a.shape[:-2] + b.shape))
    epilogue = trace_epilogue(FLOAT32, c.dtype, None, None)
    launch_wgmma(plan, Product(a, b, c, c.dtype, FLOAT32, epilogue).folded(), may_split=False)
    return c


def plan_complex_matmul(plan: PlanBuilder, a: View, b: View) -> View:
    """Plan a complex product. The kernels load each number whole, so it must be aligned to its size."""
    dtype = dtypes.result_type(a.dtype, b.dtype)
    a, b = (
        it if it.dtype == dtype and it.spec.align >= dtype.itemsize else plan_converted(plan, it, dtype)
        for it in (a, b)
    )
    return plan_matmul(plan, a, b)


def plan_biased(
    plan: PlanBuilder,
    a: View,
    b: View,
    bias: View | None,
    activation: Activation | None,
    *,
    then: Epilogue | None = None,
    result_dtype: DType | None = None,
    symmetric: bool = False,
) -> View:
    """Plan `then(activation(a @ b + bias))`."""
    batch, rows, columns = _result_axes(a.shape, b.shape)
    shape, dtype, depth = (*batch, *rows, *columns), dtypes.result_type(a.dtype, b.dtype), a.shape[-1]
    if bias:
        try:
            bias = broadcast(bias, shape)
        except ValueError:
            raise ValueError(
                f"a bias of shape {bias.shape} does not broadcast to the product's {shape}"
            ) from None
    result_dtype = dtype if result_dtype is None else result_dtype
    accumulator_dtype = accumulator_dtype_for(result_dtype, depth)
    epilogue = trace_epilogue(accumulator_dtype, dtypes.part_of(result_dtype), bias, activation).followed_by(
        then
    )
    if dtype.kind == "c":  # a complex product takes no epilogue
        result = plan.allocate(shape, dtype)
    else:
        result = plan.allocate(shape, epilogue.dtype)
        epilogue.check(result)
    if 0 in shape:
        return result

    # A vector is a matrix of one row on the left, and of one column on the right.
    c = result
    if not columns:
        b, c, epilogue = with_axis(b, 0), with_axis(c, 0), epilogue.viewed(lambda it: with_axis(it, 0))
    if not rows:
        a, c, epilogue = with_axis(a, 1), with_axis(c, 1), epilogue.viewed(lambda it: with_axis(it, 1))
    if depth == 0:  # nothing is read, so no stride need fit an index
        a, b = (view.restride(view.shape, (0,) * len(view.shape)) for view in (a, b))
    a, b = (broadcast(view, batch + view.shape[-2:]) for view in (a, b))
    precision = plan.options.precision if dtype == FLOAT32 else "ieee"
    product = Product(a, transposed(b), c, dtype, accumulator_dtype, epilogue, precision).folded()
    if suits_dots(product):
        launch_dots(plan, product)
    else:
        launch_product(plan, product, symmetric)
    return result


def launch_product(plan: PlanBuilder, product: Product, symmetric: bool = False) -> None:
    """Choose among the matrix kernels. `symmetric` says that b is a."""
    product = product.in_parts()
    # gemm_thin would give each of a tall block's short rows to several threads.
    updates_block = product.epilogue.in_place and min(product.extents) >= MAX_ROWS
    if suits_thin(product) and not (updates_block and _suits_tensor_cores(plan.device, product)):
        launch_thin(plan, product)
    elif not _suits_tensor_cores(plan.device, product):
        launch_tiled(plan, product)
    elif suits_wgmma(plan.device, product):
        launch_wgmma(plan, product)
    else:
        # Only float64's tiles are all square. Folding a batch into the rows leaves no symmetry.
        by_triangle = symmetric and product.dtype == FLOAT64 and product.extents[0] == product.extents[1]
        launch_mma(plan, replace(product, symmetric=by_triangle))


def _suits_tensor_cores(device: DeviceInfo, product: Product) -> bool:
    if device.arch < 80:
        return False
    is_ieee = product.dtype not in HALVES and product.precision == "ieee"
    if is_ieee and product.accumulator_dtype in (FLOAT32, FLOAT64):
        # These have small tiles, and read any alignment. So a batch of small matrices suits them too.
        if product.accumulator_dtype == FLOAT32:
            repays = device.has_fast_float64 and min(product.extents) > MAX_UNWIDENED_EXTENT
        else:
            repays = math.prod(product.extents) >= MIN_FLOAT64_MULTIPLIES
        is_read = all(is_dense(it, product.dtype) for it in (product.a, product.b))
        return (
            repays
            and product.multiplies >= MIN_MULTIPLIES
            and (is_read or min(product.extents) >= MIN_COPIED_EXTENT)
        )
    of_bytes = product.dtype in BYTES and product.accumulator_dtype.itemsize == 4
    if (is_ieee and not of_bytes) or math.prod(product.extents) < MIN_MULTIPLIES:
        return False
    in_place = all(
        is_aligned(fastest_last(view), product.dtype) and (not of_bytes or runs_along_k(view))
        for view in (product.a, product.b)
    )
    return in_place or widens_bytes(product) or min(product.extents) >= MIN_COPIED_EXTENT


def _result_axes(a: Shape, b: Shape) -> tuple[Shape, Shape, Shape]:
    """The result's batch axes, its row axis and its column axis. A vector operand leaves one of them out."""
    if not a or not b:
        raise ValueError(f"matmul needs operands of at least one dimension, not shapes {a} and {b}")
    depth = b[-2] if len(b) > 1 else b[0]
    if a[-1] != depth:
        raise ValueError(f"matmul: shapes {a} and {b} are not aligned, as {a[-1]} is not {depth}")
    try:
        batch = broadcast_shapes(a[:-2], b[:-2])
    except ValueError:
        raise ValueError(f"matmul: the batch axes of shapes {a} and {b} do not broadcast") from None
    return batch, a[-2:-1], b[-1:] if len(b) > 1 else ()

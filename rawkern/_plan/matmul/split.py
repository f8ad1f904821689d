"""Split-K: parts of k run as one more batch axis, and `gemm_combine` adds them in a fixed order."""

import contextlib
from collections.abc import Iterator
from dataclasses import replace

from rawkern._core.dtypes import HALVES
from rawkern._core.plan import Scalar, View
from rawkern._core.sizes import gcd
from rawkern._core.spec import VECTOR_BYTES
from rawkern._plan.builder import PlanBuilder, cdiv, int32, reads, writes
from rawkern._plan.epilogue import Epilogue
from rawkern._plan.layout import index_dtype
from rawkern._plan.matmul.product import Product
from rawkern._scalar.term import scalar_graph

THREADS, THREADS_PER_RESULT = 256, 16  # so many threads share a result, if it has more parts than that


@contextlib.contextmanager
def split_k(plan: PlanBuilder, product: Product, chunk: int) -> Iterator[Product]:
    """Yield the product to launch in parts of `chunk` values of k, and then add up the parts."""
    depth = product.extents[2]
    if chunk >= depth:
        yield product
        return
    parts = cdiv(depth, chunk)
    reduced = plan.options.reduced_precision_reduction and product.dtype in HALVES
    partials = plan.allocate(
        (parts, *product.c.shape), product.dtype if reduced else product.accumulator_dtype
    )
    a, b = (view.restride((parts, *view.shape), (0, *view.strides)) for view in (product.a, product.b))
    unchanged = Epilogue(scalar_graph(list, [product.accumulator_dtype]), partials.dtype)
    yield replace(product, a=a, b=b, c=partials, epilogue=unchanged, chunk=chunk)
    _combine(plan, product, partials)


def _combine(plan: PlanBuilder, product: Product, partials: View) -> None:
    c, parts = product.c, partials.shape[0]
    width = gcd(c.shape[-1], VECTOR_BYTES // product.accumulator_dtype.itemsize, product.epilogue.widest(c))
    index, group_size = (
        index_dtype([partials, *product.outputs, *product.epilogue.extras]),
        THREADS_PER_RESULT if parts > THREADS_PER_RESULT else 1,
    )
    constants, extras = product.epilogue.parameters(c, index, width, by_element=True)
    constants |= {"Partial": partials.dtype, "Index": index}
    extents = {"size": Scalar(c.spec.size, index), "parts": int32(parts)}
    plan.launch(
        "gemm_combine",
        constants | {"WIDTH": width, "THREADS_PER_RESULT": group_size, "THREADS": THREADS},
        {"partials": reads(partials), "c": [*map(writes, product.outputs)], **extras, **extents},
        grid=cdiv(c.spec.size, width * THREADS // group_size),
        threads=THREADS,
        shared_bytes=THREADS * VECTOR_BYTES,
        work=partials.spec.size,
        pdl=True,
    )

"""Split-K: parts of k run as one more batch axis, and `gemm_combine` adds them in a fixed order."""

import contextlib
from collections.abc import Iterator
from dataclasses import replace

from rawkern._core.dtypes import HALVES, compute_dtype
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
    combine_parts(plan, partials, product.c, product.epilogue)


def combine_parts(plan: PlanBuilder, partials: View, c: View, epilogue: Epilogue) -> None:
    """Add up dense copies of c, which lie along the first axis of `partials`, and finish them."""
    parts, outputs = partials.shape[0], epilogue.outputs(c)
    width = gcd(c.shape[-1], VECTOR_BYTES // compute_dtype(partials.dtype).itemsize, epilogue.widest(c))
    index = index_dtype([partials, *outputs, *epilogue.extras])
    group_size = THREADS_PER_RESULT if parts > THREADS_PER_RESULT else 1
    constants, extras = epilogue.parameters(c, index, width, by_element=True)
    constants |= {"Partial": partials.dtype, "Index": index}
    extents = {"size": Scalar(c.spec.size, index), "parts": int32(parts)}
    plan.launch(
        "gemm_combine",
        constants | {"WIDTH": width, "THREADS_PER_RESULT": group_size, "THREADS": THREADS},
        {"partials": reads(partials), "c": [*map(writes, outputs)], **extras, **extents},
        grid=cdiv(c.spec.size, width * THREADS // group_size),
        threads=THREADS,
        shared_bytes=THREADS * VECTOR_BYTES,
        work=partials.spec.size,
        pdl=True,
    )

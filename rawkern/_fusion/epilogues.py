"""Which maps a product or a convolution can do before it stores its results."""

from rawkern._core.plan import View
from rawkern._core.spec import Shape
from rawkern._fusion.stages import Call, Map, arrays_read, seen_through, steps
from rawkern._plan.elementwise.maps import strides_over

MAX_EXTRAS, MAX_EPILOGUE_NODES = 6, 200  # a thread finishes up to 128 results, unrolled


def no_epilogue(call: Call, stage: Map, source: View) -> str:
    """Why a map that reads `source`, which lies in memory as the call's result does, cannot be its epilogue.

    The map may see the product reshaped or transposed, if its own result lies in memory the same way.
    """
    (product,), result = call.results, stage.result
    is_dense = not stage.within and (result.spec.size, result.spec.high) == (
        product.spec.size,
        result.spec.size * result.dtype.itemsize,
    )
    for view in arrays_read(stage):
        if view.slot in (product.slot, source.slot):
            fits = not view.offset and steps(view, result.shape) == steps(result, result.shape)
        else:
            fits = is_dense and _strides_over_product(view, stage, product) is not None
        if not (is_dense and fits):
            return "the work after the product has another shape or layout"
    if not fits_beside(stage):
        return f"an epilogue has at most {MAX_EXTRAS} other arrays and {MAX_EPILOGUE_NODES} operations"
    return ""


def fits_beside(*stages: Map) -> bool:
    """Whether one epilogue has room for all these maps. They may share work, which is counted twice."""
    extras = {view for stage in stages for view in arrays_read(stage)} - {stages[0].result}
    return (
        len(extras) <= 1 + MAX_EXTRAS
        and sum(len(it.formula.graph.nodes) for it in stages) <= MAX_EPILOGUE_NODES
    )


def _strides_over_product(view: View, stage: Map, product: View) -> tuple[Shape, int] | None:
    return seen_through(product, stage.result, strides_over(view, stage.shape))


def over_product(view: View, stage: Map, product: View) -> View:
    """An array that a map of the epilogue reads, with the product's shape."""
    seen = _strides_over_product(view, stage, product)
    assert seen is not None
    return view.restride(product.shape, seen[0], skip=seen[1])

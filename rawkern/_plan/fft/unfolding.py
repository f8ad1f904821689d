"""The last of several axes of `irfftn`, where it would need scratch beside the half spectrum that it reads.

It takes two calls, so that the half spectrum is freed in between. The first unfolds that into the result, as
Re X[k] + Im X[k] for k of either sign. The second turns this into the transform: if F is its spectrum, that
is Re F - Im F, which is Hartley's transform.
"""

from rawkern._core.plan import View
from rawkern._core.spec import ArraySpec
from rawkern._plan.builder import PlanBuilder
from rawkern._plan.elementwise.maps import plan_copy, plan_fill, plan_map
from rawkern._plan.fft.hartley import plan_real_steps
from rawkern._plan.fft.launch import Step, is_strided
from rawkern._plan.fft.plan import Transform, result_of
from rawkern._plan.fft.tiling import is_smooth, steps_for
from rawkern._plan.fft.work import along, converting, loading, on_element
from rawkern._scalar.term import scalar_graph


def needs_unfolding(x: ArraySpec, transform: Transform, shared_bytes: int) -> bool:
    """Whether a transform to real numbers is long, and cannot be halved."""
    length, axis = transform.length, transform.axis
    if (length % 2 == 0 and x.shape[axis] >= transform.taken) or not is_smooth(length):
        return False
    across = is_strided([View(0, x)], x.shape, axis)
    return len(steps_for(length, transform.dtype.itemsize, shared_bytes, across)) > 1


def plan_unfold(plan: PlanBuilder, x: View, transform: Transform) -> View:
    """`x` has the transform's dtype, and no frequency as high as Nyquist's that the transform takes."""
    like, length, axis = result_of(x.spec, transform), transform.length, transform.axis
    y, others = plan.allocate(like.shape, like.dtype, like.strides), min(x.shape[axis], transform.taken) - 1
    plan_copy(plan, along(y, axis, 1), along(x.parts()[0], axis, 1))
    ends = [along(y, axis, others, start=1), along(y, axis, others, start=length - 1, step=-1)]
    both = scalar_graph(lambda z: [z[0] + z[1], z[0] - z[1]], [like.dtype] * 2)
    parts = [along(it, axis, others, start=1) for it in x.parts()]
    plan_map(plan, both, parts, ends[::-1] if transform.inverse else ends)
    plan_fill(plan, along(y, axis, length - 1 - 2 * others, start=others + 1), 0)
    return y


def plan_hartley(plan: PlanBuilder, y: View, transform: Transform) -> None:
    """Finish, in place, the transform that `plan_unfold` began."""
    if 0 not in y.shape:
        before = loading(y).then(converting(transform.dtype))
        after = on_element(lambda z: [(z[0] - z[1]) * transform.scale])
        plan_real_steps(plan, Step(transform.dtype, y.shape, transform.axis, before, after, [y]))

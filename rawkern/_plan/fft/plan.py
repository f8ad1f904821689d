"""Plans for a transform along one axis: complex or real, forward or inverse, of any length.

The kernel only knows forward complex transforms. All else is elementwise work in its loads and stores.
"""

import functools
from collections.abc import Sequence
from dataclasses import replace
from typing import Literal, NamedTuple, TypeAlias

from rawkern._core.dtypes import COMPLEX64, COMPLEX128, FLOAT32, HALVES, DType, part_of
from rawkern._core.plan import View, real_views
from rawkern._core.spec import ArraySpec, Shape, array_spec, dense_strides
from rawkern._plan.builder import PlanBuilder, cdiv
from rawkern._plan.fft.bluestein import plan_bluestein
from rawkern._plan.fft.hartley import plan_real_steps
from rawkern._plan.fft.launch import Step
from rawkern._plan.fft.real import plan_half_to_real, plan_real_to_half
from rawkern._plan.fft.steps import lengths_of, plan_steps
from rawkern._plan.fft.work import (
    KEEP,
    Work,
    along,
    converting,
    loading,
    on_element,
    positions_along,
    replaced,
)
from rawkern._plan.layout import memory_order
from rawkern._scalar.term import Builder, Term

LINE_BYTES = 128
Kind: TypeAlias = Literal["c2c", "r2c", "c2r"]  # "r2c" keeps half of the spectrum, and "c2r" takes half


class Transform(NamedTuple):
    """`scale` times the sum of x[j] exp(∓2πi jk / length), with + for an inverse."""

    kind: Kind
    length: int
    axis: int
    inverse: bool
    scale: float
    dtype: DType  # the complex type that it computes in
    is_inner: bool = False  # only a transform along another axis reads its result

    @property
    def taken(self) -> int:
        return self.length // 2 + 1 if self.kind == "c2r" else self.length

    @property
    def given(self) -> int:
        return self.length // 2 + 1 if self.kind == "r2c" else self.length


def complex_dtype(dtype: DType) -> DType:
    """Single precision stays single, half types go to it, and all else is double."""
    return COMPLEX64 if dtype in (*HALVES, FLOAT32, COMPLEX64) else COMPLEX128


def result_of(x: ArraySpec, transform: Transform) -> ArraySpec:
    """An array in the memory order of `x`. An inner plane's long rows start on cache lines."""
    shape, order = replaced(x.shape, transform.axis, transform.given), memory_order(x.shape, [x.strides])
    dtype, room = part_of(transform.dtype) if transform.kind == "c2r" else transform.dtype, shape
    unit = LINE_BYTES // dtype.itemsize
    if transform.is_inner and shape[order[-1]] >= 32 * unit:
        room = replaced(shape, order[-1], cdiv(shape[order[-1]], unit) * unit)
    return array_spec(shape, dtype, dense_strides(room, order), device=x.device)


def plan_fft(plan: PlanBuilder, x: View, *rest: View | Transform) -> View:
    """`rest` is the table of `plan_chirp` if the length is not smooth, and then the Transform."""
    *tables, transform = rest
    assert isinstance(transform, Transform)
    like = result_of(x.spec, transform)
    y = plan.allocate(like.shape, like.dtype, like.strides)
    chirp = real_views(*tables)  # type: ignore[arg-type]
    plan_transform(plan, transform, x.shape, loading(*real_views(x)), KEEP, real_views(y), chirp)
    return y


def plan_transform(
    plan: PlanBuilder,
    transform: Transform,
    shape: Shape,
    before: Work,
    after: Work,
    targets: Sequence[View],
    chirp: Sequence[View] = (),
    then: tuple[Work, Transform] | None = None,
) -> None:
    """Transform what `before` gives over `shape`, which is cut or padded with zeros, and store `after` of it.

    `then` is more work and a second transform, before `after`. Both transforms must then be complex, and of
    one length that fits a block.
    """
    kind, length, axis, dtype = transform.kind, transform.length, transform.axis, transform.dtype
    if 0 in targets[0].shape:
        return
    present = shape[axis] if shape[axis] < transform.taken else None
    before = before.viewed(lambda it: along(it, axis, present or transform.taken)).then(converting(dtype))
    last = then[1] if then else transform
    after = _finishing(last).then(after)
    whole = Step(dtype, replaced(shape, axis, length), axis, before, after, targets, loaded=present)
    is_halved = kind != "c2c" and length % 2 == 0 and length > 2 and not chirp
    if kind == "r2c" and is_halved and (present or 0) % 2 == 0:
        plan_real_to_half(plan, whole)
        return
    whole = replace(whole, before=before.then(_starting(transform)))
    if kind == "c2r" and is_halved and present is None:
        plan_half_to_real(plan, whole)
        return
    if kind == "r2c":
        whole = replace(whole, stored=transform.given)
    if kind == "c2r":
        doubling = Work(functools.partial(_doubled, length), (positions_along(shape, axis),))
        whole = replace(whole, before=whole.before.then(doubling), loaded=present or transform.taken)
    if then:
        between = _finishing(transform).then(then[0]).then(converting(dtype)).then(_starting(last))
        whole = replace(whole, between=between)
    if chirp:
        plan_bluestein(plan, whole, chirp)
    elif kind == "r2c":
        plan_real_steps(plan, whole)
    else:
        plan_steps(plan, whole, (length,) if then else lengths_of(plan, whole))


def _negative(term: Term) -> Term:
    """Unlike `-term`, this gives no negative zeros, which would turn a real number's angle to -π."""
    return term.like(0) - term


def _starting(transform: Transform) -> Work:
    """An inverse is the conjugate of the forward transform of the conjugate."""
    return on_element(lambda z: [z[0], -z[1]]) if transform.inverse else KEEP


def _finishing(transform: Transform) -> Work:
    def finish(z: list[Term]) -> list[Term]:
        parts = [z[0]] if transform.kind == "c2r" else [z[0], _negative(z[1]) if transform.inverse else z[1]]
        return parts if transform.scale == 1 else [it * transform.scale for it in parts]

    return on_element(finish)


def _doubled(length: int, builder: Builder, values: list[Term], z: list[Term]) -> list[Term]:
    """Each frequency stands for its negative too, but for 0 and Nyquist's, which are real."""
    is_own_negative = values[0].equals(0) | (values[0] + values[0]).equals(length)
    return [is_own_negative.select(z[0], z[0] + z[0]), is_own_negative.select(0, z[1] + z[1])]

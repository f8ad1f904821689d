"""Joining a long list of arrays.

A plan with an operand for each would cost far more to make than to run, and would seldom serve twice. So
their addresses and lengths go to the kernel as words, and their reads are declared here.
"""

import itertools
import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from rawkern._api.interop.transfer import allocate_as
from rawkern._array import Array, make_array
from rawkern._binding import Run
from rawkern._core.dtypes import UINT8, DType
from rawkern._core.memo import Memo
from rawkern._core.options import current_options
from rawkern._core.spec import ArraySpec, Shape, array_spec, dense_strides
from rawkern._dispatch import Plans
from rawkern._ops.index import JOIN_WORDS
from rawkern._plan.index.join import CAPACITIES, Rows, capacity_for, joined_dtype, rows_of
from rawkern._runtime import ordering
from rawkern._runtime.devices import get_device

_plans, _joins = Memo(256), Memo(32)


class _Table(NamedTuple):
    """One launch, for some neighbouring parts."""

    parts: slice
    run: Run
    target: ArraySpec  # their columns of the result, as a matrix of bytes
    start: int  # the first of those columns
    words: list[int]  # all that follow their addresses


class _Join(NamedTuple):
    whole: ArraySpec
    tables: list[_Table]
    unfit: set[ArraySpec]  # the parts to be converted, or made dense, first. With any, there are no tables.


def join_many(parts: Sequence[Array], axis: int, dtype: DType | None, stacks: bool) -> Array | None:
    """Concatenate or stack, with a launch for each tableful. None if the shapes or the GPUs do not match."""
    specs = [x._spec for x in parts]
    key = (current_options(), axis, dtype, stacks, *specs)
    join = _joins.get(key) or _joins.keep(key, _prepare(specs, axis, dtype, stacks))
    if join is None:
        return None
    if join.unfit:
        copies = [x.astype(join.whole.dtype, order="C") if x._spec in join.unfit else x for x in parts]
        return join_many(copies, axis, join.whole.dtype, stacks)
    device = get_device(join.whole.device)
    with device.activate():
        state, whole = ordering.current_state(device), allocate_as(join.whole)
        for share, run, target, start, words in join.tables:
            group = parts[share]
            with state.lock:
                addresses = [x._address for x in group if x._buffer.sole is state]
                if len(addresses) < len(group):  # another stream has used some
                    addresses = [x._address for x in group]
                    for x in group:
                        state.read(x._buffer)
                run(make_array(target, whole._buffer, whole._address + start), addresses + words)
    return whole


def _prepare(specs: Sequence[ArraySpec], axis: int, dtype: DType | None, stacks: bool) -> _Join | None:
    def outline(part: ArraySpec) -> tuple[Shape, int, int]:
        """What all the parts must have in common."""
        shape = part.shape
        return shape if stacks else shape[:axis] + shape[axis + 1 :], len(shape), part.device

    distinct = dict.fromkeys(specs)
    (others, _, device), *mismatched = set(map(outline, distinct))
    if mismatched:
        return None
    dtype = joined_dtype(list({spec.dtype: None for spec in distinct}), dtype)
    extent = len(specs) if stacks else sum([spec.shape[axis] for spec in specs])
    whole = array_spec((*others[:axis], extent, *others[axis:]), dtype, device=device)
    rows = {spec: found for spec in distinct if spec.dtype == dtype and (found := _rows_of(spec, axis))}
    if len(rows) < len(distinct) or not whole.size:
        return _Join(whole, [], distinct.keys() - rows.keys())
    vector = math.gcd(*{it.vector for it in rows.values()})
    is_strided = not all(it.is_dense for it in rows.values())
    return _Join(whole, [*_tables(whole, axis, [rows[it] for it in specs], is_strided, vector)], set())


def _rows_of(part: ArraySpec, axis: int) -> Rows | None:
    """`rows_of`, with a short cut for dense parts."""
    size = part.dtype.itemsize
    if part.align < size or not part.size or part.strides != dense_strides(part.shape):
        return rows_of(part, axis)
    length = math.prod(part.shape[axis:]) * size
    return Rows(length, length, 1, math.gcd(part.align, length))


def _tables(
    whole: ArraySpec, axis: int, rows: Sequence[Rows], is_strided: bool, vector: int
) -> Iterator[_Table]:
    count, start, options = math.prod(whole.shape[:axis]), 0, current_options()
    for first in range(0, len(rows), CAPACITIES[-1]):
        share = slice(first, first + CAPACITIES[-1])
        lengths, pitches, steps, _ = zip(*rows[share], strict=True)
        capacity, ends = capacity_for(len(lengths)), [*itertools.accumulate(lengths)]
        spare = [ends[-1]] * (capacity - len(ends))  # empty parts, of which only the ends are read
        words = spare + ends + spare + ([*pitches, *spare, *steps, *spare] if is_strided else [])
        target = array_spec(
            (count, ends[-1]), UINT8, (whole.high // count, 1), address=start, device=whole.device
        )
        settings = capacity, is_strided, vector
        key = options, settings, target.align, target.device
        plans = _plans.get(key) or _plans.keep(key, Plans(JOIN_WORDS, options, settings))
        yield _Table(share, plans.find([target])[0], target, start, words)
        start += ends[-1]

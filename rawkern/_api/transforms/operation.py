"""rawkern's elementwise functions. Each is one op, so an eager call needs no array graph."""

from collections.abc import Callable, Hashable, Sequence
from typing import Any

import numpy as np

from rawkern._api import pickling
from rawkern._api.interop.placement import on_operands_gpu
from rawkern._api.operands import LISTS, as_operand, as_out, is_device_array
from rawkern._api.transforms.fused import AS_THEY_ARE, Fused, are_scalars
from rawkern._array import Array, may_overlap
from rawkern._binding import Run
from rawkern._core.memo import Memo
from rawkern._core.options import current_scope
from rawkern._core.spec import ArraySpec, broadcast_strides, same_strides
from rawkern._dispatch import Plans, call
from rawkern._graph.numbers import NUMBERS, number_type
from rawkern._graph.trace import GraphTrace, Tracer, stray_tracer
from rawkern._ops.elementwise import COPY_INTO, FORMULA, WHERE
from rawkern._ops.op import Op
from rawkern._plan.elementwise.formula import trace_formula
from rawkern._python.purity import Pure
from rawkern._runtime.devices import get_device
from rawkern._scalar import functions
from rawkern._scalar.program import active_trace
from rawkern._scalar.tracer import Traced

_scope, _trace = current_scope.get, active_trace.get
_USUAL = AS_THEY_ARE.difference(LISTS)


class Operation(Fused, Pure):
    """One of rawkern's elementwise functions. Its keywords are its op's settings, with these defaults."""

    def __init__(self, op: Op, doc: str = "", **settings: Hashable) -> None:
        super().__init__(self._apply)
        self.__name__, self.__doc__ = op.name, doc
        self._op, self._settings, self._defaults = op, settings, tuple(settings.values())
        self._classes = Memo(512)

    def __call__(self, *args: Any, out: Any = None, **keywords: Hashable) -> Any:
        trace = _trace()
        if trace is not None and (type(trace) is GraphTrace or are_scalars(args)):
            return self._inline(trace, args, keywords, out)
        key: list[Any] = [_scope().options]
        arrays: list[Array] = []
        for value in args:
            kind: Any = type(value)
            if kind is not Array and kind is not float and kind is not int:
                if isinstance(value, LISTS):
                    return Operation.__call__(self, *_uploaded(args), out=out, **keywords)
                value, kind = _checked(value)
            if kind is Array:
                arrays.append(value)
                key.append(value._spec)
            else:
                key.append(kind)
        if keywords:
            key += keywords.items()
        if not arrays:
            key.append(get_device())
        if out is None:
            run, words = self._calls.get(tuple(key)) or self._find(key, len(args), keywords, ())
            return run(*arrays, words(args))
        if type(out) is not Array:
            return self._into_several(key, arrays, args, keywords, out)
        key += ..., out._spec
        run, words = self._calls.get(tuple(key)) or self._find(key, len(args), keywords, (out,))
        for array in arrays:
            if array is not out and _collides(array, out):
                return self._into_several(key[:-2], arrays, args, keywords, out)
        run(*arrays, out, words(args))
        return out

    def _into_several(
        self, key: list[Any], arrays: list[Array], args: Sequence[Any], keywords: dict[str, Any], out: Any
    ) -> Any:
        """Finish a call with any `out`: an array of any library, or a place or None for each result."""
        outs = [as_out(it) for it in (out if isinstance(out, tuple | list) else (out,))]
        given = [it for it in outs if it is not None]
        key += ..., *(None if it is None else it._spec for it in outs)
        run, words = self._calls.get(tuple(key)) or self._find(key, len(args), keywords, outs)
        if any(_collides(array, target) for array in arrays for target in given):
            made = Operation.__call__(self, *args, **keywords)
            new = made if type(made) is tuple else (made,)
            for target, result in zip(outs, new, strict=True):
                if target is not None:
                    call(COPY_INTO, (target, result))
            results = [result if it is None else it for it, result in zip(outs, new, strict=True)]
        else:
            made = run(*arrays, *given, words(args))
            rest = iter(made if type(made) is tuple else (made,))
            results = [next(rest) if it is None else it for it in outs]
        return tuple(results) if results[1:] else results[0]

    def _find(
        self, key: Sequence[Any], count: int, keywords: dict[str, Any], outs: Sequence[Array | None]
    ) -> tuple[Run, Callable[[Sequence[Any]], list[int]]]:
        """Prepare a call of `count` operands, by the plans that serve its class of layouts."""
        specs, family = [], []
        for part in key:
            if type(part) is ArraySpec:
                specs.append(part)
                part = part.dtype, len(part.shape), part.align, part.device
            family.append(part)
        for out in outs:
            as_out(out)
        found = self._classes.get(tuple(family))
        if found is None:
            assert self._op.formula
            settings = tuple((self._settings | keywords).values())
            dtypes = [None if it is None else it.dtype for it in outs]
            formula = trace_formula(self._op.formula, key[1 : 1 + count], settings, dtypes)
            found = self._classes.keep(tuple(family), (Plans(FORMULA, key[0], (formula,)), formula.words))
        return self._calls.keep(tuple(key), (found[0].find(specs)[0], found[1]))

    def _inline(self, trace: Any, args: Sequence[Any], keywords: dict[str, Any], out: Any) -> Any:
        is_usual = out is None and not keywords and _USUAL.issuperset(map(type, args))
        if is_usual and type(trace) is GraphTrace:
            return trace.apply(self._op, args, self._defaults)
        return super()._inline(trace, _uploaded(args) if type(trace) is GraphTrace else args, keywords, out)

    def _apply(self, *operands: Any, **settings: Hashable) -> Any:
        chosen = tuple((self._settings | settings).values()) if settings else self._defaults
        trace = active_trace.get()
        if type(trace) is GraphTrace:
            return trace.apply(self._op, operands, chosen)
        assert self._op.formula
        return self._op.formula(*operands, *chosen)

    def __repr__(self) -> str:
        return f"<rawkern function {self.__name__}>"

    def __reduce__(self) -> tuple[Any, ...]:
        return pickling.reduce_builtin(self)


def pick(condition: Any, x: Any, y: Any) -> Any:
    """`where`, inside a scalar function. Under a gradient, that runs on arrays."""
    if any(isinstance(it, Traced) for it in (condition, x, y)):
        return functions.where(condition, x, y)
    return _trace().apply(WHERE, (condition, x, y))


def scalar_function(formula: Callable[..., Any], **settings: Hashable) -> Operation:
    """Make one kernel of a function of single elements. Unlike a Fused one, it plans once for many shapes."""
    return Operation(Op(formula.__name__.strip("_"), formula=formula, spells_out=True), "", **settings)


@on_operands_gpu
def _uploaded(operands: Sequence[Any]) -> list[Any]:
    return [as_operand(it) if isinstance(it, LISTS) else it for it in operands]


def _checked(value: Any) -> tuple[Any, type | None]:
    """An operand with its kind: `Array`, a number's type, or None for one that is left out."""
    if isinstance(value, NUMBERS) and not isinstance(value, str):
        return value, number_type(value)
    if isinstance(value, Tracer | Traced):
        raise stray_tracer()
    if value is None:
        return None, None
    if is_device_array(value) or isinstance(value, np.ndarray):
        return as_operand(value), Array  # which refuses host data
    raise TypeError(f"an operand must be an array or a number, not {type(value).__name__}")


def _collides(source: Array, out: Array) -> bool:
    """Whether one thread's store in `out` could change what another has yet to load."""
    if not may_overlap(source, out):
        return False
    if source._address != out._address or source.itemsize != out.itemsize:
        return True
    return not same_strides(out.shape, broadcast_strides(source._spec, out.shape), out._spec.strides)

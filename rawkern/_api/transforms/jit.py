"""Launching block programs, which are written with `rawkern.language`."""

import functools
import inspect
import itertools
import operator
from collections.abc import Callable, Sequence
from types import FunctionType
from typing import Any, NamedTuple

import numpy as np

from rawkern._api import pickling
from rawkern._api.transforms.launching import Extents, as_array, as_extents, bind_launch, launch_untraced
from rawkern._array import Array, may_overlap
from rawkern._core.device import WARP
from rawkern._core.dtypes import INT32, INT64, as_dtype
from rawkern._core.memo import Memo
from rawkern._core.options import current_options
from rawkern._core.plan import Access, Word
from rawkern._dispatch import start_plan
from rawkern._graph.settings import NoKey, setting_key
from rawkern._jit.layout import size_of
from rawkern._jit.loops import MOST_STAGES
from rawkern._jit.lowering.alignment import fact_of_word
from rawkern._jit.lowering.draft import Fact, Overlap, Target
from rawkern._jit.lowering.passes import lower
from rawkern._jit.lowering.tensor_maps import is_mappable, tensor_map_layout
from rawkern._jit.lowering.threads import long_bounds
from rawkern._jit.operations import constexpr
from rawkern._jit.program import WRITES, BlockProgram, walk
from rawkern._jit.tracing import ArrayOf, Static, run_in_kernel, trace_kernel
from rawkern._jit.values import BlockTrace
from rawkern._plan.builder import PlanBuilder, next_power_of_two
from rawkern._python.guards import Guards, Wrapper
from rawkern._runtime.devices import get_device
from rawkern._scalar.program import active_trace

# From this size of an array or an integer on, indices have 64 bits. Half of int32's range leaves
# room for the masked end of a last block.
WIDE = 2**30

# What a kernel may assume of each word, and the shape and strides of each descriptor.
_Known = tuple[tuple[Fact, ...], tuple[tuple[int, ...], ...]]


class _Variant:
    """A kernel as traced for some dtypes and constants. Equal traces share their `program`."""

    def __init__(self, trace: BlockTrace, programs: Memo) -> None:
        self.trace, self._words = trace, Memo(64)
        self._has_tiles = any(1 not in it.shape for it in walk(trace.statements))
        self._long = {} if self._has_tiles else long_bounds(trace)
        written = {it.array for it in walk(trace.statements) if it.op in WRITES}
        pairs = itertools.combinations(sorted({it.array for it in walk(trace.statements)} - {-1}), 2)
        self._pairs = [it for it in pairs if not written.isdisjoint(it)]
        key = (tuple(trace.statements), tuple(trace.variables), tuple(trace.listed), tuple(trace.descriptors))
        self.program = programs.get(key) or programs.keep(
            key, functools.lru_cache(maxsize=64)(functools.partial(lower, trace))
        )

    def words(self, numbers: Sequence[Any]) -> tuple[list[int], _Known]:
        """A call's run-time scalars, and what its launch is bound to of them."""
        key = repr(numbers)  # which keeps 0.0 and -0.0 apart
        if found := self._words.get(key):
            return found
        trace, words = self.trace, self.trace.words(numbers)
        facts = [
            fact_of_word(word, it[1], self._has_tiles) for word, it in zip(words, trace.scalars, strict=True)
        ]
        for at, least in self._long.items():
            facts[at] = facts[at]._replace(is_long=words[at] >= least)
        matrices = (tuple(words[at] for at in it.words) for it in trace.descriptors)
        return self._words.keep(key, (words, (tuple(facts), tuple(matrices))))

    def overlaps(self, arrays: Sequence[Array]) -> tuple[Overlap, ...]:
        found: tuple[Overlap, ...] = ()
        for first, second in self._pairs:
            a, b = arrays[first], arrays[second]
            if may_overlap(a, b):
                is_same = a._address == b._address and a.dtype == b.dtype
                found += (Overlap(frozenset((first, second)), is_same),)
        return found


class Call(NamedTuple):
    """A launch that has been checked and traced."""

    variant: _Variant
    arrays: list[Array]
    words: list[int]
    known: _Known
    num_warps: int | None
    stages: int | None
    overlaps: tuple[Overlap, ...]

    def lowered(self) -> tuple[PlanBuilder, BlockProgram]:
        specs, (facts, matrices) = [array._spec for array in self.arrays], self.known
        builder, arrays = start_plan(specs), tuple((spec.dtype, spec.align) for spec in specs)
        described = enumerate(self.variant.trace.descriptors)
        mappable = frozenset(
            at for at, it in described if is_mappable(builder.device, specs[it.array], it, matrices[at])
        )
        threads = self.num_warps and self.num_warps * WARP
        return builder, self.variant.program(
            Target(builder.device, arrays, facts, mappable, threads, self.stages, self.overlaps)
        )


def check_launch_options(num_warps: Any, num_stages: Any) -> None:
    if num_warps is not None and (type(num_warps) is not int or num_warps not in (1, 2, 4, 8, 16, 32)):
        raise ValueError(f"num_warps must be 1, 2, 4, 8, 16 or 32, not {num_warps!r}")
    if num_stages is not None and (type(num_stages) is not int or not 0 <= num_stages <= MOST_STAGES):
        raise ValueError(f"num_stages must be from 1 to {MOST_STAGES}, not {num_stages!r}")


class JitFunction(Wrapper):
    """A block program, from `rk.jit`. Launch it with `f[grid](*arguments)`."""

    __name__: str

    def __init__(self, function: Callable[..., Any]) -> None:
        functools.update_wrapper(self, function, updated=())
        self._function, self._signature = function, inspect.signature(function)
        self._constants, self._variants, self._calls = Memo(64), Memo(1024), Memo(1024)
        self._programs, self.takes_stages = Memo(1024), "num_stages" in self._signature.parameters
        self.parameters = list(self._signature.parameters)

    def __repr__(self) -> str:
        return f"<rawkern block program {self.__name__}>"

    def __reduce__(self) -> str | tuple[Any, ...]:
        return pickling.reduce_decorated(self, jit)

    def __call__(self, *args: Any, **keywords: Any) -> Any:
        """Called from another block program, this one becomes part of it."""
        if not isinstance(active_trace.get(), BlockTrace):
            raise TypeError(f"a block program needs its grid: write {self.__name__}[grid](...)")
        return run_in_kernel(self._function, args, keywords)

    def __getitem__(self, grid: Any) -> Callable[..., None]:
        return functools.partial(self._launch, grid if callable(grid) else as_extents(grid, "grid"))

    def _launch(self, grid: Any, /, *args: Any, **keywords: Any) -> None:
        if active_trace.get():
            launch_untraced(self._launch, grid, *args, **keywords)
            return
        call = self.prepare(args, keywords)
        variant, arrays, words, known, num_warps, stages, overlaps = call
        if callable(grid):
            grid = as_extents(grid(self.arguments(args, keywords)), "grid")
        specs = [array._spec for array in arrays]
        key = (
            variant.program,
            known,
            grid,
            num_warps,
            stages,
            overlaps,
            current_options(),
            not arrays and get_device(),
            *specs,
        )
        run = self._calls.get(key) or self._calls.keep(key, self._bind(Call(*call), grid))
        run(*arrays, words)

    def prepare(self, args: Sequence[Any], keywords: dict[str, Any]) -> tuple[Any, ...]:
        """Check a call, and trace the kernel if need be. Takes the launch's own keywords out of `keywords`.

        Returns the fields of a Call, which would take too long to make on each launch.
        """
        num_warps = keywords.pop("num_warps", None)
        stages = None if self.takes_stages else keywords.pop("num_stages", None)
        if num_warps is not None or stages is not None:
            check_launch_options(num_warps, stages)
        form: tuple[Any, ...] = (len(args), *keywords)
        constants = self._constants.get(form) or self._constants.keep(form, self._find_constants(*form))
        kinds, arrays, numbers, is_wide = _classify([*args, *keywords.values()], constants)
        variant = self._variant(form, is_wide, kinds)
        return variant, arrays, *variant.words(numbers), num_warps, stages, variant.overlaps(arrays)

    def arguments(self, args: Sequence[Any], keywords: dict[str, Any]) -> dict[str, Any]:
        """A call's arguments by name."""
        bound = self._signature.bind(*args, **keywords)
        bound.apply_defaults()
        return bound.arguments

    def _variant(self, form: tuple[Any, ...], is_wide: bool, kinds: list[Any]) -> _Variant:
        """An earlier trace if the kernel is closed and its guards hold, and otherwise a new one."""
        to_guard: list[Any] = []
        try:
            key = (
                form,
                is_wide,
                current_options().precision,
                *[setting_key(it.value, to_guard) if type(it) is Static else it for it in kinds],
            )
        except NoKey:
            key = None
        guards, variant = self._variants.get(key, (None, None))
        if guards and guards.hold():
            return variant
        guards = Guards(self._function, to_guard, guards_contents=True) if key else None
        variant = _Variant(
            trace_kernel(self._function, kinds, form[1:], INT64 if is_wide else INT32), self._programs
        )
        if guards and not guards.reason and guards.hold():
            self._variants.keep(key, (guards, variant))
        return variant

    def _find_constants(self, count: int, *keywords: str) -> list[bool]:
        """Which of a call's arguments are annotated with constexpr."""
        try:
            places = {name: count + at for at, name in enumerate(keywords)}
            bound = self._signature.bind(*range(count), **places)
        except TypeError as error:
            raise TypeError(f"{self.__name__}{self._signature}: {error}") from None
        marked = [
            place
            for name, place in bound.arguments.items()
            if (note := self._signature.parameters[name].annotation) is constexpr
            or (isinstance(note, str) and note.rpartition(".")[2] == "constexpr")
        ]
        return [at in marked for at in range(count + len(keywords))]

    def _bind(self, call: Call, grid: Extents) -> Callable[..., Any]:
        builder, program = call.lowered()
        matrices, descriptors = call.known[1], call.variant.trace.descriptors
        statements = list(walk(program.statements))
        written = program.written
        arguments: list[Any] = [Access(view, view.slot in written) for view in builder.operands]
        for at, rounds in program.maps:
            view = builder.operands[descriptors[at].array]
            layout = tensor_map_layout(view.dtype.itemsize, descriptors[at], matrices[at], rounds)
            arguments.append(Access(view, False, layout))
        arguments.append([Word(at) for at in program.words])
        work = max((size_of(statement.shape) for statement in statements), default=1)
        block = (program.threads, 1, 1)
        return bind_launch(
            builder,
            self.__name__,
            program,
            arguments,
            grid,
            block,
            work=work,
            shared_bytes=program.shared_bytes,
        )


def _classify(
    values: Sequence[Any], constants: Sequence[bool]
) -> tuple[list[Any], list[Array], list[Any], bool]:
    """What tracing needs to know of each argument, the arrays, the numbers, and whether any is WIDE."""
    kinds: list[Any] = []
    arrays, numbers, is_wide = [], [], False
    for value, is_constant in zip(values, constants, strict=True):
        kind = type(value)
        if is_constant:
            kinds.append(_static(value.item() if isinstance(value, np.generic) else value))
        elif kind is int or kind is float or (isinstance(value, np.generic) and kind is not np.str_):
            kinds.append(kind if kind is int or kind is float else as_dtype(value.dtype))
            numbers.append(value)
            is_wide = is_wide or (isinstance(value, int | np.integer) and not -WIDE < value < WIDE)
        elif (array := value if kind is Array else as_array(value)) is not None:
            spec = array._spec
            kinds.append(ArrayOf(spec.dtype))
            arrays.append(array)
            is_wide = is_wide or spec.high - spec.low >= WIDE * spec.dtype.itemsize
        else:
            kinds.append(_static(value))
    return kinds, arrays, numbers, is_wide


def _static(value: Any) -> Static:
    try:
        hash(value)
    except TypeError:
        raise TypeError(
            f"a compile-time constant must be hashable, and {type(value).__name__} is not"
        ) from None
    return Static(value)


def jit(function: Callable[..., Any]) -> JitFunction:
    """Turn a function written with `rawkern.language` into a kernel: `f[grid](*arguments)`.

    One program runs for each point of the grid. An array arrives as a pointer to its first element, and
    an int or a float as a run-time scalar. A parameter annotated with `rl.constexpr`, and any other
    argument (a bool, a string, a dtype, None), is part of the kernel, which may branch on it.
    A launch may set `num_warps`, and `num_stages` for the loads that are pipelined.
    """
    if not isinstance(function, FunctionType):
        raise TypeError(f"rk.jit takes a Python function, not {type(function).__name__}")
    if inspect.isgeneratorfunction(function) or "num_warps" in inspect.signature(function).parameters:
        raise TypeError("a block program cannot yield, or have a parameter named num_warps")
    return JitFunction(function)


def next_power_of_2(n: int) -> int:
    """The least power of two that is at least `n`: the length of a block that holds `n` elements."""
    return next_power_of_two(operator.index(n))

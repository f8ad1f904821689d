"""Spelling lines and expressions in CUDA C or in Python. No text of the user's gets in."""

import contextlib
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from rawkern._backends.printers import (
    spell_constant,
    spell_primitive,
    spell_word,
    type_name,
)
from rawkern._core.dtypes import BOOL, INT64, UINT32, UINT64, part_of
from rawkern._loops.expressions import (
    ZERO,
    Expr,
    Param,
    Var,
    as_index,
    converted,
    interval,
    make,
    select,
    summed,
    terms_of,
)
from rawkern._loops.formulas import ufunc
from rawkern._loops.statements import (
    Memory,
)

FLAT = -2  # the rank of a variable that counts through a nest of loops, none of whose counts is then zero


class Language(NamedTuple):
    """A template for each piece of a kernel. Blocks are indented, and then closed by `end`."""

    name: str
    head: str
    kernel: str
    parameter: str
    cluster: str
    variable: str
    pointer: str
    shared: str
    registers: str
    carve: str
    let: str
    do: str
    forever: str
    when: str
    otherwise: str
    end: str
    negation: str
    thread: str
    barriers: tuple[str, ...]  # by team
    fold: str


_C = Language(
    name="c",
    head='#include "lib/loop.cuh"',
    kernel='extern "C" __global__ void {cluster} __launch_bounds__{bounds} '
    "loop_program({pointers}int64* control, uint8* scratch, {words} scalars) {{",
    parameter="{0}* {1}, ",
    cluster="__cluster_dims__({0})",
    variable="{0} {1};",
    pointer="{0}* {1};",
    shared="__shared__ __align__(16) uint8 shared[{0}];",
    registers="{kind} {name}_items[{count}];\n{name} = {name}_items;",
    carve="carve<{kind}>({memory}, 0) + {offset}",
    let="const auto {0} = {1};",
    do="{0};",
    forever="while (true) {",
    when="if ({0}) {{",
    otherwise="else {",
    end="}",
    negation="!{0}",
    thread="{0}.x",
    barriers=("", "__syncwarp()", "__syncthreads()", "sync_grid<{blocks}, {clustered:d}>(control)"),
    fold="fold_{team}<{threads}, {blocks}, {clustered:d}>({function}, {arguments})",
)
# A line that starts with "@" goes ahead of the kernel.
_PYTHON = Language(
    name="python",
    head="from numba import cuda\nfrom numba.cuda import libdevice\n"
    "from numba.cuda.types import int8, int16, uint16\n"
    "from rawkern.numba_src.lib.base import *\n"
    "from rawkern.numba_src.lib.loop import *",
    kernel="def loop_program({pointers}control, scratch, scalars):{cluster}",
    parameter="{1}, ",
    cluster="\n    cluster_dims({0})",
    variable="",
    pointer="",
    shared="shared = carve(cuda.shared.array({0}, uint8, alignment=16), 0, uint8)",
    registers="{name} = carve(cuda.local.array({size}, uint8, alignment=16), 0, {kind})",
    carve="advance(carve({memory}, 0, {kind}), {offset})",
    let="{0} = {1}",
    do="{0}",
    forever="while True:",
    when="if {0}:",
    otherwise="else:",
    end="",
    negation="not {0}",
    thread="cuda.{0}.x",
    barriers=(
        "",
        "cuda.syncwarp()",
        "cuda.syncthreads()",
        "@sync_grid = make_sync_grid({blocks}, {clustered})\nsync_grid(control)",
    ),
    fold="@fold{at} = make_fold_{team}({function}, {kind}, {threads}, {blocks}, {clustered})\n"
    "fold{at}({arguments})",
)


class Speller:
    """Collects a kernel's lines. It takes a pointer for each of `memories`, and a word for each of `words`.

    A variable is `v3`, a part of an expression `t3`, and an array `m3`.
    """

    def __init__(self, bounds: Any, backend: str) -> None:
        """`bounds` has, by slot, those of the host's integers."""
        self._bounds, self._say = bounds, _C if backend == "cuda" else _PYTHON
        self.memories: list[Memory] = []
        self.words: list[Param | int] = []
        self._lines, self._declarations, self._ahead = list[str](), list[str](), dict[str, None]()
        self._depth, self._count = 1, 0
        self._names: dict[Var | Memory, str] = {}
        self._texts: dict[Expr, str] = {}  # within one statement
        self._ops: set[str] = set()

    # ---- Lines ----

    def _line(self, text: str) -> None:
        self._lines += ("    " * self._depth + line for line in text.splitlines())

    def _hoisted(self, text: str) -> str:
        """A template's last line. What is marked goes ahead of the kernel."""
        *marked, last = text.split("\n")
        self._ahead |= dict.fromkeys(it[1:] for it in marked)
        return last

    def _do(self, text: str) -> None:
        self._line(self._say.do.format(text))
        self._texts = {}

    @contextlib.contextmanager
    def _inside(self, opening: str) -> Iterator[None]:
        self._line(opening)
        self._texts, self._depth, start = {}, self._depth + 1, len(self._lines)
        yield
        self._line("pass" * (len(self._lines) == start and not self._say.end))
        self._texts, self._depth = {}, self._depth - 1
        self._line(self._say.end)

    def _when(self, truth: Expr) -> Any:
        return self._inside(self._say.when.format(self._text(truth)))

    def _break_if(self, truth: Expr) -> None:
        with self._when(truth):
            self._do("break")

    def _set(self, var: Var, value: Expr) -> None:
        self._do(f"{self._name(var)} = {self._text(value)}")

    def _held(self, value: Expr) -> Expr:
        """An integer that is worked out once."""
        if not value.args:
            return value
        self._set(var := Var(INT64, -1, value=value), value)
        return var

    def _name(self, it: Var | Memory) -> str:
        if it not in self._names:
            self._names[it] = name = f"{'v' if isinstance(it, Var) else 'm'}{len(self._names)}"
            if isinstance(it, Memory) and it.slot is not None:
                self.memories.append(it)
            else:
                template = self._say.variable if isinstance(it, Var) else self._say.pointer
                self._declarations.append(template.format(type_name(part_of(it.dtype)), name))
        return self._names[it]

    # ---- Expressions ----

    def _text(self, it: Expr) -> str:
        """A name or a literal. What it takes to work that out is printed first."""
        if isinstance(it, Var):
            return self._name(it)
        if it.op == "constant" or it.number is not None:
            return spell_constant(it.data if it.number is None else it.number, it.dtype, self._say.name)
        if it not in self._texts:
            if (simpler := self._simpler(it)) is not None:
                self._texts[it] = self._text(simpler)
            else:
                spelled, self._count = self._spelled(it), self._count + 1
                self._line(self._say.let.format(f"t{self._count}", spelled))
                self._texts[it] = f"t{self._count}"
        return self._texts[it]

    def _simpler(self, it: Expr) -> Expr | None:
        """An expression in terms of primitives."""
        if it.op == "call":
            _, graph, output = it.data
            nodes: list[Expr] = []
            for op, dtype, args, value in graph.nodes:
                nodes.append(
                    it.args[value]
                    if op == "input"
                    else make(op, dtype, tuple(nodes[at] for at in args), None if args else value)
                )
            return nodes[graph.outputs[output]]
        if it.op in ("min", "max"):
            return select(make("less", BOOL, it.args), *it.args[:: 1 if it.op == "min" else -1])
        if it.op not in ("floor_divide", "remainder"):
            return None
        (a, b), divides = it.args, it.op == "floor_divide"
        if (divisor := b.number or 0) > 0 and divisor & (divisor - 1) == 0:
            return (
                make("shift_right", INT64, (a, as_index(divisor.bit_length() - 1)))
                if divides
                else make("and", INT64, (a, b - 1))
            )
        (low, high), (least, most) = interval(a, self._bounds), interval(b, self._bounds)
        if low < 0 or (least < 1 and not (isinstance(a, Var) and a.rank == FLAT)):
            return ufunc(it.op, a, b)
        return _unsigned("quotient" if divides else "modulo", a, b, max(high, most))

    def _spelled(self, it: Expr) -> str:
        if isinstance(it, Param):
            self.words += [it] * (it not in self.words)
            return spell_word(f"scalars[{self.words.index(it)}]", it.dtype, self._say.name)
        if it.op == "load":
            return f"read({self._place(it.data[0], it.args, it.data[1])})"
        operands = list(map(self._text, it.args))
        if it.op == "bits":
            return spell_word(operands[0], it.data, self._say.name)
        if it.op == "sum":
            terms = [
                name if factor == 1 else f"{factor} * {name}"
                for name, factor in zip(operands, it.data, strict=False)
            ]
            return " + ".join(terms + [str(it.data[-1])] * bool(it.data[-1]))
        if it.op in ("times", "at_least_zero", "not"):
            return {"times": "{0} * {1}", "at_least_zero": "{0} >= 0", "not": self._say.negation}[
                it.op
            ].format(*operands)
        self._ops.add(it.op)
        return spell_primitive(it.op, it.dtype, operands, it.args[0].dtype, self._say.name)

    def _place(self, memory: Memory, index: Sequence[Expr], part: int) -> str:
        """A pointer and an offset. Neighbours differ only in the constant, which costs nothing."""
        offset = ZERO
        for at, stride in zip(index, memory.layout, strict=True):
            terms, fixed = terms_of(at)
            offset += summed(terms, 0) * stride + stride * fixed
        terms, fixed = terms_of(offset * len(memory.parts) + part)
        return f"{self._name(memory)}, {self._text(summed(terms, 0))}" + f" + {fixed}" * bool(fixed)


def _unsigned(op: str, a: Expr, b: Expr, bound: float) -> Expr:
    """A division of integers that are not negative, in 32 bits where those hold them."""
    dtype = UINT32 if bound < 2**32 else UINT64
    return converted(make(op, dtype, (converted(a, dtype), converted(b, dtype))), INT64)

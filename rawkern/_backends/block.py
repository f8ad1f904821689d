"""Prints an `rk.jit` program in either language, and compiles it. No text of the user's gets in."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from rawkern._backends.binary import Binary, Output
from rawkern._backends.compiler import backend_module, sources_digest
from rawkern._backends.printers import print_c, print_python, type_name
from rawkern._core.dtypes import DType, compute_dtype
from rawkern._jit.program import BlockProgram, Formula, Statement, walk
from rawkern._scalar.graph import Graph


class _Language(NamedTuple):
    """A template for each piece of a kernel. Blocks are indented, and then closed by `end`."""

    head: str
    kernel: str
    parameter: str
    registers: str
    pack: str
    types: str
    values: str
    result: str
    set: str
    each: str
    loop: str
    end: str
    barrier: str
    load: str
    store: str
    atomic_add: str
    reduce: str
    held: str


_C = _Language(
    head='#include "lib/block.cuh"',
    kernel='extern "C" __global__ void __launch_bounds__({threads}) '
    "block_program({pointers}{words} scalars) {{",
    parameter="{0}* p{1}, ",
    registers="{kind} {name}[{count}];",
    pack="Pack<{0}, {1}>",
    types="Tuple<{0}>",
    values="Tuple<{types}>{{{values}}}",
    result="result<{1}>({0})",
    set="{0} = {1};",
    each="#pragma unroll\nfor (int e = 0; e < {0}; e++) {{",
    loop="while ({0}) {{",
    end="}",
    barrier="__syncthreads();",
    load="load_items<{count}, {width}, {ragged:d}>({pointer}, {items}, {target});",
    store="store_items<{count}, {width}, {ragged:d}>({pointer}, {items});",
    atomic_add="add_items<{count}>({pointer}, {items}, {target});",
    reduce="__shared__ {kind} slots{at}[{warps}];\n"
    "reduce_items<{count}, {threads}>({combine}, {items}, slots{at}, {target});",
    held="(threadIdx.x < {0})",
)
# A line that starts with "@" goes ahead of the kernel.
_PYTHON = _Language(
    head="from numba import cuda\nfrom numba.cuda import libdevice\n"
    "from numba.cuda.types import Tuple, int8, int16, uint16\n"
    "from rawkern.numba_src.lib.base import *\n"
    "from rawkern.numba_src.lib.block import *",
    kernel="def block_program({pointers}scalars):",
    parameter="p{1}, ",
    registers="@Type_{name} = {kind}\n{name} = registers(Type_{name}, {count})",
    pack="Pack({0}, {1})",
    types="Tuple([{0}])",
    values="({values})",
    result="{0}[{1}]",
    set="{0} = {1}",
    each="for e in unrolled({0}):",
    loop="while {0}:",
    end="",
    barrier="cuda.syncthreads()",
    load="@load{at} = make_load_items({kind}, {count}, {width}, {ragged})\n"
    "load{at}({pointer}, {items}, {target})",
    store="@store{at} = make_store_items({kind}, {count}, {width}, {ragged})\nstore{at}({pointer}, {items})",
    atomic_add="@add{at} = make_add_items({kind}, {count})\nadd{at}({pointer}, {items}, {target})",
    reduce="@reduce{at} = make_reduce_items({combine}, {count}, {threads})\n"
    "reduce{at}({items}, carve(cuda.shared.array({warps}, {kind}), 0, {kind}), {target})",
    held="(cuda.threadIdx.x < {0})",
)


def _held_as(dtype: DType) -> str:
    return type_name(compute_dtype(dtype))


class _Printer:
    """Prints a program. A variable `v3` is an array of one thread's elements, and `f3` a device function."""

    def __init__(self, program: BlockProgram, backend: str) -> None:
        self.program, self.is_c = program, backend == "cuda"
        self.say, self.cuda = (_C, "") if self.is_c else (_PYTHON, "cuda.")
        self.runs, self.functions, self.statements = dict(program.runs), dict[Graph, str](), 0
        self.loads = {it.targets[0]: it.width for it in walk(program.statements) if it.op == "load"}

    def text(self) -> str:
        program, say = self.program, self.say
        targets = {target for it in walk(program.statements) if it.op != "store" for target in it.targets}
        body = "\n".join([*map(self._declare, sorted(targets)), *self._block(program.statements, False)])
        kernel = say.kernel.format(
            threads=program.threads,
            pointers="".join(say.parameter.format(type_name(it), at) for at, it in enumerate(program.arrays)),
            words=f"Array<int64, {program.word_count}>" if program.word_count else "Tuple<>",
        )
        lines = body.splitlines()
        ahead = [line.strip()[1:] for line in lines if line.lstrip().startswith("@")]
        inside = [f"    {line}" for line in lines if line.strip()[:1] not in ("", "@")]
        functions = [
            (print_c if self.is_c else print_python)(name, it) for it, name in self.functions.items()
        ]
        if not self.is_c:
            inside = inside or ["    pass"]
        return "\n".join([say.head, *functions, *ahead, kernel, *inside, say.end])

    def _count(self, length: int) -> int:
        return max(length // self.program.threads, 1)

    def _declare(self, number: int) -> str:
        _, dtype, length, _ = self.program.variables[number]
        width = self.loads.get(number)
        kind = self.say.pack.format(type_name(dtype), width) if width else _held_as(dtype)
        return self.say.registers.format(
            kind=kind, name=f"v{number}", count=self._count(length) // (width or 1)
        )

    def _element(self, number: int) -> str:
        """Element `e` of this thread's share of a variable."""
        kind, _, length, axis = self.program.variables[number]
        threads, run = self.program.threads, self.runs[length]
        if kind in ("program_id", "num_programs"):
            return f"int32({self.cuda}{'blockIdx' if kind == 'program_id' else 'gridDim'}.{'xyz'[axis]})"
        if kind == "held":
            return self.say.held.format(length) if length < threads else "boolean(1)"
        if kind == "position":
            within = f"{self.cuda}threadIdx.x * {run} + (e & {run - 1})"
            return f"int32((e & {-run}) * {threads} + {within})" if length > 1 else "int32(0)"
        at = "e" if length > 1 else "0"
        if width := self.loads.get(number):
            return f"v{number}[{at} >> {width.bit_length() - 1}][{at} & {width - 1}]"
        return f"v{number}[{at}]"

    def _function(self, graph: Graph) -> str:
        return self.functions.setdefault(graph, f"f{len(self.functions)}")

    def _call(self, formula: Formula) -> str:
        values = self.say.values.format(
            types=", ".join(map(type_name, formula.graph.inputs)),
            values="".join(f"{self._element(number)}, " for number in formula.variables),
        )
        return f"{self._function(formula.graph)}({values}, scalars)"

    def _nested(self, opening: str, lines: Sequence[str]) -> str:
        inner = "\n".join(lines).splitlines()
        return "\n".join([opening, *(f"    {line}" for line in inner), self.say.end])

    def _block(self, statements: Sequence[Statement], in_loop: bool) -> Iterator[str]:
        say = self.say
        for statement in statements:
            if statement.op == "barrier":
                yield say.barrier
            elif statement.op == "loop":
                condition = say.result.format(self._call(statement.formula), 0)
                yield self._nested(say.loop.format(condition), list(self._block(statement.body, True)))
            else:
                yield from self._statement(statement)
                if statement.op == "reduce" and in_loop and self.program.threads > 32:
                    yield say.barrier  # the next turn writes the same slots

    def _statement(self, statement: Statement) -> Iterator[str]:
        say, program, graph = self.say, self.program, statement.formula.graph
        self.statements += 1
        count, items = self._count(statement.length), f"items{self.statements}"
        results = [graph.nodes[output].dtype for output in graph.outputs]
        yield say.registers.format(
            kind=say.types.format(", ".join(map(type_name, results))), name=items, count=count
        )
        steps = [say.set.format(f"{items}[e]", self._call(statement.formula))]
        if statement.op == "assign":
            for at, target in enumerate(statement.targets):
                steps.append(say.set.format(f"v{target}[e]", say.result.format(f"{items}[e]", at)))
        yield self._nested(say.each.format(count), steps)
        if statement.op != "assign":
            yield getattr(say, statement.op).format(
                at=self.statements,
                count=count,
                width=statement.width,
                ragged=statement.ragged,
                items=items,
                target=f"v{statement.targets[0]}",
                pointer=f"p{statement.array}",
                threads=program.threads,
                warps=program.threads // 32,
                kind=type_name(results[0] if statement.combine else program.arrays[statement.array]),
                combine=statement.combine and self._function(statement.combine),
            )


def source_text(program: BlockProgram, backend: str) -> str:
    return _Printer(program, backend).text()


def cache_key(program: BlockProgram, backend: str) -> str:
    library = "lib/block.cuh" if backend == "cuda" else "lib/block.py"
    return repr(
        (
            sources_digest(backend, library),
            program.arrays,
            program.word_count,
            program.threads,
            source_text(program, backend),
        )
    )


def compile_kernel(program: BlockProgram, backend: str, arch: int, output: Output) -> Binary:
    module, text = backend_module(backend), source_text(program, backend)
    if backend == "cuda":
        return module.compile_source(text, "block_program", arch, output)
    return module.compile_text(
        text, "block_program", program.arrays, program.word_count, program.threads, arch, output
    )

"""A scalar graph as a device function, in CUDA C and in Python. No text of the user's gets in."""

import math
from collections.abc import Iterable
from typing import Any, TypeGuard

from rawkern._backends.compiler import sources_digest
from rawkern._core.dtypes import BOOL, FLOAT32, DType
from rawkern._scalar.graph import Graph, Node, from_word
from rawkern._scalar.primitives import ITERATIONS, PRIMITIVES


def type_name(dtype: DType) -> str:
    """The name of a dtype in the libraries of both languages."""
    return "boolean" if dtype == BOOL else dtype.name


def is_series(constant: object) -> TypeGuard[tuple[Any, ...]]:
    """Whether a kernel's constant is a tuple of graphs, or of tuples of dtypes."""
    return isinstance(constant, tuple) and any(isinstance(item, Graph | tuple) for item in constant)


def spell_word(word: str, dtype: DType, language: str) -> str:
    """The number whose bits a 64-bit word has."""
    kind = type_name(dtype)
    return f"from_bits<{kind}>({word})" if language == "c" else f"from_bits({kind}, {word})"


def spell_constant(bits: int, dtype: DType, language: str) -> str:
    value = from_word(bits, dtype)
    if math.isfinite(value) and (isinstance(value, float) or abs(value) < 2**31):
        return f"{type_name(dtype)}({int(value) if isinstance(value, bool) else value!r})"
    return spell_word(f"{bits % 2**64}ull" if language == "c" else str(bits), dtype, language)


def spell_primitive(op: str, dtype: DType, operands: Iterable[str], first: DType, language: str) -> str:
    """`first` is the type of the first operand."""
    spelling = getattr(PRIMITIVES[op], language)
    return f"{type_name(dtype)}({spelling.format(*operands, f='f' if first == FLOAT32 else '')})"


def _expression(node: Node, graph: Graph, language: str) -> str:
    if node.op == "input":
        return f"get<{node.value}>(values)" if language == "c" else f"values[{node.value}]"
    if node.op == "scalar":
        return spell_word(f"scalars[{node.value}]", node.dtype, language)
    if node.op == "constant":
        return spell_constant(node.value, node.dtype, language)
    operands = (f"v{arg}" for arg in node.args)
    return spell_primitive(node.op, node.dtype, operands, graph.nodes[node.args[0]].dtype, language)


def special_library(ops: Iterable[str], language: str) -> list[str]:
    """The line that brings in `lib/special`, if needed. Its digest thereby becomes part of the cache key."""
    if not any(op in ITERATIONS for op in ops):
        return []
    if language == "c":
        return [f'#include "lib/special.cuh"  // {sources_digest("cuda", "lib/special.cuh")}']
    return [f"from rawkern.numba_src.lib import special  # {sources_digest('numba', 'lib/special.py')}"]


def print_c(name: str, graph: Graph) -> str:
    results = ", ".join(type_name(graph.nodes[output].dtype) for output in graph.outputs)
    lines = [
        *special_library((it.op for it in graph.nodes), "c"),
        "constexpr struct {",
        "    template <class Values, class Scalars>",
        f"    DEVICE Tuple<{results}> operator()(const Values& values, const Scalars& scalars) const {{",
        *(
            f"        const auto v{at} = {_expression(node, graph, 'c')};"
            for at, node in enumerate(graph.nodes)
        ),
        f"        return {{{', '.join(f'v{output}' for output in graph.outputs)}}};",
        "    }",
        f"}} {name} = {{}};",
    ]
    return "\n".join(lines)


def print_python(name: str, graph: Graph) -> str:
    lines = [
        *special_library((it.op for it in graph.nodes), "python"),
        "@device",
        f"def {name}(values, scalars):",
        *(f"    v{at} = {_expression(node, graph, 'python')}" for at, node in enumerate(graph.nodes)),
        f"    return ({''.join(f'v{output}, ' for output in graph.outputs).rstrip()})",
    ]
    return "\n".join(lines)

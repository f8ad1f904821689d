"""A scalar graph as a device function, in CUDA C and in Python. No text of the user's gets in."""

import math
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


def _expression(node: Node, graph: Graph, language: str) -> str:
    kind = type_name(node.dtype)
    if node.op == "input":
        return f"get<{node.value}>(values)" if language == "c" else f"values[{node.value}]"
    if node.op in ("scalar", "constant"):
        word = f"scalars[{node.value}]"
        if node.op == "constant":
            value = from_word(node.value, node.dtype)
            if math.isfinite(value) and (isinstance(value, float) or abs(value) < 2**31):
                return f"{kind}({int(value) if isinstance(value, bool) else value!r})"
            word = f"{node.value % 2**64}ull" if language == "c" else str(node.value)
        return f"from_bits<{kind}>({word})" if language == "c" else f"from_bits({kind}, {word})"
    suffix = "f" if graph.nodes[node.args[0]].dtype == FLOAT32 else ""
    spelling = getattr(PRIMITIVES[node.op], language)
    return f"{kind}({spelling.format(*(f'v{arg}' for arg in node.args), f=suffix)})"


def _library(graph: Graph, language: str) -> list[str]:
    """The line that brings in `lib/special`, if needed. Its digest thereby becomes part of the cache key."""
    if not any(node.op in ITERATIONS for node in graph.nodes):
        return []
    if language == "c":
        return [f'#include "lib/special.cuh"  // {sources_digest("cuda", "lib/special.cuh")}']
    return [f"from rawkern.numba_src.lib import special  # {sources_digest('numba', 'lib/special.py')}"]


def print_c(name: str, graph: Graph) -> str:
    results = ", ".join(type_name(graph.nodes[output].dtype) for output in graph.outputs)
    lines = [
        *_library(graph, "c"),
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
        *_library(graph, "python"),
        "@device",
        f"def {name}(values, scalars):",
        *(f"    v{at} = {_expression(node, graph, 'python')}" for at, node in enumerate(graph.nodes)),
        f"    return ({''.join(f'v{output}, ' for output in graph.outputs).rstrip()})",
    ]
    return "\n".join(lines)

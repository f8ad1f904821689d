"""Which of ONNX's node tests are run, and the table of them in docs/onnx.md."""

import collections
import functools
import warnings
from typing import NamedTuple

import onnx
from onnx.backend.test.case.test_case import TestCase
from onnx.backend.test.loader import load_model_tests
from onnx_adapter import FAMILIES, OPERATORS

from rawkern._core import dtypes

FAMILY_OF = {operator: family for family, operators in FAMILIES.items() for operator in operators}


class Case(NamedTuple):
    test: TestCase
    family: str | None  # None for an operator that the adapter lacks
    left_out: str | None  # the reason


def _obstacle(test):
    graph = test.model.graph
    for value in (*graph.input, *graph.output):
        if not value.type.HasField("tensor_type"):
            return "a sequence or an optional value"
        if onnx.helper.tensor_dtype_to_np_dtype(value.type.tensor_type.elem_type) not in dtypes.ALL:
            is_string = value.type.tensor_type.elem_type == onnx.TensorProto.STRING
            return "strings" if is_string else "8-bit or 4-bit floats, or 4-bit or 2-bit integers"
    if missing := sorted({node.op_type for node in graph.node} - set(OPERATORS)):
        return f"an expansion that needs {' and '.join(missing)}"
    return None


@functools.cache
def cases():
    """By name, in order. ONNX computes them all first, which takes some seconds."""
    with warnings.catch_warnings(action="ignore"):
        tests = {test.name: test for test in load_model_tests(kind="node")}
    found = {}
    for name, test in sorted(tests.items()):
        operator = tests[name.partition("_expanded")[0]].model.graph.node[0].op_type
        found[name] = Case(test, FAMILY_OF.get(operator), _obstacle(test))
    return found


def mapped(family):
    return [case.test for case in cases().values() if case.family == family and not case.left_out]


def table():
    rows = ["| Operator | Passed | Expanded, passed | Left out | Reason |", "|---|--:|--:|--:|---|"]
    for family in (*FAMILIES, "all"):
        own = [case for case in cases().values() if case.family and family in (case.family, "all")]
        expanded = collections.Counter("_expanded" in case.test.name for case in own if not case.left_out)
        reasons = collections.Counter(case.left_out for case in own if case.left_out)
        why = "; ".join(f"{reason} ({count})" for reason, count in reasons.most_common()) * (family != "all")
        rows.append(f"| {family} | {expanded[False]} | {expanded[True]} | {reasons.total()} | {why} |")
    return "\n".join(rows)

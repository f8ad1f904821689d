"""What can be proved of a block's values within each aligned group of `width` neighbours."""

import math
from collections.abc import Sequence
from typing import NamedTuple

from rawkern._core.dtypes import BOOL, INT8, INTEGERS, DType, is_float
from rawkern._jit.program import Formula, Statement, Variable, walk
from rawkern._scalar.graph import Node

DIVISOR = 16  # no vector has more elements


class Fact(NamedTuple):
    """The values of a group are `first + step * j`, where `first` is a multiple of `multiple`.

    A step of None says nothing. A step of 1 has an aligned `first`, so no integer type wraps in a group.
    """

    step: int | None
    multiple: int = 1
    value: int | None = None


UNKNOWN, UNIFORM = Fact(None), Fact(0)


def fact_of_word(word: int, dtype: DType) -> Fact:
    """What a kernel may assume of a run-time scalar. Few cases, as each may be another compile.

    A comparison with a Python int comes with an int8 that is 0 unless the int is out of range.
    """
    if dtype not in INTEGERS:
        return UNIFORM
    is_known = word == (0 if dtype == INT8 else 1)
    return Fact(0, 1 if word % DIVISOR else DIVISOR, word if is_known else None)


def _meet(a: Fact, b: Fact) -> Fact:
    if a.step != b.step:
        return UNKNOWN
    return Fact(a.step, math.gcd(a.multiple, b.multiple), a.value if a.value == b.value else None)


class Alignment:
    def __init__(
        self,
        variables: Sequence[Variable],
        statements: Sequence[Statement],
        words: Sequence[Fact],
        width: int,
    ) -> None:
        self._words, self._width, self._variables = words, width, variables
        self._assigned: dict[int, Fact] = {}
        # A loop's variables start from the best case, and fall to what every turn keeps.
        assignments, last = [it for it in walk(statements) if it.op == "assign"], None
        while last != self._assigned:
            last = self._assigned.copy()
            for statement in assignments:
                for target, fact in zip(statement.targets, self.of(statement.formula), strict=True):
                    self._assigned[target] = _meet(self._assigned.get(target, fact), fact)

    def of(self, formula: Formula) -> list[Fact]:
        facts: list[Fact] = []
        for node in formula.graph.nodes:
            if node.op == "input":
                fact = self._of_variable(formula.variables[node.value])
            else:
                fact = self._of_node(node, [facts[arg] for arg in node.args])
            if is_float(node.dtype) or node.dtype == BOOL:
                fact = UNIFORM if fact.step == 0 else UNKNOWN
            is_sound = fact.step == 0 or (fact.step == 1 and fact.multiple >= self._width)
            facts.append(fact if is_sound else UNKNOWN)
        return [facts[output] for output in formula.graph.outputs]

    def _of_variable(self, number: int) -> Fact:
        variable = self._variables[number]
        if variable.kind == "position":
            return Fact(1, self._width) if variable.length > 1 else Fact(0, DIVISOR)
        is_uniform = variable.length == 1 or variable.kind == "held"
        return self._assigned.get(number, UNIFORM if is_uniform else UNKNOWN)

    def _of_node(self, node: Node, operands: list[Fact]) -> Fact:
        if node.op == "constant":
            return Fact(0, math.gcd(node.value, DIVISOR), node.value)
        if node.op == "scalar":
            return self._words[node.value]
        a, b = operands[0], operands[-1]
        if node.op == "convert":
            return a
        if a.step is None or b.step is None:
            return UNKNOWN
        if node.op in ("add", "subtract"):
            return Fact(a.step + (b.step if node.op == "add" else -b.step), math.gcd(a.multiple, b.multiple))
        if node.op == "multiply" and 1 in (a.value, b.value):
            return b if a.value == 1 else a
        if node.op == "multiply" and a.step == b.step == 0:
            return Fact(0, math.gcd(a.multiple * b.multiple, DIVISOR))
        if node.op == "select":
            return _meet(operands[1], b) if a.step == 0 else UNKNOWN
        # An aligned bound falls between two groups.
        if (node.op, a.step, b.step) in (("less", 1, 0), ("less_equal", 0, 1)):
            return UNIFORM if min(a.multiple, b.multiple) >= self._width else UNKNOWN
        return UNIFORM if all(operand.step == 0 for operand in operands) else UNKNOWN

"""What can be proved of a block's values within each aligned group of neighbours, and so of its vectors."""

import functools
import math
from typing import NamedTuple

from rawkern._core.dtypes import BOOL, INT8, INTEGERS, DType, is_float
from rawkern._jit.formulas import Read, reachable, read_of
from rawkern._jit.lowering.draft import Draft, Fact
from rawkern._jit.program import Statement, Statements, walk
from rawkern._scalar.graph import Node

DIVISOR = 16  # no vector has more elements
UNKNOWN, UNIFORM = Fact(None), Fact(0)


def fact_of_word(word: int, dtype: DType, has_tiles: bool) -> Fact:
    """What a kernel may assume of a run-time scalar. Few cases, as each may be another compile.

    A comparison with a Python int comes with an int8 that is 0 unless the int is out of range.
    """
    if dtype not in INTEGERS:
        return UNIFORM
    is_known, multiple = word == (0 if dtype == INT8 else 1), math.gcd(word, DIVISOR)
    least = 4 if has_tiles else DIVISOR
    return Fact(0, multiple if multiple >= least else 1, word if is_known else None, has_tiles and word > 0)


def _meet(a: Fact, b: Fact) -> Fact:
    if a.step != b.step:
        return UNKNOWN
    return Fact(a.step, math.gcd(a.multiple, b.multiple), a.value if a.value == b.value else None)


class Alignment:
    """The facts of formulas, for groups of `width` along either axis."""

    def __init__(self, draft: Draft, statements: Statements, width: int) -> None:
        self._draft, self._width = draft, width
        self._assigned: dict[tuple[int, int], Fact] = {}
        # A loop's variables start from the best case, and fall to what every turn keeps.
        listed = list(walk(statements))
        unknown = {
            it.target for it in listed if it.op != "assign" or is_float(draft.variables[it.target].dtype)
        }
        assignments = [it for it in listed if it.target not in unknown]
        last = None
        while last != self._assigned:
            last = self._assigned.copy()
            for statement in assignments:
                for axis in (0, 1):
                    fact, key = self.of(statement.terms[0], axis), (statement.target, axis)
                    self._assigned[key] = _meet(self._assigned.get(key, fact), fact)

    def of(self, term: int, axis: int) -> Fact:
        facts: dict[int, Fact] = {}
        for at in reachable(self._draft.listed, [term]):
            node = self._draft.listed[at]
            read = read_of(node)
            fact = self._of_read(read, axis) if read else self._of_node(node, [facts[it] for it in node.args])
            if is_float(node.dtype) or node.dtype == BOOL:
                fact = UNIFORM if fact.step == 0 else UNKNOWN
            is_sound = fact.step == 0 or (fact.step == 1 and fact.multiple >= self._width)
            facts[at] = fact if is_sound else UNKNOWN
        return facts[term]

    def _of_read(self, read: Read, axis: int) -> Fact:
        variable, own_axis = self._draft.variables[read.variable], axis ^ read.flipped
        if variable.kind == "position" and own_axis == 1:
            return Fact(1, self._width)
        return self._assigned.get(
            (read.variable, own_axis), UNIFORM if variable.shape[own_axis] == 1 else UNKNOWN
        )

    def _of_node(self, node: Node, operands: list[Fact]) -> Fact:
        if node.op == "constant":
            return Fact(0, math.gcd(node.value, DIVISOR), node.value, node.value > 0)
        if node.op == "scalar":
            return self._draft.target.words[node.value]
        a, b = operands[0], operands[-1]
        if node.op == "convert":
            return a._replace(is_positive=False)
        if node.op == "remainder":  # of its second operand by its third. It wraps between two groups.
            dividend = operands[1]
            return Fact(dividend.step, math.gcd(dividend.multiple, b.multiple)) if b.is_positive else a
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


class Vector(NamedTuple):
    """The axis along which an access has consecutive addresses, if any, and its widest aligned vector."""

    axis: int | None
    width: int


class Vectors:
    """Answers for the accesses among some statements."""

    def __init__(self, draft: Draft, statements: Statements) -> None:
        self._draft = draft
        self._alignment = functools.cache(functools.partial(Alignment, draft, statements))
        self.widest = functools.cache(self._widest)

    def _widest(self, access: Statement) -> Vector:
        dtype, align = self._draft.target.arrays[access.array]
        for axis in (it for it in (1, 0) if access.shape[it] > 1):
            width = max(min(align // dtype.itemsize, access.shape[axis]), 1)
            while width and self._alignment(width).of(access.terms[0], axis).step != 1:
                width //= 2
            if width:
                return Vector(axis, width)
        return Vector(None, 1)

    def is_ragged(self, access: Statement, axis: int, width: int) -> bool:
        """Whether a vector's mask may be partly true."""
        return width > 1 and self._alignment(width).of(access.terms[1], axis).step != 0

    def divides(self, divisor: int, scalar: int) -> bool:
        return self._alignment(1).of(scalar, 1).multiple % divisor == 0

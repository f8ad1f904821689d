"""Offsets modulo a block's length, which show that a loop gives an address to one element on every turn."""

from collections import defaultdict

from rawkern._core.dtypes import INT32, INT64, UINT32, UINT64
from rawkern._jit.formulas import reachable
from rawkern._jit.layout import SCALAR
from rawkern._jit.lowering.draft import Draft
from rawkern._jit.program import Statements, targets_in, walk

Sum = dict[int, int]  # the factor of each node that is no sum itself
_ONE = -1  # in a Sum, its constant
_WIDE = (INT32, INT64, UINT32, UINT64)  # these wrap by a multiple of any block's length


class Residues:
    """Formulas as sums modulo `length`. A variable that moves by its multiples counts as its first value."""

    def __init__(self, draft: Draft, statements: Statements, length: int) -> None:
        self._draft, self._length, self._steady = draft, length, dict[int, Sum]()
        self._changing = targets_in(it for it in walk(statements) if it.op == "loop")
        values = defaultdict[int, list[int]](list)
        for it in walk(statements):
            if it.op == "assign" and draft.variables[it.target].dtype in _WIDE:
                values[draft.value_of(it.target)].append(it.terms[0])
        for read, (first, *later) in values.items():
            if all(self._sum(it) == {read: 1} for it in later):
                self._steady[read] = self._sum(first)

    def is_fixed(self, offset: int) -> bool:
        """Whether it is an element's place in a row of `length`, plus a number that no loop changes."""
        moving = [(at, it) for at, it in self._sum(offset).items() if at != _ONE and not self._is_still(at)]
        if len(moving) != 1 or moving[0][1] % 2 == 0 or not (read := self._draft.bare_read(moving[0][0])):
            return False
        variable = self._draft.variables[read.variable]
        return variable.kind == "position" and variable.shape == (1, self._length)

    def _is_still(self, node: int) -> bool:
        variables = self._draft.variables_of(node)
        return all(self._draft.variables[it].shape == SCALAR and it not in self._changing for it in variables)

    def _sum(self, term: int) -> Sum:
        nodes, sums = self._draft.listed, dict[int, Sum]()
        for at in reachable(nodes, [term]):
            op, dtype, args, value = nodes[at]
            operands, parts = [sums[it] for it in args], [({at: 1}, 1)]
            if not {dtype, *(nodes[it].dtype for it in args)}.issubset(_WIDE):
                pass
            elif op == "constant":
                parts = [({_ONE: 1}, value)]
            elif at in self._steady:
                parts = [(self._steady[at], 1)]
            elif op in ("convert", "add", "subtract"):
                parts = list(zip(operands, (1, -1 if op == "subtract" else 1), strict=False))
            elif op == "multiply":
                pairs = (operands, operands[::-1])
                parts = [(a, b.get(_ONE, 0)) for a, b in pairs if b.keys() <= {_ONE}][:1] or parts
            keys = {key for part, _ in parts for key in part}
            factors = {key: sum(it.get(key, 0) * by for it, by in parts) % self._length for key in keys}
            sums[at] = {key: it for key, it in factors.items() if it}
        return sums[term]

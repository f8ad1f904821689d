"""Proving facts about indices, by Fourier-Motzkin elimination.

A fact is an integer that is at least zero. A proof may lean on the present values of the host's numbers.
It then leaves a guard: a fact about those alone, which every later launch checks.
"""

import math
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, TypeAlias

from rawkern._core.dtypes import INT64
from rawkern._loops.expressions import (
    Expr,
    Index,
    Var,
    as_index,
    facts_of,
    interval,
    make,
    negated,
    summed,
    terms_of,
)

MAX_CASES, MAX_ROWS = 32, 300  # past these a proof is given up
_Row: TypeAlias = tuple[dict[Expr, int], int]


class Prover:
    def __init__(self, table: Sequence[Any]) -> None:
        self.table = table
        self.guards: dict[Expr, None] = {}
        self.facts: list[Expr] = []  # those that hold where the reader now is
        self._answers: dict[frozenset[Expr], bool] = {}

    def value(self, index: Expr) -> int:
        """The present value of an integer that is on the host."""
        return interval(index, self.table)[0]

    def decide(self, index: Expr) -> bool:
        """Whether an integer that is on the host is at least zero. The answer is guarded."""
        holds = self.value(index) >= 0
        if index.number is None:
            self.guards[index if holds else -1 - index] = None
        return holds

    def proves(self, index: Index) -> bool:
        """Whether an integer is sure to be at least zero."""
        index = as_index(index)
        if index.is_on_host:
            return self.value(index) >= 0 and self.decide(index)
        return self.refutes([-1 - index], self._about(index))

    def _about(self, index: Expr) -> list[Expr]:
        """The facts that bear on an integer."""
        variables, count = set(index.free), -1
        while count < len(variables):
            count = len(variables)
            variables.update(*[it.count.free for it in variables if it.count])
            variables.update(*[it.free for it in self.facts if not variables.isdisjoint(it.free)])
        return [it for it in self.facts if not variables.isdisjoint(it.free)]

    def same(self, a: Expr, b: Expr) -> bool:
        if (apart := a - b).is_on_host and self.value(apart):
            return False
        return self.proves(apart) and self.proves(-apart)

    def least(self, a: Expr, b: Index) -> Expr:
        b = as_index(b)
        return a if self.proves(b - a) else b if self.proves(a - b) else make("min", INT64, (a, b))

    def most(self, a: Expr, b: Index) -> Expr:
        b = as_index(b)
        return a if self.proves(a - b) else b if self.proves(b - a) else make("max", INT64, (a, b))

    def refutes(self, claims: Iterable[Expr], facts: Sequence[Expr] = ()) -> bool:
        """Whether some integers cannot all be at least zero."""
        key = frozenset((*claims, *facts))
        if key not in self._answers:
            guards: list[Expr] = []
            cases = list(zip(range(MAX_CASES + 1), self._cases(list(key), set()), strict=False))
            self._answers[key] = len(cases) <= MAX_CASES and all(
                self._eliminate(it, guards) for _, it in cases
            )
            if self._answers[key]:
                self.guards |= dict.fromkeys(guards)
        return self._answers[key]

    def _cases(self, facts: list[Expr], known: set[Expr]) -> Iterator[list[Expr]]:
        """Add what each term says of itself. A minimum, a maximum or a choice makes two cases."""
        for fact in facts:  # which grow
            for term in terms_of(fact)[0].keys() - known:
                known.add(term)
                first, *others = [[]] if term.is_on_host else self._meanings(term)
                for other in others:
                    yield from self._cases(facts + other, known.copy())
                facts += first
        yield facts

    def _meanings(self, term: Expr) -> list[list[Expr]]:
        if isinstance(term, Var) and term.count:
            return [[term, term.count - 1 - term]]
        if term.op in ("min", "max"):
            a, b = term.args
            lead = b - a if term.op == "min" else a - b
            return [[term - a, a - term, lead], [term - b, b - term, -1 - lead]]
        if term.op == "select":
            truth, a, b = term.args
            return [[term - a, a - term, *facts_of(truth)], [term - b, b - term, *facts_of(negated(truth))]]
        if term.op in ("floor_divide", "remainder") and (divisor := term.args[1]).is_on_host:
            if term.op == "remainder" and self.decide(divisor - 1):
                return [[term, divisor - 1 - term]]
            if term.op == "floor_divide" and (divisor.number or 0) > 0:
                return [[rest := term.args[0] - term * divisor, divisor - 1 - rest]]
        if term.op == "times" and all(self.refutes([-1 - it]) for it in term.args):
            return [[term]]
        if term.has_fixed_range:
            low, high = interval(term, self.table)
            return [[term - low, high - term] if high - low < math.inf else []]
        return [[]]

    def _eliminate(self, facts: list[Expr], guards: list[Expr]) -> bool:
        """Whether the facts contradict each other, if need be by a guard, which is then added."""
        rows = list(map(terms_of, facts))
        while len(rows) <= MAX_ROWS:
            rows = _tightened(rows)
            if any(not terms and offset < 0 for terms, offset in rows):
                return True
            signs: dict[Expr, list[int]] = {}
            for terms, _ in rows:
                for term, factor in terms.items():
                    if not term.is_on_host:
                        signs.setdefault(term, [0, 0])[factor > 0] += 1
            if not signs:
                broken = [it for it in (summed(*row) for row in rows) if self.value(it) < 0]
                guards += [-1 - min(broken, key=self.value)] if broken else []
                return bool(broken)
            rows = _without(min(signs, key=lambda it: (math.prod(signs[it]), it.rank)), rows)
        return False


def _tightened(rows: list[_Row]) -> list[_Row]:
    """Divide each row by its factors' common divisor, as the terms are integers, and keep the strongest."""
    best: dict[frozenset[tuple[Expr, int]], int] = {}
    for terms, offset in rows:
        divisor = math.gcd(*terms.values()) or 1
        key = frozenset([(term, factor // divisor) for term, factor in terms.items() if factor])
        best[key] = min(best.get(key, offset // divisor), offset // divisor)
    return [(dict(key), offset) for key, offset in best.items()]


def _without(term: Expr, rows: list[_Row]) -> list[_Row]:
    """What the rows say of the other terms: each lower bound on `term` is at most each upper bound."""
    kept = [row for row in rows if term not in row[0]]
    uppers = [row for row in rows if row[0].get(term, 0) < 0]
    for lower, offset in (row for row in rows if row[0].get(term, 0) > 0):
        for upper, other in uppers:
            a, b = -upper[term], lower[term]
            terms = {it: a * lower.get(it, 0) + b * upper.get(it, 0) for it in lower.keys() | upper.keys()}
            kept.append((terms, a * offset + b * other))
    return kept

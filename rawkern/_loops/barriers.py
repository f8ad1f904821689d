"""Where a team's threads must wait for each other: between two uses of an element, of which one writes."""

from collections.abc import Sequence
from typing import TypeAlias

from rawkern._loops.dependence import in_another_turn, may_meet, moved
from rawkern._loops.expressions import Var
from rawkern._loops.proofs import Prover
from rawkern._loops.statements import (
    Access,
    If,
    Jump,
    Loop,
    Point,
    Statement,
    Store,
    accesses,
    assigned_in,
    own_accesses,
)
from rawkern._loops.teams import Schedule, Team, folds_of

# Accesses, each with whether the team's first thread alone makes it.
Pending: TypeAlias = frozenset[tuple[Access, bool]]
_NONE = Pending()


class Barriers:
    """`before` has the statements that a barrier goes ahead of, each with its team."""

    def __init__(self, block: Sequence[Statement], schedule: Schedule, prover: Prover) -> None:
        self.schedule, self._prover = schedule, prover
        self.before: set[tuple[Statement, Team]] = set()
        self._leaving: list[Pending] = []  # at the jumps of the innermost loop
        self._block(block, schedule.geometry.team, _NONE)

    def _block(self, block: Sequence[Statement], team: Team, pending: Pending) -> Pending:
        """Returns the accesses since the last barrier."""
        for statement in block if team is not Team.THREAD else ():
            pending = self._statement(statement, team, pending)
        return pending

    def _statement(self, it: Statement, team: Team, pending: Pending) -> Pending:
        deal = self.schedule.deals[it, team] if isinstance(it, Loop) else None
        is_first = isinstance(it, Store) or bool(deal and not deal.counters and deal.team is Team.THREAD)
        own = Pending(
            (access, is_first) for access in (accesses([it]) if isinstance(it, Loop) else own_accesses(it))
        )
        # After a swap, one pointer shows what was reached through another.
        is_swap = isinstance(it, Point) and any(a.memory in it.pointers for a, _ in pending)
        if (it, team) in self.before or is_swap or self._clash(pending, own):
            self.before.add((it, team))
            pending = _NONE
        if isinstance(it, If):
            return self._block(it.body, team, pending | own) | self._block(it.otherwise, team, pending | own)
        if isinstance(it, Jump):
            self._leaving.append(pending)
            return _NONE
        if deal:
            self._turns(deal.body, deal.counters, deal.team)
            return _NONE if folds_of(deal.body) else pending | own  # joining a fold is a barrier too
        return pending | (self._turns(it.body, [it.counter], team) if isinstance(it, Loop) else own)

    def _turns(self, body: Sequence[Statement], counters: Sequence[Var], team: Team) -> Pending:
        """A loop's body, at first with nothing pending and then with what a turn leaves."""
        outer, left = self._leaving, _NONE
        for _ in range(2 if team is not Team.THREAD else 0):
            self._leaving = []
            ends = self._block(body, team, left).union(*self._leaving)
            earlier = in_another_turn({*counters, *assigned_in(body)})
            left = Pending((moved(access, earlier), is_first) for access, is_first in ends)
        self._leaving = outer
        return left

    def _clash(self, pending: Pending, own: Pending) -> bool:
        return any(
            not (first and second) and may_meet(self._prover, a, b)
            for a, first in pending
            for b, second in own
        )

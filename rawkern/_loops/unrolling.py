"""Running several of a thread's turns at once, so that all their loads are in flight together.

The compilers cannot do this, as they do not know that the turns are independent.
"""

from collections.abc import Sequence

from rawkern._loops.expressions import Expr, Substitution, Var
from rawkern._loops.statements import (
    Fold,
    If,
    Set,
    Statement,
    Store,
    accesses,
    assigned_in,
    declared_in,
    substituted,
)

MAX_COPIES, MAX_OPERATIONS = 4, 160  # of a body, and in all its copies


def copies_for(body: Sequence[Statement], rounds: float, operations: int) -> int:
    """How many turns to run at once. A body must not branch, nor load what it may have stored."""
    stored: list[Store] = []
    for it in body:
        loads = (access.memory for access in accesses([it]) if not access.writes)
        if not isinstance(it, Set | Fold | Store) or any(
            each.may_alias(store.memory) for each in loads for store in stored
        ):
            return 1
        stored += [it] if isinstance(it, Store) else []
    return max(min(MAX_COPIES, int(rounds), MAX_OPERATIONS // max(operations, 1)), 1)


def together(body: Sequence[Statement], turns: Sequence[tuple[Substitution, Expr]]) -> list[Statement]:
    """All the turns' values, and then their stores and folds. Each has counters, and whether it counts."""
    early, late, own = list[Statement](), list[Statement](), declared_in(body)

    def held(value: Expr) -> Var:
        early.append(Set(var := Var(value.dtype, -1), value))
        return var

    for counters, counts in turns:
        effects: list[Statement] = []
        renamed = Substitution({it: Var(it.dtype, -1) for it in assigned_in(body) if it in own})
        for it in substituted(substituted(body, renamed), counters):
            if isinstance(it, Store):
                effects.append(Store(it.memory, it.index, tuple(map(held, it.values))))
            elif isinstance(it, Fold) and it.var in assigned_in(body) - own:
                effects.append(Fold(it.var, it.op, held(it.value)))
            else:
                early.append(it)
        late.append(If(counts, effects))
    return early + late

"""Which statements, and which turns of a loop, may touch the same element."""

from collections.abc import Collection, Iterable, Sequence

from rawkern._loops.expressions import Expr, Substitution, Var, terms_of
from rawkern._loops.proofs import Prover
from rawkern._loops.statements import (
    Access,
    Check,
    Fold,
    Jump,
    Loop,
    Point,
    Set,
    Statement,
    accesses,
    assigned_in,
    declared_in,
    holds,
    jumps_in,
    substituted,
    used_in,
    walk,
)


def may_meet(prover: Prover, a: Access, b: Access, given: Sequence[Expr] = ()) -> bool:
    """Whether one may write an element that the other uses, where the integers `given` are at least zero."""
    if not (a.writes or b.writes) or not a.memory.may_alias(b.memory):
        return False
    if a.memory is not b.memory:
        return True
    gaps = [x - y for x, y in zip(a.index, b.index, strict=True)]
    if any(gap.number for gap in gaps):
        return False
    return not prover.refutes([*gaps, *(-gap for gap in gaps), *given])


def in_another_turn(variables: Collection[Var]) -> Substitution:
    """Gives each of the variables a twin, whose value is unrelated."""
    twins = {var: Var(var.dtype, var.rank + 2**20) for var in variables}
    change = Substitution(twins)
    for var, twin in twins.items():
        twin.count = var.count and change(var.count)
    return change


def moved(access: Access, change: Substitution) -> Access:
    return access._replace(index=tuple(map(change, access.index)))


def is_independent(prover: Prover, loop: Loop) -> bool:
    """Whether a loop's turns may run at once. They may share only variables that they all fold into."""
    counter, body = loop.counter, loop.body
    if counter.count is None or "break" in jumps_in(body) or holds(body, Point):
        return False
    own, used, ops = declared_in(body), used_in(body), dict[Var, str]()
    for it in walk(body):
        if not isinstance(it, Set | Fold) or it.var in own:
            continue
        if isinstance(it, Set) or it.var in used or ops.setdefault(it.var, it.op) != it.op:
            return False
    varying = assigned_in(body)
    if counter.count.is_on_host and prover.value(counter.count) < 2:  # a proof must not rest on that
        body = substituted(body, Substitution({counter: (unbounded := Var(counter.dtype, counter.rank))}))
        counter = unbounded
        varying = assigned_in(body)
    other = in_another_turn({counter, *varying})
    twin = other(counter)
    shared = [it for it in accesses(body) if it.memory not in own]
    for store in (it for it in shared if it.writes):
        for access in (it for it in shared if it.memory.may_alias(store.memory)):
            if not _follows_counter(store, access, counter, varying):
                for first, second in ((store, access), (access, store)):
                    if may_meet(prover, first, moved(second, other), [twin - 1 - counter]):
                        return False
    return True


def _follows_counter(a: Access, b: Access, counter: Var, varying: set[Var]) -> bool:
    """The usual proof, and a quick one: along some axis, each turn has an index of its own."""
    for x, y in zip(a.index, b.index, strict=True) if a.memory is b.memory else ():
        terms = terms_of(x)[0]
        others = (it.free for it in terms if it is not counter)
        if x is y and counter in terms and all(counter not in it and it.isdisjoint(varying) for it in others):
            return True
    return False


def commute(prover: Prover, first: Iterable[Statement], second: Iterable[Statement]) -> bool:
    """Whether some statements may go ahead of the loop before them."""
    a, b = list(first), list(second)
    if holds(a + b, Jump, Point) or holds(b, Check) or (holds(a, Check) and not is_hidden(b)):
        return False
    for one, other in ((a, b), (b, a)):
        if not assigned_in(one).isdisjoint(used_in(other) | assigned_in(other)):
            return False
        if any(it.memory in declared_in(one) for it in accesses(other)):
            return False
    later = accesses(b)
    return not any(may_meet(prover, x, y) for x in accesses(a) for y in later)


def is_hidden(block: Iterable[Statement]) -> bool:
    """Whether it changes no array that the caller can see."""
    return not any(root.slot is not None for it in accesses(block) if it.writes for root in it.memory.roots)

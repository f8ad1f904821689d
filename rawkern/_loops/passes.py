"""The passes that find a loop's parallelism, and keep values out of memory.

Each rewrite is made on trial, and kept if the loop that it gives has independent turns.
"""

from collections.abc import Iterator
from dataclasses import replace

from rawkern._core.dtypes import part_of
from rawkern._loops.dependence import commute, is_hidden, is_independent, may_meet
from rawkern._loops.expressions import ZERO, Expr, Substitution, Var, at_least_zero, constant
from rawkern._loops.formulas import identity, rounded
from rawkern._loops.proofs import Prover
from rawkern._loops.statements import (
    Access,
    Check,
    Declare,
    Fold,
    If,
    Jump,
    Loop,
    Memory,
    Point,
    Set,
    Statement,
    Store,
    accesses,
    assigned_in,
    blocks_of,
    declared_in,
    holds,
    jumps_in,
    own_accesses,
    reads_of,
    substituted,
    walk,
    with_blocks,
)

Block = list[Statement]


class Optimiser:
    def __init__(self, prover: Prover, ranks: Iterator[int]) -> None:
        self._prover, self._ranks = prover, ranks

    def run(self, block: Block) -> Block:
        return without_dead(self._block(without_dead(block)))

    def _block(self, block: Block) -> Block:
        done: Block = []
        for statement in block:
            statement = with_blocks(statement, map(self._block, blocks_of(statement)))
            done += self._loop(statement) if isinstance(statement, Loop) else [statement]
        return self._joined(done)

    def _loop(self, loop: Loop) -> Block:
        """A loop whose body is done."""
        if loop.is_parallel or loop.counter.count is None:
            return [loop]
        if found := self._parallel(loop):
            return [found]
        if found := self._interchanged(loop):
            return [found]
        before, kept, after = self._promoted(loop)
        if not before:
            return [loop]
        body = [*before, self._parallel(kept) or kept, *after]
        return (
            body
            if self._prover.proves(loop.counter.count - 1)
            else [If(at_least_zero(loop.counter.count - 1), body)]
        )

    def _parallel(self, loop: Loop) -> Loop | None:
        for var in sorted(assigned_in(loop.body) - declared_in(loop.body), key=lambda it: it.rank):
            loop = self._with_fold(loop, var)
        return replace(loop, is_parallel=True) if is_independent(self._prover, loop) else None

    # ---- Reductions across turns ----

    def _with_fold(self, loop: Loop, var: Var) -> Loop:
        """If every turn only adds to `var`, or the like, start each from nothing and fold its share in."""
        chain, ops = {var}, set[str]()
        updates = [it for it in walk(loop.body) if isinstance(it, Set | Fold)]
        while grown := {it.var for it in updates if not chain.isdisjoint(it.value.free)} - chain:
            chain |= grown
        for it in walk(loop.body):
            if isinstance(it, Set) and it.var in chain:
                if not (it.declares and not it.value.args and _is_set_later(it, loop)):
                    ops |= _updates(it.value, chain)
            elif not all(chain.isdisjoint(value.free) for value in reads_of(it)):
                return loop
            elif isinstance(it, Fold) and it.var in chain:
                ops.add(it.op)
        is_folded = all(isinstance(it, Fold) for it in updates if it.var is var)
        if len(ops) != 1 or "" in ops or is_folded or var.dtype.itemsize < 4 or jumps_in(loop.body):
            return loop
        if not declared_in(loop.body).issuperset(chain - {var}):
            return loop
        op, share = ops.pop(), Var(var.dtype, next(self._ranks))
        body = substituted(loop.body, Substitution({var: share}))
        return replace(loop, body=[Set(share, identity(op, var.dtype)), *body, Fold(var, op, share)])

    def _promoted(self, loop: Loop) -> tuple[Block, Loop, Block]:
        """Keep in a variable each element that all turns store in. Returns the loads, loop and stores."""
        before, after, varying = Block(), Block(), {loop.counter, *assigned_in(loop.body)}
        if holds(loop.body, Check, Point) or jumps_in(loop.body):
            return before, loop, after
        for memory, index in dict.fromkeys(
            (it.memory, it.index) for it in loop.body if isinstance(it, Store)
        ):
            own = Access(memory, index, True)
            others = (it for it in accesses(loop.body) if it[:2] != own[:2])
            if memory in declared_in(loop.body) or any(not varying.isdisjoint(it.free) for it in index):
                continue
            if not any(may_meet(self._prover, own, it) for it in others):
                held = [Var(part_of(memory.dtype), next(self._ranks)) for _ in memory.parts]
                before += (Set(var, memory.load(index, part)) for part, var in enumerate(held))
                after.append(Store(memory, index, tuple(held)))
                loop = replace(loop, body=self._in_variables(loop.body, memory, index, held))
        return before, loop, after

    def _in_variables(self, block: Block, memory: Memory, index: tuple[Expr, ...], held: list[Var]) -> Block:
        def rewritten(block: Block) -> Iterator[Statement]:
            for it in block:
                if isinstance(it, Store) and it.memory is memory and it.index == index:
                    values = [rounded(value, memory.dtype) for value in it.values]
                    if values[1:]:  # both parts are worked out before either changes
                        yield Set(first := Var(values[0].dtype, next(self._ranks)), values[0])
                        values[0] = first
                    yield from reversed([Set(*pair, False) for pair in zip(held, values, strict=True)])
                else:
                    yield with_blocks(it, (list(rewritten(inner)) for inner in blocks_of(it)))

        loads = {memory.load(index, part): var for part, var in enumerate(held)}
        return list(rewritten(substituted(block, Substitution(loads))))

    # ---- Interchange and fusion ----

    def _interchanged(self, loop: Loop) -> Loop | None:
        """Turn a loop around a parallel one inside out, so that each thread runs its own turns."""
        varying = {loop.counter, *assigned_in(loop.body)}
        inner = _sunk(loop.body)
        if inner is None or not varying.isdisjoint(inner.count.free):
            return None
        trial = Loop(inner.counter, [replace(loop, body=inner.body)], True)
        if not is_independent(self._prover, trial):
            return None
        return replace(trial, body=self._loop(replace(loop, body=inner.body)))

    def _joined(self, block: Block) -> Block:
        """Fuse parallel loops that have one count, and shrink the temporaries between them."""
        done: Block = []
        for statement in block:
            at = len(done) - 1
            while at >= 0 and not isinstance(done[at], Loop):
                at -= 1
            between = done[at + 1 :]
            fused = self._fused(done[at], statement) if at >= 0 else None
            if fused and commute(self._prover, [done[at]], between):
                done[at:] = [*between, replace(fused, body=self._joined(fused.body))]
            else:
                done.append(statement)
        for memory in [it.memory for it in done if isinstance(it, Declare) and not it.memory.is_pointed_at]:
            done = self._contracted(done, memory)
        return done

    def _fused(self, first: Statement, second: Statement) -> Loop | None:
        if not (
            isinstance(first, Loop) and isinstance(second, Loop) and first.is_parallel and second.is_parallel
        ):
            return None
        is_alike = assigned_in([first]).isdisjoint(second.count.free) and self._prover.same(
            first.count, second.count
        )
        if jumps_in(first.body) or not is_alike:
            return None
        if holds([first, second], Check) and not is_hidden([first, second]):
            return None  # a statement that fails must change nothing
        later = substituted(second.body, Substitution({second.counter: first.counter}))
        trial = replace(first, body=first.body + later)
        return trial if is_independent(self._prover, trial) else None

    def _contracted(self, block: Block, memory: Memory) -> Block:
        """Move a temporary into the one parallel loop that uses it, less the loop's own axis."""
        users = [it for it in block if any(access.memory is memory for access in accesses([it]))]
        indices = {it.index for it in accesses(users) if it.memory is memory}
        rest = [it for it in block if not (isinstance(it, Declare) and it.memory is memory)]
        spread = [it for it in walk(users) if isinstance(it, Loop) and it.is_parallel]
        is_single = all(it is ZERO for index in indices for it in index)
        if is_single and not any(it.writes and it.memory is memory for it in accesses(spread)):
            held = [Var(part_of(memory.dtype), next(self._ranks)) for _ in memory.parts]
            for index in indices:
                rest = self._in_variables(rest, memory, index, held)
            return [*(Set(var, constant(0, var.dtype)) for var in held), *rest]
        if len(users) != 1 or not isinstance(loop := users[0], Loop) or not loop.is_parallel:
            return block
        for axis in range(len(memory.shape)):
            if all(index[axis] is loop.counter for index in indices):
                small = Memory(memory.dtype, memory.shape[:axis] + memory.shape[axis + 1 :])
                body = self._contracted(
                    [Declare(small), *_without_axis(loop.body, memory, small, axis)], small
                )
                return [replace(loop, body=body) if it is loop else it for it in rest]
        return block


def _sunk(block: Block) -> Loop | None:
    """A block as one parallel loop, if it is that but for new variables and a condition around it."""
    *before, last = block or [Jump("continue")]
    if not all(isinstance(it, Set) and it.declares for it in before):
        return None
    if isinstance(last, If) and not last.otherwise and (inner := _sunk(last.body)):
        last = replace(inner, body=[If(last.truth, inner.body)])
    if not isinstance(last, Loop) or not last.is_parallel or jumps_in(last.body):
        return None
    stores = [it for it in accesses([last]) if it.writes]
    early = own_accesses(block[-1]).union(accesses(before))
    if any(it.memory.may_alias(store.memory) for it in early for store in stores):
        return None
    return replace(last, body=[*before, *last.body])


def _is_set_later(declaration: Set, loop: Loop) -> bool:
    """Whether a variable's first value is never read, as every branch of the `if` after it sets another."""

    def sets(block: Block) -> bool:
        return any(isinstance(it, Set) and it.var is declaration.var and not it.declares for it in block)

    return any(isinstance(it, If) and sets(it.body) and sets(it.otherwise) for it in walk(loop.body))


def _updates(value: Expr, chain: set[Var]) -> set[str]:
    """The ops by which `value` comes from one variable of the chain. "" stands for any other way."""
    inside = [at for at, it in enumerate(value.args) if not chain.isdisjoint(it.free)]
    if value in chain or len(inside) != 1:
        return set() if value in chain else {""}
    (at,), op = inside, {"min": "minimum", "max": "maximum"}.get(value.op, "")
    if value.op == "sum" and value.data[at] == 1:
        op = "add"
    elif value.op == "call" and all(it.dtype == value.dtype for it in value.args):
        name = "add" if (value.data[0], at) == ("subtract", 0) else value.data[0]
        op = name if name in ("add", "multiply", "maximum", "minimum") else ""
    return {op} | _updates(value.args[at], chain)


def _without_axis(block: Block, memory: Memory, small: Memory, axis: int) -> Block:
    def short(index: tuple[Expr, ...]) -> tuple[Expr, ...]:
        return index[:axis] + index[axis + 1 :]

    def rewritten(it: Statement) -> Statement:
        if isinstance(it, Store) and it.memory is memory:
            return Store(small, short(it.index), it.values)
        return with_blocks(it, (list(map(rewritten, inner)) for inner in blocks_of(it)))

    indices = {it.index for it in accesses(block) if it.memory is memory}
    loads = {memory.load(it, part): small.load(short(it), part) for it in indices for part in memory.parts}
    return list(map(rewritten, substituted(block, Substitution(loads))))


def without_dead(block: Block) -> Block:
    """Drop what has no effect on the arrays outside, on errors, or on the flow of control."""
    live: set[Var | Memory] = set()

    def is_needed(it: Statement) -> bool:
        match it:
            case Set() | Fold():
                return it.var in live
            case Store() | Declare():
                return any(root.slot is not None or root in live for root in it.memory.roots)
            case Loop() if it.counter.count is None:
                return True
            case If() | Loop():
                return any(is_needed(inner) for each in blocks_of(it) for inner in each)
        return True

    def kept(block: Block) -> Block:
        return [with_blocks(it, map(kept, blocks_of(it))) for it in block if is_needed(it)]

    count = -1
    while count < len(live):
        count = len(live)
        for it in reversed(list(walk(block))):
            if is_needed(it):
                live.update(*(value.free for value in reads_of(it)))
                live.update(*(access.memory.roots for access in own_accesses(it) if not access.writes))
                live.update(it.targets if isinstance(it, Point) else ())
    return kept(block)

"""Adding the barriers that keep accesses to arrays and to shared memory in the program's order."""

import functools
from typing import NamedTuple

from rawkern._jit.layout import SCALAR, size_of
from rawkern._jit.lowering.draft import Draft
from rawkern._jit.lowering.memory import bytes_of, tiles_of
from rawkern._jit.lowering.pipelining import BARRIER, COPIES
from rawkern._jit.lowering.residues import Residues
from rawkern._jit.program import WRITES, Statement, Statements, expanded, terms_in, walk

_COMMUTING = ("add", "max", "min", "and", "or", "xor")
_LINEAR = ("add", "subtract", "multiply", "convert", "assign")


class _Use(NamedTuple):
    """An access to the tile of a variable or, with none, to the statement's array."""

    statement: Statement
    writes: bool
    variable: int = -1
    is_this_turn: bool = True  # no loop's edge has come since


def with_atomics_ordered(draft: Draft, statements: Statements) -> Statements:
    """A scalar atomic may be a lock or a flag, if the kernel stores or reads its result."""
    used, stores = draft.variables_of(*terms_in(statements)), any(it.op == "store" for it in walk(statements))

    def decided(it: Statement) -> list[Statement]:
        if it.op == "atomic" and it.is_ordered is None:
            return [it._replace(is_ordered=it.shape == SCALAR and (stores or it.target in used))]
        return [it]

    return expanded(statements, decided)


class Barriers:
    def __init__(self, draft: Draft, statements: Statements) -> None:
        self._draft, self._used = draft, draft.variables_of(*terms_in(statements))
        self._listed = list(walk(statements))
        self._residues = functools.cache(functools.partial(Residues, draft, statements))

    def inserted(self, statements: Statements, pending: set[_Use]) -> Statements:
        """`pending` has the accesses since the last barrier, and is kept up to date."""
        done = []
        for it in statements:
            inner = walk([it]) if it.op in ("loop", "fill") else [it]
            uses = [use for each in inner for use in self._uses(each)]
            if it.op == "loop":
                pending.update([use._replace(is_this_turn=False) for use in pending])
            if it.op == "barrier":
                pending.clear()
            elif any(self._clash(earlier, later) for earlier in pending for later in uses):
                done.append(BARRIER)
                pending.clear()
            if it.op == "loop":
                it = it._replace(body=self._loop(it.body, pending))
            elif it.op == "if":
                other = pending.copy()
                it = it._replace(body=self.inserted(it.body, pending), other=self.inserted(it.other, other))
                pending |= other
            elif it.scratch >= 0:  # it has a barrier of its own between its writes and its reads
                pending.clear()
                pending.add(_Use(it, False, it.scratch))
            else:  # an await, and no barrier, ends the writes of a copy
                pending |= {use for use in uses if use.variable < 0 or use.statement.op not in COPIES}
            done.append(it)
        return tuple(done)

    def _loop(self, body: Statements, pending: set[_Use]) -> Statements:
        while True:
            after = pending.copy()
            ordered = self.inserted(body, after)
            after = {it._replace(is_this_turn=False) for it in after}
            if after <= pending:
                return ordered
            pending |= after

    def _uses(self, it: Statement) -> list[_Use]:
        uses = [_Use(it, tile in (it.target, it.scratch), tile) for tile in tiles_of(self._draft, it)]
        return [*uses, _Use(it, it.op in WRITES)] if it.array >= 0 else uses

    def _clash(self, earlier: _Use, later: _Use) -> bool:
        """Whether the order of two accesses matters, and different threads may make them."""
        if (earlier.variable < 0) != (later.variable < 0):
            return False
        if earlier.variable < 0:
            return self._clash_in_arrays(earlier.statement, later.statement, earlier.is_this_turn)
        if later.statement.how == "refill" and earlier.variable == later.variable:
            return False  # it waits for a stage that has been released
        (a, a_end), (b, b_end) = self._range(earlier.variable), self._range(later.variable)
        return (earlier.writes or later.writes) and a < b_end and b < a_end

    def _range(self, variable: int) -> tuple[int, int]:
        tile = self._draft.tile_of(variable)
        return tile.start, tile.start + bytes_of(tile, self._draft.rings)

    def _clash_in_arrays(self, earlier: Statement, later: Statement, same_turn: bool) -> bool:
        ops, layout = {earlier.op, later.op}, later.layout
        if earlier.shape == later.shape == SCALAR and "load" not in ops:
            return False  # the first thread makes both
        if earlier.is_ordered or later.is_ordered:
            return True
        has_one_owner = (
            layout and earlier.layout and earlier.layout.threads == layout.threads and not layout.copies
        )
        if not self._draft.target.may_share(earlier.array, [later.array]):
            # Pointers may reach beyond their views, to read an element by one and write it back by another.
            is_back = (earlier.op, later.op) == ("load", "store") and size_of(earlier.shape) == size_of(
                later.shape
            )
            return is_back and not has_one_owner
        is_unread = self._used.isdisjoint((earlier.target, later.target))
        if ops.isdisjoint(WRITES) or (earlier.how == later.how in _COMMUTING and is_unread):
            return False
        if earlier == later:
            return not (1 in later.shape and self._residues(size_of(later.shape)).is_fixed(later.terms[0]))
        # Vectors show that a row's offsets are consecutive, so one thread has each address in both.
        is_row = later.width > 1 and 1 in later.shape and not self._may_wrap(later.terms[0])
        is_alike = (
            self._draft.target.is_same(earlier.array, later.array) and earlier.terms[0] == later.terms[0]
        )
        return not (same_turn and has_one_owner and is_row and is_alike)

    def _may_wrap(self, offset: int) -> bool:
        """Whether offsets that are consecutive within each vector may come round again."""
        draft, seen, waiting = self._draft, set(), [offset]
        while waiting:
            at = waiting.pop()
            if at in seen or all(draft.variables[it].shape == SCALAR for it in draft.variables_of(at)):
                continue
            seen.add(at)
            op, dtype, args, _ = draft.listed[at]
            if read := draft.bare_read(at):
                makers = [it for it in self._listed if it.target == read.variable]
                op = "assign" if all(it.op == "assign" for it in makers) else op
                args = tuple(it.terms[0] for it in makers)
            if op not in _LINEAR or dtype.itemsize < 4:
                return True
            waiting += args
        return False

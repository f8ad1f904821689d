"""Giving each block a layout, and moving elements through shared memory where two layouts meet.

Dots and copies come with theirs. From there layouts spread forwards to results, and then backwards to
operands. What they do not reach gets the coalesced layout of its shape.
"""

import functools
from collections.abc import Hashable

from rawkern._core.spec import VECTOR_BYTES
from rawkern._jit.formulas import Read
from rawkern._jit.layout import LANE_BITS, ROW, SCALAR, Layout, Plane, blocked, size_of
from rawkern._jit.lowering.alignment import Vectors
from rawkern._jit.lowering.draft import Draft
from rawkern._jit.program import Statement, Statements, expanded, targets_in, terms_in, walk

ACCESSES = ("load", "store", "atomic")
_ELEMENTWISE = (*ACCESSES, "assign", "reduce", "scan", "dot", "stage", "pack", "copy")
# The neighbouring bytes that a warp must move for an access to take over another statement's layout.
_LEAST_BYTES = {"load": 8, "store": 32, "atomic": 0}


def placed(draft: Draft, statements: Statements) -> Statements:
    statements = expanded(statements, lambda it: _with_value_apart(draft, it))
    statements = _Layouts(draft, statements).applied()
    used = draft.variables_of(*terms_in(statements))
    statements = expanded(statements, lambda it: _with_result_shared(draft, it, used))
    return _Exchanges(draft).inserted(statements, {})


def _with_value_apart(draft: Draft, store: Statement) -> list[Statement]:
    """Work out a tile's values ahead of its store, so that any exchange moves the array's dtype."""
    if store.op != "store" or 1 in store.shape:
        return [store]
    dtype = draft.target.arrays[store.array][0]
    value = draft.unrounded(store.terms[2], dtype)
    if draft.bare_read(value) and dtype.itemsize >= 4:
        return [store]
    variable = draft.new(dtype, store.shape)
    assign = Statement("assign", (value,), store.shape, variable, store.line)
    return [assign, store._replace(terms=(*store.terms[:2], draft.value_of(variable)))]


def _elementwise_terms(statement: Statement) -> tuple[int, ...]:
    return statement.terms[:1] if statement.op == "dot" else statement.terms


def _reads(draft: Draft, statement: Statement) -> list[Read]:
    """The blocks, in registers or shared, that a statement reads at its own elements."""
    reads = draft.reads(*_elementwise_terms(statement)) if statement.op in _ELEMENTWISE else []
    return [
        it
        for it in reads
        if draft.variables[it.variable].kind == "computed" and draft.shape_read(it) != SCALAR
    ]


class _Layouts:
    def __init__(self, draft: Draft, statements: Statements) -> None:
        self._draft, self._statements, self._vectors = draft, statements, Vectors(draft, statements)
        self._listed = [it for it in walk(statements) if it.op in _ELEMENTWISE]
        self._run_for = functools.cache(functools.partial(run_for, draft, self._vectors, self._listed))
        self._makers = {it.target: it for it in self._listed}
        # By variable, or by statement where that sets no variable of its own shape in registers.
        self._known: dict[Hashable, Layout] = {
            at: it.layout for at, it in enumerate(draft.variables) if it.layout
        }
        self._known |= {it: it.layout for it in self._listed if it.layout}
        self._reads = {
            it: [read for read in _reads(draft, it) if not draft.variables[read.variable].tile]
            for it in self._listed
        }

    def _key(self, statement: Statement) -> Hashable:
        return statement if statement.op in ("store", "reduce", "stage", "copy") else statement.target

    def applied(self) -> Statements:
        has_rows = any(it.shape[0] > 1 for it in self._listed)  # without, a length has only one layout
        for seed in sorted(self._listed, key=lambda it: (-size_of(it.shape), it.op not in ACCESSES)):
            while has_rows and self._key(seed) not in self._known and (self._forwards() or self._backwards()):
                pass
            if self._key(seed) not in self._known:
                self._known[self._key(seed)] = self._coalesced(seed)
        return expanded(self._statements, lambda it: [self._laid_out(it) if it.op in _ELEMENTWISE else it])

    def _forwards(self) -> bool:
        known, before = self._known, len(self._known)
        for it in self._listed:
            key = self._key(it)
            if key not in known:
                whole = (read for read in self._reads[it] if self._draft.shape_read(read) == it.shape)
                offered = (known[at].flipped(flipped) for at, flipped in whole if at in known)
                if layout := next((each for each in offered if self._suits(it, each)), None):
                    known[key] = layout
            if it.op == "reduce" and key in known:
                known.setdefault(it.target, known[key].sliced(self._draft.variables[it.target].shape))
        return len(known) > before

    def _backwards(self) -> bool:
        known, before = self._known, len(self._known)
        for it in reversed(self._listed):
            for read in self._reads[it] if self._key(it) in known else ():
                if read.variable not in known and (maker := self._makers[read.variable]).op != "reduce":
                    layout = known[self._key(it)].sliced(self._draft.shape_read(read)).flipped(read.flipped)
                    if self._suits(maker, layout):
                        known[read.variable] = layout
        return len(known) > before

    def _suits(self, statement: Statement, layout: Layout) -> bool:
        if statement.op not in ACCESSES or 1 in statement.shape:
            return True
        axis, itemsize = self._vectors.widest(statement).axis, self._draft.itemsize(statement)
        if axis is None:
            return True
        enough = min(_LEAST_BYTES[statement.op] // itemsize, statement.shape[axis])
        return layout.warp_run(axis) >= enough

    def _coalesced(self, statement: Statement) -> Layout:
        """One layout for all accesses of a shape along an axis, so that they need no exchange."""
        shape = statement.shape
        axis = self._vectors.widest(statement).axis if statement.op in ACCESSES else None
        if axis is None:
            tiles = [
                (self._draft.variables[it.variable].tile, it.flipped) for it in _reads(self._draft, statement)
            ]
            for tile in (tile.flipped(flipped) for tile, flipped in tiles if tile):
                if tile.shape == shape:
                    return blocked(shape, tile.minor, VECTOR_BYTES // tile.itemsize, self._draft.threads)
            axis = int(shape[1] > 1)
        return blocked(shape, axis, self._run_for(shape, axis), self._draft.threads)

    def _laid_out(self, it: Statement) -> Statement:
        draft, layout = self._draft, self._known[self._key(it)]
        if it.op in ("load", "store"):
            axis, width = self._vectors.widest(it)
            if axis is not None:
                layout, width = layout.led_by(axis), min(width, layout.run(axis))
                it = it._replace(width=width, ragged=self._vectors.is_ragged(it, axis, width))
            if it.op == "load":
                draft.update(it.target, width=it.width)
        if it.op == "stage":
            return _stage(draft, it._replace(layout=layout))
        if it.op == "reduce":
            draft.update(it.target, layout=layout.sliced(draft.variables[it.target].shape))
        elif self._key(it) == it.target:
            draft.update(it.target, layout=layout)
        return _with_scratch(draft, it._replace(layout=layout))


def run_for(draft: Draft, vectors: Vectors, listed: list[Statement], shape: Plane, axis: int) -> int:
    """The neighbours that each thread should hold of blocks of this shape."""
    accesses = [it for it in listed if it.op in ("load", "store") and it.shape == shape]
    widths = [found.width for found in map(vectors.widest, accesses) if found.axis == axis]
    # Past two vectors for a thread, a warp's access would have wide gaps.
    return min([max(widths, default=1), *(2 * VECTOR_BYTES // draft.itemsize(it) for it in accesses)])


def folded_bits(statement: Statement, result: Plane) -> int:
    """The bits of an element in which those differ that a reduction or a scan combines."""
    axes = [statement.axis] if statement.op == "scan" else [it for it in (0, 1) if result[it] == 1]
    return sum((ROW - 1) * (1 if axis else ROW) for axis in axes)


def _with_scratch(draft: Draft, it: Statement) -> Statement:
    """A reduction or a scan across warps gets shared memory for each warp's totals."""
    if it.op not in ("reduce", "scan") or not it.layout:
        return it
    variable = draft.variables[it.target]
    folded, warps = folded_bits(it, variable.shape), [bit for bit in it.layout.threads[LANE_BITS:] if bit]
    across = [bit for bit in warps if bit & folded]
    if not across:
        return it
    # A scan takes its bits in order, so it has not yet combined those above the warps'.
    done = folded & (2 * max(across) - 1) if it.op == "scan" else folded
    kept = [bit for bits in it.layout for bit in bits if bit & ~done]
    return it._replace(scratch=draft.new_tile(variable.dtype, (1, 1 << len(kept) + len(across))))


def _stage(draft: Draft, it: Statement) -> Statement:
    """Give a stage or a fetch its vectors."""
    read = draft.bare_read(it.terms[0]) if it.op == "fetch" else Read(it.target)
    assert read and it.layout
    tile = draft.tile_of(read.variable)
    minor = tile.minor ^ read.flipped
    return it._replace(
        layout=it.layout.led_by(minor), width=min(it.layout.run(minor), VECTOR_BYTES // tile.itemsize)
    )


def _fetch(draft: Draft, tile: int, target: int, layout: Layout, line: str) -> Statement:
    fetch = Statement(
        "fetch", (draft.value_of(tile),), draft.variables[tile].shape, target, line, layout=layout
    )
    fetch = _stage(draft, fetch)
    draft.update(target, layout=fetch.layout, width=fetch.width)
    return fetch


def _spill(draft: Draft, source: int, line: str) -> Statement:
    """Write a variable to a new tile, which runs the way that its threads do."""
    _, dtype, shape, _, layout, *_ = draft.variables[source]
    assert layout
    minor = int(
        shape[1] > 1 and (shape[0] == 1 or layout.warp_run(1) >= layout.warp_run(0) or layout.run(1) > 1)
    )
    tile = draft.new_tile(dtype, shape, minor)
    return _stage(draft, Statement("stage", (draft.value_of(source),), shape, tile, line, layout=layout))


def _with_result_shared(draft: Draft, it: Statement, used: set[int]) -> list[Statement]:
    """Only the first holder of an element makes an atomic, so it passes the result to the others."""
    if it.op != "atomic" or it.target not in used or not it.layout or not it.layout.copies:
        return [it]
    own = draft.new(draft.variables[it.target].dtype, it.shape, layout=it.layout)
    spill = _spill(draft, own, it.line)
    return [it._replace(target=own), spill, _fetch(draft, spill.target, it.target, it.layout, it.line)]


class _Exchanges:
    def __init__(self, draft: Draft) -> None:
        self._draft = draft

    def inserted(self, statements: Statements, copies: dict[tuple[int, tuple[int, ...]], int]) -> Statements:
        """`copies` has the variables that hold another's present value, by that one and their threads."""
        draft, done = self._draft, list[Statement]()
        for it in statements:
            moved = {}
            for read in _reads(draft, it):
                assert it.layout
                wanted = it.layout.sliced(draft.shape_read(read)).flipped(read.flipped)
                variable, key = draft.variables[read.variable], (read.variable, wanted.threads)
                if variable.layout and variable.layout.threads == wanted.threads:
                    continue
                if key not in copies:
                    spills = [] if variable.tile else [_spill(draft, read.variable, it.line)]
                    copies[key] = draft.new(variable.dtype, variable.shape)
                    tile = spills[0].target if spills else read.variable
                    done += [*spills, _fetch(draft, tile, copies[key], wanted, it.line)]
                moved[read] = read._replace(variable=copies[key])
            own = _elementwise_terms(it)
            it = it._replace(terms=(*draft.redirected(own, moved), *it.terms[len(own) :]))
            changed = targets_in([it])
            copies = {key: copy for key, copy in copies.items() if key[0] not in changed}
            body, other = (self.inserted(way, copies.copy()) for way in (it.body, it.other))
            done.append(it._replace(body=body, other=other))
        return tuple(done)

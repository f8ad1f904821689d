"""Software pipelining: a loop's copies to shared memory run some turns ahead, into a ring of stages.

                              ahead = the variables that the addresses need
    while more:               repeat stages - 1 times: if more(ahead): fill, and advance ahead
        a = copy(...)    →    while more:
        acc = dot(a, ...)         await this turn's stage; start the dot
                                  wait for the last turn's dot, and release its stage
                                  if more(ahead): fill, and advance ahead

Any other copy has a ring of one stage, and is awaited just before its first use.
"""

from collections.abc import Iterator

from rawkern._core.dtypes import INT32
from rawkern._jit.formulas import Read
from rawkern._jit.layout import SCALAR
from rawkern._jit.lowering.draft import Draft
from rawkern._jit.lowering.simplify import in_sequence
from rawkern._jit.program import WRITES, Ring, Statement, Statements, expanded, targets_in, terms_in, walk

COPIES = ("copy", "box")
BARRIER = Statement("barrier")


def pipelined(draft: Draft, statements: Statements, stages: int) -> Statements:
    """`stages` is for the loops that ask for no number of their own."""

    def loop(it: Statement) -> Statements:
        return tuple(_loop(draft, it, it.depth or stages)) if it.op == "loop" else (it,)

    return _with_single_copies(draft, expanded(expanded(statements, lambda it: _settled(draft, it)), loop))


def _is_wgmma(statement: Statement) -> bool:
    return statement.product is not None and statement.product.method == "wgmma"


def _settle(draft: Draft, *accumulators: int, running: int = 0) -> Statement:
    return Statement("settle", tuple(map(draft.value_of, accumulators)), depth=running)


def _settled(draft: Draft, statement: Statement) -> list[Statement]:
    if not _is_wgmma(statement):
        return [statement]
    return [statement, Statement("settle", (draft.value_of(statement.target), *statement.terms[1:]))]


def _new_ring(draft: Draft, copies: list[Statement], stages: int) -> int:
    number, box_bytes = len(draft.rings), 0
    for copy in copies:
        tile = draft.tile_of(copy.target)
        draft.update(copy.target, tile=tile._replace(ring=number))
        box_bytes += tile.nbytes if copy.op == "box" else 0
    draft.rings.append(Ring(stages, box_bytes, any(it.op == "copy" for it in copies)))
    return number


def _foreseeable(draft: Draft, loop: Statement, terms: tuple[int, ...]) -> set[int] | None:
    """The carried variables that some formulas need from turn to turn. None if they need the body's work."""
    updates, inside = {it.target: it for it in loop.other}, targets_in(loop.body)
    found, waiting = set(), list(draft.variables_of(*terms))
    while waiting:
        if (variable := waiting.pop()) in inside:
            return None
        if variable in updates and variable not in found:
            found.add(variable)
            waiting += draft.variables_of(*updates[variable].terms)
    return found


def _early_copies(draft: Draft, loop: Statement) -> list[Statement]:
    inside = list(walk(loop.body))
    if any(it.op in ("loop", "barrier") or it.is_ordered for it in inside):
        return []
    written = {it.array for it in inside if it.op in WRITES}
    copies = (it for it in loop.body if it.op in COPIES and not draft.target.may_share(it.array, written))
    return [it for it in copies if _foreseeable(draft, loop, (*loop.terms, *it.terms)) is not None]


def _loop(draft: Draft, loop: Statement, stages: int) -> Iterator[Statement]:
    copies = _early_copies(draft, loop) if stages > 1 else []
    if not copies:
        yield loop._replace(body=(*loop.body, *in_sequence(draft, loop.other)), other=())
        return
    number = _new_ring(draft, copies, stages)
    ring = draft.rings[number]

    carried = sorted(_foreseeable(draft, loop, (*loop.terms, *terms_in(copies))) or ())
    ahead = {it: draft.new(draft.variables[it].dtype, draft.variables[it].shape) for it in carried}
    reads = {
        Read(old, flipped): Read(new, flipped) for old, new in ahead.items() for flipped in (False, True)
    }

    def early(it: Statement) -> Statement:
        return it._replace(terms=draft.redirected(it.terms, reads), target=ahead.get(it.target, it.target))

    advance = tuple(in_sequence(draft, tuple(early(it) for it in loop.other if it.target in ahead)))

    def refill(how: str) -> list[Statement]:
        fill = Statement("fill", body=tuple(early(it)._replace(how=how) for it in copies), ring=number)
        guarded = Statement("if", draft.redirected(loop.terms, reads), body=(fill, *advance))
        return [guarded, *[Statement("commit")] * ring.has_copies]

    for old, new in ahead.items():
        yield Statement("assign", (draft.value_of(old),), draft.variables[old].shape, new, loop.line)
    yield from _repeated(draft, stages - 1, refill(""))

    body, updates, deferred = _with_dots_deferred(draft, [it for it in loop.body if it not in copies], loop)
    body = _turn(draft, number, body, refill("refill"), deferred)
    if deferred:  # else the assembler may set their first values after a wgmma has started, and serialize
        yield _settle(draft, *deferred)
    yield loop._replace(body=(*body, *in_sequence(draft, updates)), other=())
    if deferred:
        yield from (_settle(draft, *deferred), BARRIER)  # after which the tiles are free
    if ring.is_released:
        yield Statement("release", ring=number, how="last")


def _turn(
    draft: Draft, number: int, body: list[Statement], refill: list[Statement], deferred: list[int]
) -> list[Statement]:
    """Add to a body the wait for its stage, and the release and the refill of the last turn's."""
    ring, start = draft.rings[number], _await(draft, number)
    # The last turn's stage is free once its wgmmas have ended, which this turn's first wait sees to.
    first = next((at for at, it in enumerate(body) if it.op == "settle"), None)
    free = first + 1 if deferred and first is not None else 0
    if ring.is_released:  # warp by warp, so the warpgroups can drift apart and take turns
        return [*start, *body[:free], Statement("release", ring=number), *refill, *body[free:]]
    if first is not None and body[first].depth:
        return [*start, *body[:free], BARRIER, *refill, *body[free:]]
    # The turn waits for a product anyway. One barrier then does, and the copies start while that runs.
    ended = [_settle(draft, *deferred)] if deferred else []
    return [*ended, *start, *body[: first or 0], *refill, *body[first or 0 :]]


def _await(draft: Draft, ring: int) -> list[Statement]:
    return [Statement("await", ring=ring), *[BARRIER] * draft.rings[ring].has_copies]


def _repeated(draft: Draft, count: int, body: list[Statement]) -> list[Statement]:
    if count == 1:
        return body
    counter = draft.new(INT32, SCALAR)
    turn = draft.term(draft.value_of(counter))
    step = Statement("assign", ((turn + 1).index,), target=counter)
    start = step._replace(terms=(turn.like(0).index,))
    return [start, Statement("loop", ((turn < count).index,), body=(*body, step))]


def _with_dots_deferred(
    draft: Draft, body: list[Statement], loop: Statement
) -> tuple[list[Statement], Statements, list[int]]:
    """Let a wgmma that only updates a carried variable do so in place, and run on into the next turn.

    Returns the body, the loop's other updates, and those variables.
    """
    updates, deferred = list(loop.other), list[int]()
    for dot in [it for it in body if _is_wgmma(it)]:
        update = next((it for it in updates if draft.bare_read(it.terms[0]) == Read(dot.target)), None)
        others = [it for it in updates if it is not update]
        if not update or not _may_defer(
            draft, dot, update, body, [*others, loop._replace(body=(), other=())]
        ):
            continue
        at, carried, left = body.index(dot), update.target, draft.variables_of(dot.terms[1])
        draft.update(carried, layout=draft.variables[dot.target].layout)
        body[at : at + 2] = [dot._replace(target=carried)]  # without its settle
        pack = next((it for it in body[:at] if it.op == "pack" and it.target in left), None)
        if pack or draft.bare_read(dot.terms[0]) != Read(carried):
            # It writes registers that the last turn's wgmma may still use.
            body.insert(body.index(pack) if pack else at, _settle(draft, carried))
        elif not any(it.op == "settle" for it in body[:at]):
            body.insert(at + 1, _settle(draft, running=1))
        updates, deferred = others, [*deferred, carried]
    return body, tuple(updates), deferred


def _may_defer(
    draft: Draft, dot: Statement, update: Statement, body: list[Statement], rest: list[Statement]
) -> bool:
    """Whether nothing else in a loop uses a dot's accumulators, or writes the tiles that it reads."""
    at = body.index(dot)
    used = draft.variables_of(*terms_in([*body[:at], *body[at + 2 :], *rest]))
    staged = {it.target for it in walk(body) if it.op != "pack"}
    is_plain = update.shape == dot.shape and Read(update.target, True) not in draft.reads(*dot.terms)
    return (
        is_plain
        and used.isdisjoint((update.target, dot.target))
        and staged.isdisjoint(draft.variables_of(*dot.terms[1:]))
    )


def _with_single_copies(draft: Draft, statements: Statements) -> Statements:
    done: list[Statement] = []
    pending: dict[int, int] = {}  # the ring of each tile that is on its way
    for it in statements:
        read = draft.variables_of(*terms_in([it]))
        is_fence = any(inner.op in WRITES or inner.op == "barrier" for inner in walk([it]))
        for tile in [tile for tile in pending if is_fence or tile in read]:
            done += _await(draft, pending.pop(tile))
        if it.op in COPIES:
            pending[it.target] = ring = _new_ring(draft, [it], 1)
            done += [Statement("fill", body=(it,), ring=ring), *[Statement("commit")] * (it.op == "copy")]
        elif it.op == "fill":
            done.append(it)
        else:
            body, other = (_with_single_copies(draft, way) for way in (it.body, it.other))
            done.append(it._replace(body=body, other=other))
    assert not pending, "every copy has a reader"
    return tuple(done)

"""Passes that make a program smaller or plainer, and keep its meaning."""

from collections.abc import Iterator, Sequence

from rawkern._core.dtypes import BOOL, INTEGERS
from rawkern._jit.formulas import Read, reachable, read_of
from rawkern._jit.lowering.draft import Draft
from rawkern._jit.program import WRITES, Statement, Statements, expanded, targets_in, terms_in, walk
from rawkern._scalar.graph import Node


def imported(draft: Draft, nodes: Sequence[Node], statements: Statements) -> Statements:
    """A trace's statements on the draft's formulas, with known words as constants, and simple folds."""
    new: dict[int, int] = {}
    for at in reachable(nodes, terms_in(statements)):
        new[at] = _folded(draft, nodes[at]._replace(args=tuple(new[it] for it in nodes[at].args)))
    return expanded(statements, lambda it: [it._replace(terms=tuple(new[term] for term in it.terms))])


def _folded(draft: Draft, node: Node) -> int:
    op, dtype, args, value = node
    operands = [draft.listed[it] for it in args]
    known = [it.value if it.op == "constant" and it.dtype.kind in "iub" else None for it in operands]
    if op == "scalar" and (word := draft.target.words[value].value) is not None:
        return draft.add("constant", dtype, value=word).index
    if op == "convert" and dtype in INTEGERS and operands[0].dtype in INTEGERS:
        if known[0] is not None and 0 <= known[0] < 128 ** min(dtype.itemsize, 4):
            return draft.constant(known[0], dtype).index
        if operands[0].op == "convert" and operands[0].dtype.itemsize >= dtype.itemsize:
            inner = draft.term(operands[0].args[0])
            if inner.dtype in INTEGERS:
                return inner.to(dtype).index
    if op == "equal" and None not in known:
        return draft.constant(known[0] == known[1], BOOL).index
    if op == "select" and known[0] is not None:
        return args[1 if known[0] else 2]
    if op in ("add", "multiply") and (identity := int(op == "multiply")) in known:
        return args[1 - known.index(identity)]
    if args and (read := read_of(operands[0])) and op == f"round_to_{draft.variables[read.variable].dtype}":
        return args[0]
    return draft.add(*node).index


def needed(draft: Draft, statements: Statements) -> Statements:
    """Without the work on which no write depends. A loop carries many a variable that nothing reads."""
    live: set[int] = set()

    def kept(it: Statement) -> list[Statement]:
        is_needed = it.op in WRITES or it.target < 0 or it.target in live
        return [it] if is_needed and (it.op != "if" or it.body or it.other) else []

    while True:
        left = expanded(statements, kept)
        read = draft.variables_of(*terms_in(left))
        if read <= live:
            return left
        live |= read


def with_addends_folded(draft: Draft, statements: Statements) -> Statements:
    """Turn `x + dot(a, b)` into `dot(a, b, x)`, where nothing else reads the product."""
    for product in [it.target for it in walk(statements) if it.op == "dot" and draft.is_zero(it.terms[0])]:
        statements = _fold_addend(draft, statements, product)
    return statements


def _sole_user(draft: Draft, terms: list[int], node: int) -> int | None:
    users = [it for it in reachable(draft.listed, terms) for arg in draft.listed[it].args if arg == node]
    return users[0] if len(users) == 1 and node not in terms else None


def _fold_addend(draft: Draft, statements: Statements, product: int) -> Statements:
    listed, terms, dtype = list(walk(statements)), terms_in(statements), draft.variables[product].dtype
    summand = draft.term(draft.value_of(product))
    if dtype in INTEGERS:  # which add as unsigned ones
        if _sole_user(draft, terms, summand.index) != summand.widened().index:
            return statements
        summand = summand.widened()
    total = _sole_user(draft, terms, summand.index)
    if total is None or draft.listed[total].op != "add" or Read(product, True) in draft.reads(*terms):
        return statements
    (addend,) = (draft.term(it).to(dtype).index for it in draft.listed[total].args if it != summand.index)
    at = next(at for at, it in enumerate(listed) if it.target == product)
    # A variable that is set ahead of the dot has one value from there to the sum.
    later = targets_in(statements) - {it.target for it in listed[:at]}
    extents = (zip(draft.shape_read(it), listed[at].shape, strict=True) for it in draft.reads(addend))
    if later & draft.variables_of(addend) or any(own > most for pairs in extents for own, most in pairs):
        return statements

    def folded(it: Statement) -> list[Statement]:
        if it.target == product:
            return [it._replace(terms=(addend, *it.terms[1:]))]
        return [it._replace(terms=draft.rewritten(it.terms, {total: summand.index}.get))]

    statements = expanded(statements, folded)
    return imported(draft, draft.listed, statements) if dtype in INTEGERS else statements


def in_sequence(draft: Draft, updates: Statements) -> Iterator[Statement]:
    """Assignments one after another, which do what `updates` do all at once."""
    waiting = [it for it in updates if draft.bare_read(it.terms[0]) != Read(it.target)]

    def is_free(update: Statement) -> bool:
        others = (term for it in waiting if it is not update for term in it.terms)
        is_read = update.target in draft.variables_of(*others)
        return not is_read and Read(update.target, True) not in draft.reads(*update.terms)

    last = []
    while waiting:
        update = next(filter(is_free, waiting), None)
        if update is None:  # they read each other, so one goes through a temporary
            update = waiting.pop()
            temporary = draft.new(draft.variables[update.target].dtype, update.shape)
            last.append(update._replace(terms=(draft.value_of(temporary),)))
            yield update._replace(target=temporary)
        else:
            waiting.remove(update)
            yield update
    yield from last

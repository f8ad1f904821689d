"""From a trace to a program: what is needed at all, vector widths, threads and barriers."""

import functools
from collections.abc import Sequence

from rawkern._core.dtypes import DType
from rawkern._core.spec import VECTOR_BYTES
from rawkern._jit.alignment import Alignment, Fact
from rawkern._jit.program import BlockProgram, Formula, Statement, walk
from rawkern._jit.values import BlockTrace
from rawkern._scalar.graph import Graph, Node

WARP, USUAL_THREADS, MAX_THREADS = 32, 128, 1024
MOST_PER_THREAD = 256
# The elements of the longest block that a thread aims for. A reduction's cost goes by threads.
PER_THREAD, PER_REDUCING_THREAD = 8, 16

_BARRIER = Statement("barrier", Formula(Graph((), (), ()), ()))


def lay_out(
    trace: BlockTrace, arrays: Sequence[tuple[DType, int]], words: Sequence[Fact], threads: int | None
) -> BlockProgram:
    """Spread a traced kernel's blocks over threads.

    `arrays` has each argument's dtype and alignment in bytes.
    """
    statements = tuple(_with_known(words, it) for it in _needed(trace.statements))
    alignment = functools.cache(functools.partial(Alignment, trace.variables, statements, words))

    def widest(access: Statement) -> int:
        dtype, align = arrays[access.array]
        width = min(align // dtype.itemsize, access.length)
        while width > 1 and alignment(width).of(access.formula)[0].step != 1:
            width //= 2
        return width

    def run_for(length: int) -> int:
        accesses = [it for it in walk(statements) if it.op in ("load", "store") and it.length == length]
        # Past two vectors for a thread, a warp's access would have wide gaps.
        limits = [2 * VECTOR_BYTES // arrays[it.array][0].itemsize for it in accesses]
        return min([max(map(widest, accesses), default=1), *limits])

    runs = {length: run_for(length) for length in sorted({1, *(it.length for it in trace.variables)})}
    longest = max((it.length for it in walk(statements)), default=1)
    if threads is None:
        reduces = any(it.op == "reduce" and it.length > 1 for it in walk(statements))
        aim = longest // max(PER_REDUCING_THREAD if reduces else PER_THREAD, runs[longest])
        threads = min(max(aim, min(USUAL_THREADS, longest // runs[longest]), WARP), MAX_THREADS)
    if longest > threads * MOST_PER_THREAD:
        raise ValueError(
            f"a block of {longest} needs num_warps of {longest // MOST_PER_THREAD // WARP} or more"
        )
    runs = {length: max(min(run, length // threads), 1) for length, run in runs.items()}

    def vectorised(statement: Statement) -> Statement:
        if statement.op not in ("load", "store"):
            return statement._replace(body=tuple(map(vectorised, statement.body)))
        width = min(widest(statement), runs[statement.length])
        ragged = width > 1 and alignment(width).of(statement.formula)[1].step != 0
        return statement._replace(width=width, ragged=ragged)

    ordered = _with_barriers(tuple(map(vectorised, statements)), [])
    dtypes = tuple(dtype for dtype, _ in arrays)
    return BlockProgram(dtypes, len(words), tuple(trace.variables), ordered, threads, tuple(runs.items()))


def _with_known(words: Sequence[Fact], statement: Statement) -> Statement:
    """Put a constant in place of each of a statement's scalars whose value is known."""
    graph, variables = statement.formula
    nodes = tuple(
        Node("constant", it.dtype, value=known)
        if it.op == "scalar" and (known := words[it.value].value) is not None
        else it
        for it in graph.nodes
    )
    body = tuple(_with_known(words, it) for it in statement.body)
    return statement._replace(
        formula=Formula(Graph(graph.inputs, nodes, graph.outputs), variables), body=body
    )


def _needed(statements: Sequence[Statement]) -> tuple[Statement, ...]:
    """Without the work on which no write depends. A loop carries many a variable that nothing reads."""
    live: set[int] = set()

    def kept(statement: Statement) -> Statement | None:
        chosen = [at for at, target in enumerate(statement.targets) if target in live]
        if statement.op == "loop":
            return statement._replace(body=tuple(filter(None, map(kept, statement.body))))
        if statement.op == "assign" and chosen:
            targets = tuple(statement.targets[at] for at in chosen)
            return statement._replace(formula=statement.formula.part(chosen), targets=targets)
        return statement if chosen or statement.op in ("store", "atomic_add") else None

    while True:
        needed = tuple(filter(None, map(kept, statements)))
        read = {variable for statement in walk(needed) for variable in statement.formula.variables}
        if read <= live:
            return needed
        live |= read


def _clash(earlier: Statement, later: Statement, same_turn: bool) -> bool:
    """Whether the order of two accesses matters, and different threads may make them."""
    if earlier.array != later.array or (earlier.op == later.op and (later.op != "store" or earlier is later)):
        return False
    if earlier.length == later.length == 1 and "load" not in (earlier.op, later.op):
        return False  # the first thread makes both
    # Vectors show that the offsets are consecutive, so one thread has each address in both.
    return not (same_turn and later.width > 1 and earlier.formula.part([0]) == later.formula.part([0]))


def _with_barriers(
    statements: Sequence[Statement], pending: list[tuple[Statement, bool]]
) -> tuple[Statement, ...]:
    """Add the barriers that keep the threads' accesses in the program's order.

    `pending` has the accesses since the last barrier, and whether no loop's edge has come since.
    """
    ordered = []
    for statement in statements:
        if statement.op == "loop":
            accesses = [*(it for it, _ in pending), *(it for it in walk(statement.body) if it.array >= 0)]
            pending[:] = [(access, False) for access in accesses]
            statement = statement._replace(body=_with_barriers(statement.body, pending.copy()))
        elif statement.array >= 0:
            if any(_clash(earlier, statement, same_turn) for earlier, same_turn in pending):
                ordered.append(_BARRIER)
                pending.clear()
            pending.append((statement, True))
        ordered.append(statement)
    return tuple(ordered)

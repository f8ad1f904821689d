"""How many threads run a program, unless the user has chosen."""

from collections.abc import Iterable, Sequence

from rawkern._core.device import WARP
from rawkern._core.dtypes import INTEGERS
from rawkern._jit.formulas import reachable
from rawkern._jit.layout import size_of
from rawkern._jit.lowering.alignment import Vectors
from rawkern._jit.lowering.draft import Draft
from rawkern._jit.lowering.placing import run_for
from rawkern._jit.lowering.products import threads_for
from rawkern._jit.program import Statement, Statements, targets_in, walk
from rawkern._jit.values import BlockTrace
from rawkern._scalar.graph import Node

USUAL_THREADS, MAX_THREADS = 128, 1024
MAX_SWEEPING_THREADS = 512  # with more, an SM has one program, and idles at its barriers
# The elements of the largest block that a thread aims for. A reduction's cost goes by threads.
PER_THREAD, PER_REDUCING_THREAD, PER_TILE_THREAD = 8, 16, 64
# A program that is one row waits for its loads once. So an SM needs many such rows, each with few threads.
ROW_THREADS, ROW_VECTORS, PER_ROW_THREAD = 64, 8, 32  # the fewest threads, and what each holds at most
FEW_BYTES = 6  # for each element: with so few, a thread has room for twice the elements


def choose_threads(draft: Draft, statements: Statements) -> int:
    listed = list(walk(statements))
    if dots := [it for it in listed if it.op == "dot"]:
        return threads_for(dots)
    shape = max((it.shape for it in listed), key=size_of, default=(1, 1))
    size, run = size_of(shape), run_for(draft, Vectors(draft, statements), listed, shape, 1)
    each, fewest = max(PER_REDUCING_THREAD if _reduces(statements) else PER_THREAD, run), USUAL_THREADS
    if any(it.is_long for it in draft.target.words):
        # Loops that sweep a row in several turns give a thread enough for each reduction.
        fewest = max(fewest, min(size // max(PER_THREAD, run), MAX_SWEEPING_THREADS))
    elif 1 in shape and _is_one_row(draft, statements):
        each, fewest = max(each, min(ROW_VECTORS * run, _per_row_thread(draft, listed, size))), ROW_THREADS
    # A tile's threads hold its addresses and masks too, so they get more registers each.
    most = MAX_THREADS if 1 in shape else max(size // PER_TILE_THREAD, 2 * USUAL_THREADS)
    return min(max(size // each, min(fewest, size // run), WARP), most, MAX_THREADS)


def long_bounds(trace: BlockTrace) -> dict[int, int]:
    """The words whose size matters to the choice of threads, and the value from which each is long."""
    loops = [it for it in walk(trace.statements) if it.op == "loop"]
    if not _reduces(trace.statements) or _reduces(loops):
        return {}
    least = 2 * max(size_of(it.shape) for it in walk(trace.statements))
    return {word: least for loop in loops for word in _bounds(trace.listed, loop)}


def _bounds(nodes: Sequence[Node], loop: Statement) -> list[int]:
    """The integer words in a loop's condition."""
    found = (nodes[at] for at in reachable(nodes, loop.terms))
    return [it.value for it in found if it.op == "scalar" and it.dtype in INTEGERS]


def _reduces(statements: Iterable[Statement], ops: Sequence[str] = ("reduce", "scan")) -> bool:
    return any(it.op in ops and size_of(it.shape) > 1 for it in walk(statements))


def _is_one_row(draft: Draft, statements: Statements) -> bool:
    """Whether a program reduces about one block of each array, given that none of its bounds is long."""
    loops = [it for it in walk(statements) if it.op == "loop"]
    loaded = [it.array for it in statements if it.op == "load" and size_of(it.shape) > 1]
    is_short = all(_bounds(draft.listed, it) for it in loops) and len(loaded) == len(set(loaded))
    return is_short and _reduces(statements, ["reduce"]) and not _reduces(loops)


def _per_row_thread(draft: Draft, listed: list[Statement], size: int) -> int:
    """The elements that its registers have room for.

    Loops hold only what they load and carry. Without any, the compiler also keeps what it has worked out.
    """
    turns = ([draft.variables[at] for at in targets_in([it])] for it in listed if it.op == "loop")
    held = [sum(it.dtype.itemsize for it in turn if size_of(it.shape) == size) for turn in turns]
    return PER_ROW_THREAD * (2 if held and max(held) <= FEW_BYTES else 1)

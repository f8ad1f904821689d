"""Giving out shared memory by liveness, and checking that a program fits the card."""

from collections.abc import Iterator

from rawkern._core.device import SM_REGISTERS, WARP
from rawkern._jit.layout import TILE_ALIGNMENT, Tile, size_of
from rawkern._jit.lowering.draft import Draft, TooLarge
from rawkern._jit.program import Ring, Statement, Statements, walk

REGISTER_BYTES, MOST_REGISTERS = 4, 255
MOST_PER_THREAD = 256  # elements
WGMMA_SPARE_REGISTERS = 32  # beside its accumulators, which cannot spill
MBARRIER_BYTES = 8
_SMALL_REST = 16  # statements for which a small tile stays its own, as reusing it takes a barrier


def stage_bytes(tile: Tile) -> int:
    return max(tile.nbytes, TILE_ALIGNMENT if tile.ring >= 0 else 16)


def bytes_of(tile: Tile, rings: list[Ring]) -> int:
    return stage_bytes(tile) * (rings[tile.ring].stages if tile.ring >= 0 else 1)


def tiles_of(draft: Draft, statement: Statement) -> Iterator[int]:
    """The variables in shared memory that a statement uses."""
    used = {*draft.variables_of(*statement.terms), statement.target, statement.scratch} - {-1}
    return (it for it in sorted(used) if draft.variables[it].tile)


def _lifetimes(draft: Draft, listed: list[Statement]) -> dict[int, tuple[int, int]]:
    spans: dict[int, tuple[int, int]] = {}
    for at, statement in enumerate(listed):
        spans |= {it: (spans.get(it, (at,))[0], at) for it in tiles_of(draft, statement)}
    for start, loop in enumerate(listed):
        if loop.op == "loop":  # the next turn needs whatever came from before the loop
            end = start + len(list(walk(loop.body)))
            spans |= {it: (first, end) for it, (first, last) in spans.items() if first < start <= last < end}
    return spans


def allocate(draft: Draft, statements: Statements) -> int:
    """Give each tile and each ring's mbarriers a place. Returns the bytes that they take."""
    listed = list(walk(statements))
    spans, taken = _lifetimes(draft, listed), list[tuple[int, int, int, int]]()
    tiles = {it: tile for it in spans if (tile := draft.variables[it].tile)}
    top, line = 0, ""
    for variable in sorted(tiles, key=lambda it: -bytes_of(tiles[it], draft.rings)):
        tile, (first, last) = tiles[variable], spans[variable]
        size, align, start = bytes_of(tile, draft.rings), min(stage_bytes(tile), TILE_ALIGNMENT), 0
        last += _SMALL_REST if size < TILE_ALIGNMENT else 0
        for low, high, born, dead in sorted(taken):
            if born <= last and first <= dead and low < start + size and start < high:
                start = -(-high // align) * align
        taken.append((start, start + size, first, last))
        draft.update(variable, tile=tile._replace(start=start))
        top, line = max(top, start + size), line or listed[first].line
    if top > draft.target.device.shared_bytes - _barrier_bytes(draft.rings):
        stages = max((it.stages for it in draft.rings), default=1)
        need = top + _barrier_bytes(draft.rings)
        advice = "use smaller blocks" + f", or fewer than {stages} stages" * (stages > 1)
        problem = f"this kernel's tiles need {need} bytes of shared memory, and the card's limit is"
        raise TooLarge.at(line, f"{problem} {draft.target.device.shared_bytes}: {advice}")
    for at, ring in enumerate(draft.rings):
        draft.rings[at], top = ring._replace(barriers=top), top + _barrier_bytes([ring])
    return top


def _barrier_bytes(rings: list[Ring]) -> int:
    return sum(2 * it.stages * MBARRIER_BYTES for it in rings if it.box_bytes)


def check_registers(draft: Draft, statements: Statements) -> None:
    """Refuse a block that the threads cannot hold. Several that only do not fit together spill."""
    threads = draft.threads
    for it in sorted((it for it in walk(statements) if it.layout), key=lambda it: it.op != "dot"):
        size, registers = size_of(it.shape), min(MOST_REGISTERS, SM_REGISTERS // threads)
        is_too_long = size > threads * MOST_PER_THREAD
        if 1 in it.shape:
            if is_too_long:
                warps = size // MOST_PER_THREAD // WARP
                raise TooLarge.at(it.line, f"a block of {size} needs num_warps of {warps} or more")
            continue
        if it.op in ("dot", "load"):
            need = size * draft.variables[it.target].dtype.itemsize
            registers -= WGMMA_SPARE_REGISTERS if it.product and it.product.method == "wgmma" else 0
        else:  # whose elements need not all be there at once
            need = 0
        limit = threads * registers * REGISTER_BYTES
        if need > limit or (is_too_long and it.op != "copy"):
            need = max(need, size * REGISTER_BYTES * is_too_long)
            advice = "use smaller blocks" + ", or more warps" * (threads * MOST_REGISTERS < SM_REGISTERS // 2)
            problem = f"a block of shape {it.shape} needs {need} bytes of registers, and the limit"
            raise TooLarge.at(it.line, f"{problem} for {threads // WARP} warps is {limit}: {advice}")

"""Choosing which threads run each loop, by a rough model of an H100's times.

A team is a thread, a warp, a block or the whole grid. All its threads run a statement alike. A parallel loop
is dealt out to smaller teams, or else its turns run one after another.
"""

import enum
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from rawkern._core.device import WARP, DeviceInfo
from rawkern._loops.expressions import Expr, Var, interval, product, terms_of
from rawkern._loops.statements import (
    Access,
    Declare,
    Fold,
    If,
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
    walk,
)
from rawkern._loops.unrolling import copies_for
from rawkern._scalar.primitives import LIBM_BINARY, LIBM_SPECIAL, LIBM_UNARY

CLUSTER_BLOCKS, L2_BYTES = 8, 30 * 2**20
LOCAL_BYTES, SHARED_BYTES = 256, 40 * 1024  # the most for one thread's temporary, and for all of a block's
GUESSED_TURNS = 32  # of a loop whose count is not known
# Primitives that take long, in simple operations.
_SLOW = dict.fromkeys((*LIBM_UNARY[:-5], *LIBM_BINARY[:4], *LIBM_SPECIAL), 30)
_SLOW |= dict.fromkeys(("divide", "sqrt", "rsqrt", "quotient", "modulo"), 12)


class Team(enum.IntEnum):
    THREAD, WARP, BLOCK, GRID = range(4)


class Geometry(NamedTuple):
    team: Team  # that of the whole program
    threads: int
    blocks: int = 1
    sync: str = ""  # how the blocks wait for each other: "cluster", "cooperative", or not at all

    @property
    def is_loose(self) -> bool:
        """Whether it is a grid whose blocks cannot wait for each other."""
        return self.team is Team.GRID and not self.sync

    @property
    def launch_bounds(self) -> tuple[int, int]:
        """Threads, and blocks on one SM. Told of few, the assembler spends registers on loads in flight."""
        return self.threads, 4 if self.is_loose else 1

    def size(self, team: Team) -> int:
        return (1, WARP, self.threads, self.threads * self.blocks)[team]

    def teams(self, team: Team) -> int:
        return max(self.threads * self.blocks // self.size(team), 1)


def geometries(device: DeviceInfo) -> Iterator[Geometry]:
    yield from (Geometry(Team.THREAD, 1), Geometry(Team.WARP, WARP))
    yield from (Geometry(Team.BLOCK, threads) for threads in (128, 512, 1024))
    yield Geometry(Team.GRID, 256, 8 * device.sm_count)
    if device.has_clusters and device.sm_count >= 2 * CLUSTER_BLOCKS:
        yield from (Geometry(Team.GRID, threads, CLUSTER_BLOCKS, "cluster") for threads in (256, 512, 1024))
    yield from (Geometry(Team.GRID, threads, device.sm_count, "cooperative") for threads in (128, 512, 1024))


class Cost(NamedTuple):
    time: float  # in nanoseconds, on an idle GPU
    load: float  # the nanoseconds of one SM that it takes up


@dataclass(frozen=True)
class Deal:
    """Each turn of a nest of loops goes to one `team`. With no counters, the first runs the body."""

    counters: tuple[Var, ...]  # the last changes fastest
    body: Sequence[Statement]
    team: Team


def folds_of(body: Sequence[Statement]) -> dict[Var, str]:
    own = declared_in(body)
    return {it.var: it.op for it in walk(body) if isinstance(it, Fold) and it.var not in own}


def open_counts(block: Sequence[Statement]) -> list[Loop]:
    """The loops whose counts the host works out anew for each launch."""
    loops = (it for it in walk(block) if isinstance(it, Loop))
    return [it for it in loops if (count := it.counter.count) and count.is_on_host and count.number is None]


def bytes_of(memory: Memory) -> Expr:
    return product(memory.shape) * memory.dtype.itemsize


def on_chip(memory: Memory, team: Team, geometry: Geometry) -> int | None:
    """The bytes that a temporary takes of a thread's registers or a block's shared memory, if it fits."""
    size = bytes_of(memory).number
    if size is None or memory.is_pointed_at or team is Team.GRID:
        return None
    size = -(-size // 16) * 16 * (geometry.threads // WARP if team is Team.WARP else 1)
    return size if size <= (LOCAL_BYTES if team is Team.THREAD else SHARED_BYTES) else None


class Schedule:
    """`deals` says, by a loop and the team that reaches it, how it is dealt out. None means turn by turn."""

    def __init__(
        self,
        block: Sequence[Statement],
        geometry: Geometry,
        device: DeviceInfo,
        table: Sequence[Any],
        spare_bytes: int,
    ) -> None:
        self.geometry, self._table, self._spare_bytes = geometry, table, spare_bytes
        # The schedule is the same for every count of a loop that runs in order.
        self._guessed = {it.counter for it in open_counts(block) if not it.is_parallel}
        self._sms = min(geometry.blocks, device.sm_count)
        self.deals: dict[tuple[Loop, Team], Deal | None] = {}
        self._costs: dict[tuple[Loop, Team], Cost] = {}
        arrays = {it.memory for it in accesses(block)}
        self._is_cached = sum(interval(bytes_of(it), table)[1] for it in arrays) < L2_BYTES
        # The time that one load takes.
        self._latency = 600 if not self._is_cached else 300 if geometry.team is Team.GRID else 100
        start = {"": 0, "cluster": 500, "cooperative": 2000}[geometry.sync]
        self.time = (self.cost(block, geometry.team).time + start) * (1.05 if geometry.threads > 512 else 1)

    def turns(self, counter: Var) -> float:
        """A loop's usual count. One that depends on data is guessed from its bound."""
        if counter.count is None or counter in self._guessed:
            return GUESSED_TURNS
        if all(it.count for it in counter.count.free):
            middles: dict[Expr, tuple[int, int]] = {
                it: (int(self.turns(it) // 2),) * 2 for it in counter.count.free
            }
            most = interval(counter.count, self._table, middles)[1]
        else:
            most = math.sqrt(max(interval(counter.count, self._table)[1], 0))
        return GUESSED_TURNS if most == math.inf else max(most, 1)

    def cost(self, block: Sequence[Statement], team: Team, lane: Var | None = None) -> Cost:
        """`lane` is the counter that differs between neighbouring threads."""
        costs = [self._statement(it, team, lane) for it in block]
        return Cost(sum(it.time for it in costs), sum(it.load for it in costs))

    def _statement(self, it: Statement, team: Team, lane: Var | None) -> Cost:
        if isinstance(it, Loop):
            if team is Team.THREAD:
                return self._in_order(it, team, lane)
            if (it, team) not in self._costs:
                ways = [
                    (self._in_order(it, team), None),
                    *((self._dealt(deal, team), deal) for deal in self._deals(it, team)),
                ]
                self._costs[it, team], self.deals[it, team] = min(
                    ways, key=lambda way: self._badness(way[0], team)
                )
            return self._costs[it, team]
        if isinstance(it, Declare):
            is_spare = team is self.geometry.team or on_chip(it.memory, team, self.geometry) is not None
            size = interval(bytes_of(it.memory), self._table)[1] * self.geometry.teams(team)
            return Cost(0 if is_spare or size <= self._spare_bytes else math.inf, 0)
        used, count = own_accesses(it), _operations(reads_of(it))
        time = self._latency * any(not access.writes for access in used) + 2 * count
        load = 0.3 * count + sum(self._traffic(access, lane) for access in used)
        if isinstance(it, Store) and team is not Team.THREAD:
            return Cost(time + self._barrier(team), load)
        load *= self.geometry.size(team) / WARP
        branch = max((self.cost(way, team, lane) for way in blocks_of(it)), default=Cost(0, 0))
        return Cost(max(time, load / self._sms_of(team)) + branch.time, load + branch.load)

    def _sms_of(self, team: Team) -> float:
        return self._sms if team is Team.GRID else 1 if team is Team.BLOCK else 0.25

    def _badness(self, cost: Cost, team: Team) -> float:
        """A team that is one of many shares its SM with the others."""
        share = self.geometry.teams(team) / self._sms
        return cost.time + cost.load * share / 4 * (share > 1)

    def _traffic(self, access: Access, lane: Var | None) -> float:
        """For one warp, which moves 32-byte sectors."""
        steps = zip(access.index, access.memory.layout, strict=True)
        apart = sum(
            terms_of(index)[0].get(lane, 1) * interval(stride, self._table)[1]
            for index, stride in steps
            if lane in index.free
        )
        return 0.6 + 0.4 * min(abs(apart) * access.memory.dtype.itemsize, 32) * (
            0.4 if abs(apart) == 1 else 1
        )

    def _barrier(self, team: Team) -> float:
        if team is Team.GRID:
            return {"": 0, "cluster": 500, "cooperative": 1200}[self.geometry.sync]
        return (0, 5, 20 + self.geometry.threads / 32)[team]

    def _in_order(self, loop: Loop, team: Team, lane: Var | None = None) -> Cost:
        turn, count = self.cost(loop.body, team, lane), self.turns(loop.counter)
        # A loop that only loads is unrolled, and so has several loads in flight.
        overlap = 1 if holds(loop.body, Store, If, Loop) else 3
        return Cost(count * (turn.time / overlap + 3), count * (turn.load + self.geometry.size(team) / 64))

    def _deals(self, loop: Loop, team: Team) -> Iterator[Deal]:
        smaller = [it for it in Team if it < team]
        if (
            declared_in(loop.body).issuperset(assigned_in(loop.body))
            and not holds(loop.body, Point)
            and not loop.is_parallel
        ):
            yield from (Deal((), [loop], it) for it in smaller)
        counters, inner = list[Var](), loop if loop.is_parallel else None
        while inner:
            counters.append(inner.counter)
            yield from (Deal(tuple(counters), inner.body, it) for it in smaller[1:])
            for lane in reversed(counters):
                yield Deal((*(it for it in counters if it is not lane), lane), inner.body, Team.THREAD)
            inner = _next_in_nest(inner.body, counters)

    def copies(self, deal: Deal, team: Team) -> int:
        """How many of its turns a thread runs at once."""
        if deal.team is not Team.THREAD or not deal.counters:
            return 1
        rounds = math.ceil(math.prod(map(self.turns, deal.counters)) / self.geometry.size(team))
        if team is Team.GRID and not self._is_cached:  # more than two measured slower
            rounds = min(rounds, 2)
        return copies_for(
            deal.body, rounds, _operations([value for it in deal.body for value in reads_of(it)])
        )

    def _dealt(self, deal: Deal, team: Team) -> Cost:
        count, geometry = math.prod(map(self.turns, deal.counters)), self.geometry
        is_wide = deal.team is Team.THREAD and bool(deal.counters)
        turn = self.cost(deal.body, deal.team, deal.counters[-1] if is_wide else None)
        rounds = math.ceil(count / (geometry.size(team) // geometry.size(deal.team)))
        decoding = 4 * len(deal.counters)
        busy = math.ceil(count / WARP) * WARP if deal.team is Team.THREAD else count
        load = busy * (turn.load + 0.3 * decoding * geometry.size(deal.team) / WARP)
        load += geometry.size(team) / WARP * (2 + 6 * len(folds := folds_of(deal.body)))
        overlap = self.copies(deal, team) ** 0.6
        time = max(rounds * (turn.time / overlap + 2 * decoding), load / self._sms_of(team))
        joining = len(folds) * (0, 100, 200, 400)[team] + max(len(folds), 1) * self._barrier(team)
        return Cost(time + (math.inf if folds and team is Team.GRID and not geometry.sync else joining), load)


def _next_in_nest(body: Sequence[Statement], counters: Sequence[Var]) -> Loop | None:
    """A body as one parallel loop with the same count in every turn. New variables move inside it."""
    *before, last = body
    if not isinstance(last, Loop) or not last.is_parallel or jumps_in(last.body):
        return None
    if not all(isinstance(it, Set) and it.declares for it in before):
        return None
    stores, own = [it for it in accesses([last]) if it.writes], assigned_in(before)
    if any(it.memory.may_alias(store.memory) for it in accesses(before) for store in stores):
        return None
    if not own.isdisjoint(assigned_in([last])) or not own.union(counters).isdisjoint(last.count.free):
        return None
    return Loop(last.counter, [*before, *last.body], True) if before else last


def _operations(values: Sequence[Expr]) -> int:
    found, seen, count = list(values), set(values), 0
    for it in found:
        if it.op == "call":
            count += sum(_SLOW.get(node.op, 1) for node in it.data[1].nodes if node.args)
        else:
            count += bool(it.args)
        found += (arg for arg in it.args if arg not in seen)
        seen.update(it.args)
    return count

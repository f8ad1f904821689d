"""Prints a loop's program as a kernel,: its statements, and how its teams share them."""

import contextlib
import math
from collections.abc import Iterator, Sequence
from typing import Any

from rawkern._backends.printers import (
    print_c,
    print_python,
    special_library,
    type_name,
)
from rawkern._core.device import WARP
from rawkern._core.dtypes import BOOL, INT32, INT64, part_of
from rawkern._loops.barriers import Barriers
from rawkern._loops.expressions import (
    TRUE,
    ZERO,
    Expr,
    Substitution,
    Var,
    as_index,
    at_least_zero,
    constant,
    converted,
    interval,
    make,
    negated,
    product,
    select,
)
from rawkern._loops.formulas import graph_of, identity, ufunc
from rawkern._loops.spelling import FLAT, Speller
from rawkern._loops.statements import (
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
    holds,
    walk,
)
from rawkern._loops.teams import SHARED_BYTES, Deal, Team, bytes_of, folds_of, on_chip
from rawkern._loops.unrolling import together

POLL_NS = 4_000_000  # a long loop looks this often whether it must stop
_SLOT_BYTES = 2 * WARP * 8  # of shared memory, for the two sets of slots that folds take in turn


class Printer(Speller):
    """`text` is the kernel. Without `polls` nothing can stop it, and it needs no control block."""

    def __init__(
        self, block: Sequence[Statement], barriers: Barriers, bounds: Any, backend: str, *, polls: bool = True
    ) -> None:
        super().__init__(bounds, backend)
        self._schedule, self.geometry = barriers.schedule, barriers.schedule.geometry
        self._barriers, self._polls = barriers, polls
        self.scratch_bytes: Expr = ZERO
        self._shared_bytes = _SLOT_BYTES
        geometry = self.geometry
        self._sizes = {
            "threads": geometry.threads,
            "blocks": geometry.blocks,
            "clustered": geometry.sync == "cluster",
        }
        self._thread, self._block_index = (
            Var(INT64, -1, as_index(it)) for it in (geometry.threads, geometry.blocks)
        )
        self._failed, self._phases = (
            Var(INT32, -1),
            {team: Var(INT64, -1) for team in (Team.BLOCK, Team.GRID)},
        )
        for var, name in ((self._thread, "threadIdx"), (self._block_index, "blockIdx")):
            self._do(f"{self._name(var)} = int64({self._say.thread.format(name)})")
        for var in (self._failed, *self._phases.values()):
            self._set(var, constant(0, var.dtype))
        with self._inside(self._say.forever):  # so that a failed check can leave by a break
            self._block(block, geometry.team, is_last=True)
            self._do("break")
        self.text = self._whole()

    def _whole(self) -> str:
        say, geometry = self._say, self.geometry
        pointers = (
            say.parameter.format(type_name(part_of(it.dtype)), self._names[it]) for it in self.memories
        )
        kernel = say.kernel.format(
            cluster=say.cluster.format(geometry.blocks) if geometry.sync == "cluster" else "",
            bounds=geometry.launch_bounds,
            pointers="".join(pointers),
            words=f"Array<int64, {len(self.words)}>" if self.words else "Tuple<>",
        )
        first = [f"    {it}" for it in (say.shared.format(self._shared_bytes), *self._declarations) if it]
        return "\n".join(
            [
                say.head,
                *special_library(self._ops, say.name),
                *self._ahead,
                kernel,
                *first,
                *self._lines,
                say.end,
            ]
        )

    # ---- Teams ----

    def _rank(self, team: Team, within: Team) -> Expr:
        """Which of the teams in a larger one this thread's is. A grid's warps are dealt round its blocks."""
        thread, block, geometry = self._thread, self._block_index, self.geometry
        if within is Team.GRID and team is Team.WARP:
            return thread // WARP * geometry.blocks + block
        own = thread + block * geometry.threads if within is Team.GRID else thread % geometry.size(within)
        return ZERO if team >= within else own // geometry.size(team)

    def _barrier(self, team: Team) -> None:
        self._do(self._hoisted(self._say.barriers[team].format(**self._sizes)))

    def _combine(self, var: Var, op: str, team: Team) -> None:
        """Give every thread of a team the fold of all their values. It is a barrier too."""
        if team is Team.THREAD:
            return
        graph, function = graph_of(op, var.dtype), f"{op}_{var.dtype}"
        self._ahead[(print_c if self._say.name == "c" else print_python)(function, graph)] = None
        arguments = [self._name(var)]
        for each in (it for it in self._phases if it <= team):
            arguments += ("shared" if each is Team.BLOCK else "control", self._name(self._phases[each]))
        name = team.name.lower()
        call = self._say.fold.format(
            at=f"_{name}_{function}",
            team=name,
            function=function,
            kind=var.dtype,
            arguments=", ".join(arguments),
            **self._sizes,
        )
        self._do(f"{self._name(var)} = {self._hoisted(call)}")
        for each, phase in self._phases.items():
            if each <= team:
                self._set(phase, 1 - phase)

    def _poll(
        self, turn: Expr, counters: Sequence[Var], body: Sequence[Statement], team: Team, at_once: int
    ) -> None:
        """In a loop that may be long, leave if the host or a failed check has asked for that."""
        each = self._schedule.cost(body, team).time + 1
        loops = (it.counter for it in walk(body) if isinstance(it, Loop))
        most = [
            math.inf if it.count is None else interval(it.count, self._bounds)[1]
            for it in (*counters, *loops)
        ]
        is_brief = max(most) < 2**29 and math.prod(most[: len(counters)]) / at_once * each < 8 * POLL_NS
        if is_brief or not self._polls:
            return
        self.words.append(2 ** int(math.log2(max(POLL_NS / each, 1))) - 1)
        mask, asked = Var(INT64, -1), Var(INT32, -1)
        self._do(f"{self._name(mask)} = scalars[{len(self.words) - 1}]")
        with self._when(at_least_zero(make("and", INT64, (turn, mask)) - mask)):
            self._do(f"{self._name(asked)} = must_stop(control)")
            self._combine(asked, "maximum", team)
            self._break_if(converted(asked, BOOL))

    # ---- Statements ----

    def _block(self, block: Sequence[Statement], team: Team, *, is_last: bool = False) -> None:
        for it in block:
            if (it, team) in self._barriers.before:
                self._barrier(team)
            self._statement(it, team)
            if isinstance(it, Loop) and holds(it.body, Check) and not (is_last and it is block[-1]):
                if self._schedule.deals.get((it, team)):
                    self._combine(self._failed, "maximum", team)
                self._break_if(converted(self._failed, BOOL))

    def _statement(self, it: Statement, team: Team) -> None:
        match it:
            case Set():
                self._set(it.var, it.value)
            case Fold():
                self._set(it.var, ufunc(it.op, it.var, it.value))
            case Store() if team is not Team.THREAD:
                with self._when(at_least_zero(-self._rank(Team.THREAD, team))):
                    self._statement(it, Team.THREAD)
            case Store():
                values = list(map(self._text, it.values))
                writes = [
                    f"write({self._place(it.memory, it.index, part)}, {value})"
                    for part, value in enumerate(values)
                ]
                for each in writes:
                    self._do(each)
            case Declare():
                self._declare(it.memory, team)
            case Point():
                held = [Memory(target.dtype, ()) for target in it.targets]
                for pointer, target in (
                    *zip(held, it.targets, strict=True),
                    *zip(it.pointers, held, strict=True),
                ):
                    self._do(f"{self._name(pointer)} = {self._name(target)}")
            case Check():
                with self._when(negated(it.truth)):
                    self._do(f"report(control, {it.error}, {self._text(it.value)})")
                    self._set(self._failed, constant(1, INT32))
                    self._do("break")
            case Jump():
                self._do(it.word)
            case If():
                with self._when(it.truth):
                    self._block(it.body, team)
                if it.otherwise:
                    with self._inside(self._say.otherwise):
                        self._block(it.otherwise, team)
            case Loop() if deal := self._schedule.deals.get((it, team)):
                self._dealt(deal, team)
            case Loop():
                with self._counting(it.counter, ZERO, 1):
                    self._poll(it.counter, [it.counter], it.body, team, 1)
                    self._block(it.body, team)

    @contextlib.contextmanager
    def _counting(self, counter: Var, first: Expr, step: int) -> Iterator[None]:
        """The counter moves on at the top, so that `continue` means the same in both languages."""
        count = counter.count and self._held(counter.count)
        self._set(counter, first - step)
        with self._inside(self._say.forever):
            self._set(counter, counter + step)
            if count:
                self._break_if(make("less_equal", BOOL, (count, counter)))
            yield

    def _dealt(self, deal: Deal, team: Team) -> None:
        geometry, rank, folds = self.geometry, self._rank(deal.team, team), folds_of(deal.body)
        teams = geometry.size(team) // geometry.size(deal.team)
        earlier = {it: Var(it.dtype, -1) for it in folds}
        for var, op in folds.items():
            self._set(earlier[var], var)
            self._set(var, identity(op, var.dtype))
        counts: list[Any] = [it.count for it in deal.counters]
        counts = [
            it if interval(it, self._bounds)[0] >= 0 else make("max", INT64, (it, ZERO)) for it in counts
        ]
        if (
            team is Team.GRID
            and deal.team is Team.THREAD
            and math.prod(map(self._schedule.turns, deal.counters)) < teams / 2
        ):
            # There are few turns, so they are dealt out by warps, which spreads them over every SM.
            rank = self._rank(Team.WARP, team) * WARP + self._rank(Team.THREAD, Team.WARP)
        copies, counts = self._schedule.copies(deal, team), list(map(self._held, counts))
        total = self._held(product(counts))
        with self._counting(flat := Var(INT64, FLAT, total), rank, teams * copies):
            if deal.counters:
                self._poll(flat // (teams * copies), deal.counters, deal.body, deal.team, teams)
            if copies == 1:
                self._decode(flat, deal.counters, counts)
                self._block(deal.body, deal.team)
            turns = []
            for copy in range(copies if copies > 1 else 0):  # one past the end does the first again, in vain
                counts_too = make("less", BOOL, (flat + copy * teams, total)) if copy else TRUE
                self._set(own := Var(INT64, FLAT, total), select(counts_too, flat + copy * teams, flat))
                self._decode(own, counters := [Var(INT64, -1, it.count) for it in deal.counters], counts)
                turns.append((Substitution(dict(zip(deal.counters, counters, strict=True))), counts_too))
            self._block(together(deal.body, turns), Team.THREAD)
        for var, op in folds.items():
            if deal.team is not Team.THREAD:  # all its threads hold the same share
                self._set(
                    var,
                    select(at_least_zero(-self._rank(Team.THREAD, deal.team)), var, identity(op, var.dtype)),
                )
            self._combine(var, op, team)
            self._set(var, ufunc(op, earlier[var], var))

    def _decode(self, flat: Var, counters: Sequence[Var], counts: Sequence[Expr]) -> None:
        """Set the counters of a nest of loops, from the number of a turn."""
        for counter, count in zip(counters[:0:-1], counts[::-1], strict=False):
            self._set(rest := Var(INT64, FLAT, flat.count), flat // count)
            self._set(counter, flat - rest * count)
            flat = rest
        for counter in counters[:1]:
            self._set(counter, flat)

    def _declare(self, memory: Memory, team: Team) -> None:
        """Each team has a temporary of its own: in registers or shared memory, or else in scratch."""
        name, kind, geometry = self._name(memory), part_of(memory.dtype), self.geometry
        size, each = on_chip(memory, team, geometry), (bytes_of(memory) + 15) // 16 * 16
        if size is not None and team is Team.THREAD:
            size = max(size, 16)
            self._line(
                self._say.registers.format(
                    name=name, kind=type_name(kind), size=size, count=size // kind.itemsize
                )
            )
            return
        if size is not None and self._shared_bytes + size <= SHARED_BYTES + _SLOT_BYTES:
            space, offset = "shared", each * self._rank(team, Team.BLOCK) + self._shared_bytes
            self._shared_bytes += size
        else:
            space, offset = "scratch", each * self._rank(team, Team.GRID) + self.scratch_bytes
            self.scratch_bytes += each * geometry.teams(team)
        start = self._text(offset // kind.itemsize)
        self._do(f"{name} = {self._say.carve.format(kind=type_name(kind), memory=space, offset=start)}")

"""The pass that lets a plan's temporaries share memory where their lives do not overlap."""

import bisect
import math
from dataclasses import replace

from rawkern._core.dtypes import UINT8
from rawkern._core.plan import Access, Argument, Plan
from rawkern._core.spec import array_spec


def share_buffers(plan: Plan) -> Plan:
    """Move each temporary, the largest first, into an allocation that is large enough and idle meanwhile.

    A result's allocation is idle until its first launch. Launches run in order, on one stream.
    """
    plan = _rehoused(plan, _overwritten(plan))
    lives = _lives(plan)
    tenants = {slot: [lives[slot]] for slot in plan.results if slot in lives}  # by host, in order of time
    hosts: dict[int, int] = {}
    for slot in sorted(lives.keys() - tenants.keys(), key=lambda slot: (-plan.arrays[slot].high, slot)):
        roomy = (host for host in tenants if plan.arrays[host].high >= plan.arrays[slot].high)
        hosts[slot] = next((host for host in roomy if _is_idle(tenants[host], lives[slot])), slot)
        bisect.insort(tenants.setdefault(hosts[slot], []), lives[slot])
    return _rehoused(plan, hosts)


def _lives(plan: Plan) -> dict[int, tuple[float, float]]:
    """For each allocation, the first and the last launch that use it."""
    lives: dict[int, tuple[float, float]] = {}
    for at, launch in enumerate(plan.launches):
        for slot in (access.view.slot for access in launch.accesses()):
            if slot >= plan.operand_count:
                lives[slot] = lives.get(slot, (at,))[0], math.inf if slot in plan.results else at
    return lives


def _overwritten(plan: Plan) -> dict[int, int]:
    """For each temporary that its last reader can store over, the allocation of what that one stores."""
    hosts: dict[int, int] = {}
    candidates = [(at, it) for at, it in enumerate(plan.launches) if it.may_overwrite]
    lives = _lives(plan) if candidates else {}
    for at, launch in candidates:
        source, target, *others = (it.view for it in launch.accesses())
        is_alike = (source.spec, source.offset) == (target.spec, target.offset)
        if is_alike and {source.slot, target.slot} <= lives.keys() - {it.slot for it in others}:
            fits = plan.arrays[source.slot].high <= plan.arrays[target.slot].high
            if (
                fits
                and lives[source.slot][1] == at == lives[target.slot][0]
                and source.slot not in hosts.values()
            ):
                hosts[source.slot] = target.slot
    return hosts


def _rehoused(plan: Plan, hosts: dict[int, int]) -> Plan:
    if not hosts:
        return plan

    def moved(it: Argument) -> Argument:
        if isinstance(it, Access) and hosts.get(it.view.slot, it.view.slot) != it.view.slot:
            return replace(it, view=replace(it.view, slot=hosts[it.view.slot]))
        return it

    nothing = array_spec((0,), UINT8)
    arrays = (nothing if hosts.get(slot, slot) != slot else spec for slot, spec in enumerate(plan.arrays))
    launches = (
        replace(it, arguments=tuple(tuple(map(moved, group)) for group in it.arguments))
        for it in plan.launches
    )
    return replace(plan, arrays=tuple(arrays), launches=tuple(launches))


def _is_idle(lives: list[tuple[float, float]], life: tuple[float, float]) -> bool:
    at = bisect.bisect(lives, life)
    return (at == 0 or lives[at - 1][1] < life[0]) and (at == len(lives) or life[1] < lives[at][0])

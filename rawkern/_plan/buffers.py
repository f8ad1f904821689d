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
    lives: dict[int, tuple[float, float]] = {}  # by slot: the first and the last launch that use it
    for at, launch in enumerate(plan.launches):
        for slot in (access.view.slot for access in launch.accesses()):
            if slot >= plan.operand_count:
                lives[slot] = lives.get(slot, (at,))[0], math.inf if slot in plan.results else at
    tenants = {slot: [lives[slot]] for slot in plan.results if slot in lives}  # by host, in order of time
    hosts: dict[int, int] = {}
    for slot in sorted(lives.keys() - tenants.keys(), key=lambda slot: (-plan.arrays[slot].high, slot)):
        roomy = (host for host in tenants if plan.arrays[host].high >= plan.arrays[slot].high)
        hosts[slot] = next((host for host in roomy if _is_idle(tenants[host], lives[slot])), slot)
        bisect.insort(tenants.setdefault(hosts[slot], []), lives[slot])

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

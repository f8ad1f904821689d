"""The pass that runs a group early where that frees memory.

A group runs where its first reader would, and the function's results are read last. So each weight's gradient
would keep the activations that it sums until the end of a backward pass.
"""

from collections.abc import Iterable

from rawkern._core.plan import View
from rawkern._fusion.groups import Group, Partition
from rawkern._fusion.stages import arrays_made


def in_early_order(partition: Partition) -> list[Group]:
    """The groups, where one that stores far less than the temporaries that it reads follows their makers."""
    makers: dict[int, tuple[tuple[int, ...], View]] = {}  # by slot: its group's rank, and the array
    ranks: dict[Group, tuple[int, ...]] = {}
    for at, group in enumerate(partition.groups):
        slots = {view.slot for stage in group.members for view in partition.reads(stage)}
        read = [makers[it] for it in slots if it in makers]
        made = [it for stage in group.members for it in arrays_made(stage)]
        is_early = _largest(made) * 2 < _largest(view for _, view in read)
        ranks[group] = (*max(rank for rank, _ in read), at) if is_early else (at,)
        makers |= {view.slot: (ranks[group], view) for view in made}
    return sorted(ranks, key=ranks.__getitem__)


def _largest(views: Iterable[View]) -> int:
    return max((it.spec.size for it in views), default=0)

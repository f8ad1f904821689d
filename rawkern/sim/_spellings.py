"""From an instruction's spelling to the interpreter's handler and flags."""

import functools
import re
from typing import NamedTuple

from rawkern.sim._machine import machine

# Modifiers that change nothing here: the interpreter has no caches, and one coherent memory.
_IGNORED = re.compile(
    r"sync|aligned|uni|rn|approx|full|weak|nc|c[agsv]|lu|wb|wt|L[12]::.*|v[248]|x[124]|[1-5]d|tile|read|noftz"
    r"|cta|gpu|sys|release|acq_rel|global|local|const|param.*|bulk_group|mbarrier::complete_tx::bytes"
)
_FLAG_ALIASES = {
    "volatile": "polls",
    "relaxed": "polls",
    "acquire": "polls",
    "multicast::cluster": "multicast",
}
# These name another handler, whatever they do elsewhere: a copy's direction, and an atomic's vector.
_NAMING = {"cp": ("shared", "global"), "atom": ("v2", "v4", "v8")}
_NO_EFFECT = ("fence", "membar", "prefetch", "setmaxnreg", "griddepcontrol", "nanosleep", "wgmma.fence")


class Spelling(NamedTuple):
    handler: int | None
    flags: int


@functools.cache
def _flag_bits() -> dict[str, int]:
    return {name: 1 << bit for bit, name in enumerate(machine().flag_names().decode().split())}


@functools.cache
def spelling(opcode: str) -> Spelling:
    if opcode.startswith(_NO_EFFECT) or ".prefetch" in opcode:
        opcode = "nop"
    operation, *modifiers = re.sub(r"shared::\w+", "shared", opcode).split(".")
    operation = {"barrier": "bar"}.get(operation, operation)
    kept, flags = [operation], 0
    for modifier in modifiers:
        if modifier in _NAMING.get(operation, ()):
            kept.append(modifier)
        elif _FLAG_ALIASES.get(modifier, modifier) in _flag_bits():
            flags |= _flag_bits()[_FLAG_ALIASES.get(modifier, modifier)]
        elif not _IGNORED.fullmatch(modifier) and (modifier != "cluster" or operation == "bar"):
            kept.append(re.sub(r"^b(?=\d+$)", "u", modifier))
    if operation == "selp" or (operation == "mov" and kept[1:] != ["pred"]):
        kept = [operation]
    return Spelling(machine().find_handler(".".join(kept).encode()), flags)

"""What a function's bytecode takes from outside itself."""

import dis
import enum
import functools
from collections.abc import Iterator
from types import CodeType
from typing import NamedTuple

_OBSTACLES = {
    **dict.fromkeys(("STORE_GLOBAL", "DELETE_GLOBAL"), "sets the global {}"),
    **dict.fromkeys(("STORE_ATTR", "DELETE_ATTR"), "sets the attribute {}"),
    **dict.fromkeys(("LOAD_BUILD_CLASS", "LOAD_NAME"), "defines a class"),
    "IMPORT_NAME": "imports {}",
}
_ATTRIBUTE_LOADS = ("LOAD_ATTR", "LOAD_METHOD")
_NAMED_TUPLE_METHODS = ("_replace", "_asdict", "_fields")
_CHANGE_ARRAYS = {"out", "at", "fill", "put", "sort", "partition", "set", "copyto", "putmask", "place"}


class Load(NamedTuple):
    """An outside name, with the attributes that are looked up on it straight away, as in `np.linalg.norm`."""

    name: str
    is_global: bool  # or else it is in the function's closure
    attributes: tuple[str, ...]


class _Sign(enum.Enum):
    STORE = enum.auto()
    IDENTITY = enum.auto()
    NONE = enum.auto()


class _ClosureStore(NamedTuple):
    name: str


class Summary(NamedTuple):
    loads: tuple[Load, ...]
    obstacle: str  # what it does that no guard can cover, or ""
    closure_stores: tuple[str, ...]  # the variables of its closure that it sets
    may_store: bool  # whether it has a form of words that can change an array
    compares_identity: bool  # whether it uses `is` on anything but None
    compares_none: bool


def reaches_inside(attribute: str) -> bool:
    """Whether an attribute can lead from a harmless value to state, as `__globals__` does."""
    return (attribute.startswith("_") and attribute not in _NAMED_TUPLE_METHODS) or attribute == "gi_frame"


@functools.lru_cache(maxsize=4096)
def summarise(code: CodeType) -> Summary:
    """Scan a function's code, and that of the functions, lambdas and comprehensions inside it."""
    found = list(_scan(code, set(code.co_freevars)))
    loads = tuple(dict.fromkeys(it for it in found if isinstance(it, Load)))
    obstacle = next((it for it in found if isinstance(it, str)), "")
    stores = tuple(it.name for it in found if isinstance(it, _ClosureStore))
    return Summary(
        loads, obstacle, stores, _Sign.STORE in found, _Sign.IDENTITY in found, _Sign.NONE in found
    )


def _scan(code: CodeType, outside: set[str]) -> Iterator[Load | _ClosureStore | str | _Sign]:
    """Yields loads, stores, obstacles and signs. `outside` has the closure's names."""
    instructions = [it for it in dis.get_instructions(code) if it.opname != "EXTENDED_ARG"]
    targets = set(dis.findlabels(code.co_code))  # type: ignore[arg-type]
    followed = 0  # the instructions before this one are attributes of an earlier Load
    for at, it in enumerate(instructions):
        if it.opname == "LOAD_GLOBAL" or (it.opname == "LOAD_DEREF" and it.argval in outside):
            followed = at + 1
            while (
                instructions[followed].opname in _ATTRIBUTE_LOADS
                and instructions[followed].offset not in targets
            ):
                followed += 1
            attributes = tuple(each.argval for each in instructions[at + 1 : followed])
            yield Load(it.argval, it.opname == "LOAD_GLOBAL", attributes)
        elif it.opname in _OBSTACLES:
            yield _OBSTACLES[it.opname].format(it.argval)
        elif it.opname in ("STORE_DEREF", "DELETE_DEREF") and it.argval in outside:
            yield _ClosureStore(it.argval)
        elif it.opname in _ATTRIBUTE_LOADS and at >= followed and reaches_inside(it.argval):
            yield f"reads the attribute {it.argval}"
        elif it.opname == "IS_OP" and (it.offset in targets or not _is_singleton(instructions[at - 1])):
            yield _Sign.IDENTITY
        elif it.opname == "IS_OP" or it.opname.endswith("_NONE"):
            yield _Sign.NONE
        elif it.opname in ("STORE_SUBSCR", "STORE_SLICE") or (
            it.opname == "BINARY_OP" and it.argrepr[-1] == "="
        ):
            yield _Sign.STORE
    keywords = (name for constant in code.co_consts if type(constant) is tuple for name in constant)
    if not _CHANGE_ARRAYS.isdisjoint((*code.co_names, *keywords)):
        yield _Sign.STORE
    for inner in code.co_consts:
        if isinstance(inner, CodeType):
            yield from _scan(inner, outside.intersection(inner.co_freevars))


def _is_singleton(instruction: dis.Instruction) -> bool:
    return instruction.opname == "LOAD_CONST" and (instruction.argval is None or instruction.argval is ...)

"""Lines of one thread's code, in either language. Expressions are text that means the same in both."""

import contextlib
import itertools
import re
import textwrap
from collections import ChainMap, defaultdict
from collections.abc import Hashable, Iterator, Sequence
from typing import Any

from rawkern._backends.block.spelling import SPELLINGS
from rawkern._jit.layout import log2

# The names that a kernel has for its parameters and its own values.
_LOCAL = re.compile(r"\b(?:(?:[imprtv]|ring|filled|read|held)\d+|thread|warp|shared|memory|scalars)\b")


class Writer:
    def __init__(self, backend: str) -> None:
        self.language = "c" if backend == "cuda" else "python"
        self.lines: list[str] = []
        self.ahead: dict[str, str] = {}  # the definitions ahead of the kernel, and the name of each
        self.named = ChainMap[Hashable, str]()  # the values that have a name, in each open block
        self._depth, self._numbers, self._is_inside = 0, itertools.count(), False

    def say(self, entry: str, *operands: Any) -> str:
        text = SPELLINGS[entry][self.language != "c"].format(*operands, new="\0")
        if not text.startswith("@"):
            return text
        definition, text = text[1:].split("\n")
        return text.replace("\0", self.ahead.setdefault(definition, f"g{len(self.ahead)}"))

    def line(self, text: str) -> None:
        self.lines += ("    " * self._depth + it for it in text.splitlines())

    def do(self, text: str) -> None:
        if text:
            self.line(self.say("statement", text))

    def call(self, entry: str, *operands: Any) -> None:
        self.do(self.say(entry, *operands))

    def let(self, expression: str, key: Hashable = None) -> str:
        """Name a value. With a `key`, it is worked out once for as long as that name is in scope."""
        if key in self.named:
            return self.named[key]
        self.call("let", name := f"t{next(self._numbers)}", expression)
        if key is not None:
            self.named[key] = name
        return name

    def registers(self, kind: str, count: int, name: str = "") -> str:
        self.call("registers", name := name or f"r{next(self._numbers)}", kind, count)
        return name

    @contextlib.contextmanager
    def block(self, entry: str, *operands: Any) -> Iterator[None]:
        self.line(self.say("open", self.say(entry, *operands)))
        self.named, start = self.named.new_child(), len(self.lines)
        self._depth += 1
        yield
        if len(self.lines) == start:
            self.line(self.say("nothing"))
        self._depth -= 1
        self.named = self.named.parents
        self.line(self.say("close"))

    def when(self, condition: str) -> contextlib.AbstractContextManager[None]:
        """A block under a condition, unless that is empty."""
        return self.block("if", condition) if condition else contextlib.nullcontext()

    @contextlib.contextmanager
    def each(self, count: int, entry: str = "each") -> Iterator[str]:
        """An unrolled loop, and its index."""
        if count == 1:
            yield "0"
            return
        start, was_inside, self._is_inside = len(self.lines), self._is_inside, True
        with self.block(entry, index := f"i{next(self._numbers)}", count):
            yield index
        self._is_inside = was_inside
        if self.language == "python" and not was_inside:
            self._outline(start)

    def _outline(self, start: int) -> None:
        """Make a device function of the lines from `start` on, since Numba takes quadratic time on long ones.

        That is always right, as names are set once and all that changes is in arrays.
        """
        text = textwrap.indent(textwrap.dedent("\n".join(self.lines[start:])), "    ")
        del self.lines[start:]
        names = {it: f"x{at}" for at, it in enumerate(dict.fromkeys(_LOCAL.findall(text)))}
        given = [it for it in names if it not in re.findall(r"(?m)^ *(?:for )?(\w+) (?:=|in) ", text)]
        head = f"@device\ndef \0({', '.join(map(names.__getitem__, given))}):\n"
        definition = head + _LOCAL.sub(lambda it: names[it[0]], text)
        self.do(f"{self.ahead.setdefault(definition, f'g{len(self.ahead)}')}({', '.join(given)})")


def linear(index: str, images: Sequence[int]) -> str:
    """The exclusive or of the images of an index's set bits. Bits that move equally far move together."""
    masks: dict[int, int] = defaultdict(int)
    for at, image in enumerate(images):
        for bit in range(image.bit_length()):
            masks[bit - at] |= (image >> bit & 1) << at
    parts = [
        f"({index} & {mask})"
        if not shift
        else f"(({index} & {mask}) {'<<' if shift > 0 else '>>'} {abs(shift)})"
        for shift, mask in masks.items()
        if mask
    ]
    if index == "0" or not parts:
        return "0"
    return parts[0] if len(parts) == 1 else f"({' ^ '.join(parts)})"


def reindexed(index: str, bits: Sequence[int], among: Sequence[int]) -> str:
    """From a register's index where its bits supply `bits`, to that where they supply `among`."""
    if tuple(bits) == tuple(among):
        return index
    return linear(index, [1 << among.index(it) if it in among else 0 for it in bits])


def total(*parts: str | int) -> str:
    kept = [str(it) for it in parts if it not in (0, "0")]
    return f"({' + '.join(kept)})" if len(kept) > 1 else next(iter(kept), "0")


def scaled(index: str, factor: int) -> str:
    return index if factor == 1 or index == "0" else f"({index} * {factor})"


def split(index: str, width: int) -> tuple[str, str]:
    """An element's vector, and its place in that."""
    return (
        (index, "0")
        if width == 1 or index == "0"
        else (f"({index} >> {log2(width)})", f"({index} & {width - 1})")
    )

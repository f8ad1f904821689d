"""What a rolled loop takes from outside, as steps that the host repeats before each launch."""

from collections.abc import Callable, Hashable, Iterable
from typing import Any, NamedTuple, TypeAlias

from rawkern._loops.expressions import Expr, interval

Table: TypeAlias = list[Any]
LOCALS, GLOBALS = range(2)  # the table's first slots


class CannotRoll(Exception):
    """Says why a loop must run turn by turn."""


class _Step(NamedTuple):
    read: Callable[[Table], Any]
    describe: Callable[[Any], object] | None  # gives what the loop's program takes for granted of the value
    described: object


class Steps:
    """Each step fills the next slot of a table, from the slots before it. They hold no value of a call."""

    def __init__(self) -> None:
        self._steps: list[_Step] = []
        self.guards: Iterable[Expr] = ()  # integers that must be at least zero

    def add(
        self, table: Table, read: Callable[[Table], Any], describe: Callable[[Any], object] | None = None
    ) -> int:
        """Run a new step, and return its slot."""
        table.append(read(table))
        self._steps.append(_Step(read, describe, describe and describe(table[-1])))
        return len(table) - 1

    def expect(self, table: Table, describe: Callable[[Any], object]) -> None:
        """Say what counts of the value that the last step gave."""
        self._steps[-1] = _Step(self._steps[-1].read, describe, describe(table[-1]))

    def replay(self, table: Table) -> Table | None:
        """Fill a table that has its first slots. None means that the program does not hold for these."""
        try:
            for read, describe, described in self._steps:
                table.append(value := read(table))
                if describe and describe(value) != described:
                    return None
        except (ArithmeticError, AttributeError, LookupError, TypeError, ValueError):
            return None
        return table if all(interval(it, table)[0] >= 0 for it in self.guards) else None


class Changes:
    """Which of a loop's integers and layouts have been seen to change. The others are compiled in."""

    def __init__(self) -> None:
        self._first: dict[str, Hashable] = {}

    def varies(self, name: str, value: Hashable) -> bool:
        if self._first.setdefault(name, value) != value:
            self._first[name] = self
        return self._first[name] is self

"""Trace: a graph under construction, and the numbers that the host works out for it on each call."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from rawkern._core.dtypes import DType
from rawkern._scalar.graph import to_word
from rawkern._scalar.term import Builder, Term

# Reads one number out of a call's arguments.
HostValue = Callable[[Sequence[Any]], Any]
MAX_NODES = 20_000


class TraceError(TypeError):
    """A traced function did something that its kernels cannot do."""


def too_long() -> TraceError:
    return TraceError(f"a traced function has at most {MAX_NODES} operations: split it into several")


@dataclass(frozen=True)
class Constant:
    """A HostValue that is the same on every call."""

    value: Any

    def __call__(self, arguments: Sequence[Any]) -> Any:
        return self.value


class HostValues(list[Any]):
    """A call's arguments, and the numbers that the function has made of them so far."""

    def __init__(self, arguments: Sequence[Any]) -> None:
        super().__init__(arguments)
        self.derived: list[Any] = []


class Trace(Builder):
    """A graph under construction, and how to work out its run-time scalars on each call."""

    def __init__(self) -> None:
        super().__init__()
        self.tracer_type: type | None = None  # a subclass of Tracer, for every function's results
        self.scalars: list[tuple[HostValue, DType]] = []
        self._steps: list[tuple[Callable[..., Any], list[HostValue]]] = []

    def words(self, arguments: Sequence[Any]) -> list[int]:
        """The run-time scalars of one call."""
        if not (self.scalars or self._steps):
            return []
        given = self._derive(HostValues(arguments)) if self._steps else arguments
        return [to_word(value(given), dtype) for value, dtype in self.scalars]

    def step(self, function: Callable[..., Any], operands: list[HostValue]) -> HostValue:
        """Add a function of numbers that the host runs once on each call."""
        self._check_size()
        at = len(self._steps)
        self._steps.append((function, operands))
        return lambda given: given.derived[at]  # type: ignore[attr-defined]

    def _derive(self, given: HostValues) -> HostValues:
        for function, operands in self._steps[len(given.derived) :]:
            given.derived.append(function(*[operand(given) for operand in operands]))
        return given

    def _check_size(self) -> None:
        if len(self.nodes) + len(self._steps) > MAX_NODES:
            raise too_long()

    def add(self, op: str, dtype: DType, args: tuple[int, ...] = (), value: int = 0) -> Term:
        self._check_size()
        return super().add(op, dtype, args, value)

    def operate(self, method: str, operands: Sequence[Any]) -> Any:
        """A Python operator's result, where this kind of trace has a rule of its own for it, or else None."""

    def weakened(self, operands: Sequence[Any], name: str = "") -> Sequence[Any]:
        """The operands of an elementwise function, after any conversion that this kind of trace makes."""
        return operands

    def scalar(self, value: HostValue, dtype: DType) -> Term:
        if isinstance(value, Constant):
            return self.constant(value.value, dtype)
        self.scalars.append((value, dtype))
        return self.add("scalar", dtype, value=len(self.scalars) - 1)

"""Columns of figures from results, and Markdown tables of them."""

import re
import statistics
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import NamedTuple, TypeAlias

from rawkern._compare.harness.results import TITLES, Result
from rawkern._compare.report import tables

Reference: TypeAlias = Callable[[Result], float | None]  # the seconds to set ours against
_WORDS = {"Against", "Verdict", "Reference"}  # columns of words, besides the first


class Column(NamedTuple):
    title: str
    cell: Callable[[Result], str]
    ratio: Callable[[Result], float | None] | None = None  # if a mean of it makes sense


def seconds(result: Result, backend: str = "cuda") -> float:
    return result.times[TITLES[backend]]


def ceiling(result: Result) -> float | None:
    return result.ceiling_seconds


def plain_copy(result: Result) -> float | None:
    return result.ceiling_seconds if result.ceiling == "copy" else None


def fastest_peer(result: Result) -> float | None:
    return min(result.peers.values(), default=None)


def peer(name: str) -> Reference:
    return lambda result: result.peers.get(name)


def ratio_text(ratio: float | None) -> str:
    if ratio is None:
        return ""
    return f"{ratio:,.0f}" if ratio >= 9.995 else f"{ratio:.2f}" if ratio >= 0.01 else f"{ratio:.3f}"


def _ratio(result: Result, reference: Reference, backend: str) -> float | None:
    theirs = reference(result)
    return theirs / seconds(result, backend) if theirs else None


def ratios(results: Iterable[Result], reference: Reference, backend: str) -> list[float]:
    return [found for it in results if (found := _ratio(it, reference, backend))]


def _ratio_column(title: str, ratio: Callable[[Result], float | None]) -> Column:
    return Column(title, lambda result: ratio_text(ratio(result)), ratio)


def over(reference: Reference, title: str = "") -> list[Column]:
    """The reference's time over each back end's."""

    def column(backend: str, prefix: str) -> Column:
        return _ratio_column(prefix + TITLES[backend], lambda result: _ratio(result, reference, backend))

    return [column("cuda", f"{title}: " if title else ""), column("numba", "")]


def peer_over_ceiling(name: str) -> Column:
    def ratio(result: Result) -> float | None:
        return (result.ceiling_seconds or 0) / result.peers[name] if name in result.peers else None

    return _ratio_column(name, ratio)


def _three_digits(value: float) -> str:
    return f"{value:,.0f}" if value >= 99.95 else f"{value:#.3g}"


def time(unit: str, title: str = "") -> Column:
    scale = {"ms": 1e3, "µs": 1e6}[unit]
    return Column(f"{title}, {unit}" if title else unit, lambda it: _three_digits(seconds(it) * scale))


def teraflops(title: str = "") -> Column:
    unit = f"{title}, TFLOP/s" if title else "TFLOP/s"
    return Column(unit, lambda it: tables.figure(it.flops / seconds(it) / 1e12))


BANDWIDTH = Column("GB/s", lambda it: f"{it.nbytes / seconds(it) / 1e9:,.0f}")
ERROR = Column("Error", lambda it: re.sub(r"e-0", "e-", f"{it.twins['cuda'].error:.1e}"))
FASTEST_PEER = Column("Reference", lambda it: min(it.peers, key=it.peers.__getitem__, default=""))


def duration_on(backend: str) -> Column:
    return Column(TITLES[backend], lambda it: tables.duration(seconds(it, backend)))


def markdown(titles: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    rule = "|".join("---" if at == 0 or it in _WORDS else "--:" for at, it in enumerate(titles))
    lines = ["| " + " | ".join(row) + " |" for row in (titles, *rows)]
    return "\n".join([lines[0], f"|{rule}|", *lines[1:]])


class NotReached(LookupError):
    """The run stopped ahead of a workload."""


class Results:
    """A run's results, to be picked by regular expressions."""

    def __init__(self, results: Iterable[Result], pending: Sequence[str] = ()) -> None:
        self._by_name, self._pending = {it.name: it for it in results}, pending

    def named(self, pattern: str) -> list[Result]:
        if any(re.fullmatch(pattern, name) for name in self._pending):
            raise NotReached(pattern)
        found = [it for name, it in self._by_name.items() if re.fullmatch(pattern, name)]
        if not found:
            raise ValueError(f"the run has no workload that matches {pattern}")
        return found

    def table(
        self, title: str, rows: str, sides: Mapping[str, Sequence[Column]], *, mean: bool = False
    ) -> str:
        """A row for each label that matches `rows`, and a last one of geometric means if asked.

        Each of the `sides` is a workload's name with `{}` for the label, and the columns of that workload.
        """
        first = next(iter(sides)).format(f"({rows})")
        labels = [re.sub(f"^{first}$", r"\1", it.name) for it in self.named(first)]
        cells = [
            (column, [self.named(name.format(it))[0] for it in labels])
            for name, columns in sides.items()
            for column in columns
        ]
        lines = [[label, *(column.cell(of[at]) for column, of in cells)] for at, label in enumerate(labels)]
        if mean:
            lines.append(["**geometric mean**", *(_mean_cell(*it) for it in cells)])
        return markdown([title, *(column.title for column, _ in cells)], lines)


def _mean_cell(column: Column, results: Sequence[Result]) -> str:
    if column.ratio is None:
        return ""
    return f"**{ratio_text(statistics.geometric_mean(filter(None, map(column.ratio, results))))}**"

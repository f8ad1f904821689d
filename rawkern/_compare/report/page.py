"""A run as one HTML page, which needs no network, no script and no other file."""

import base64
import statistics
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import jinja2

from rawkern._compare.harness import families
from rawkern._compare.harness.results import BACKENDS, TITLES, Result, Run
from rawkern._compare.report import charts, summary, tables

_SERIES_TITLES = {
    "add": "a + b, float32",
    "sum": "sums of rows of 1024, float32",
    "matmul": "a @ b, bfloat16 cubes",
}


class _Chart(NamedTuple):
    svg: str | None
    description: str
    caption: str = ""


def _medians(pairs: Sequence[tuple[float, float]], unit: str = "") -> str:
    medians = (tables.figure(statistics.median(values)) for values in zip(*pairs, strict=True))
    return ", ".join(
        f"{title} {median}{unit}" for title, median in zip(TITLES.values(), medians, strict=False)
    )


def _twin_charts(results: Sequence[Result]) -> Iterator[_Chart]:
    shares = [
        (first / result.tolerance, second / result.tolerance)
        for result in results
        if result.right and result.tolerance
        for first, second in [[result.twins[backend].error or 0 for backend in BACKENDS]]
    ]
    launches = summary.pairs((it for it in results if it.clock != "host"), "launch_seconds")
    microseconds = [(first * 1e6, second * 1e6) for first, second in launches]
    for title, pairs, unit, meaning in (
        ("Error over tolerance", shares, "", "The distance from float64, where 1 is the most that passes."),
        (
            "Registers",
            summary.pairs(results, "registers"),
            "",
            "A thread's, in the workload's widest kernel.",
        ),
        (
            "Compile time, s",
            summary.pairs(results, "compile_seconds"),
            " s",
            "All of a workload's kernels, when they entered the cache. "
            "The first in a process includes the compiler's start.",
        ),
        ("Launch time, µs", microseconds, " µs", "The host's time in one call, with its allocations."),
    ):
        svg = charts.twins(title, pairs, logarithmic=bool(unit))
        yield _Chart(svg, title, f"{meaning} Medians: {_medians(pairs, unit)}.")


def _data_address(svg: str) -> str:
    return f"data:image/svg+xml;base64,{base64.b64encode(svg.encode()).decode()}"


def render(run: Run) -> str:
    templates = jinja2.Environment(
        loader=jinja2.PackageLoader("rawkern._compare.report"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    templates.filters |= {
        "data_address": _data_address,
        "duration": tables.duration,
        "error": tables.error_text,
    }
    sweeps = {_SERIES_TITLES.get(name, name): it for name, it in summary.size_series(run.results).items()}
    return templates.get_template("page.html").render(
        run=run,
        report=tables,
        titles=TITLES,
        colours=charts.COLOURS,
        families=families.grouped(run.results),
        overview=[_Chart(charts.overview(run), "Speed over the fastest peer, by family")],
        rooflines=[
            _Chart(charts.roofline(run, it, close=close), f"Roofline of {TITLES[it]}")
            for close in (False, True)
            for it in BACKENDS
        ],
        sweeps=[_Chart(charts.sweep(title, it, run.l2_bytes), title) for title, it in sweeps.items()],
        twins=list(_twin_charts(run.results)),
    )

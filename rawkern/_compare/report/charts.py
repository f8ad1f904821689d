"""The charts, as SVG. They have no background, and their colours read on a light or a dark one."""

import functools
import io
import math
import re
import statistics
import warnings
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple, ParamSpec

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import FuncFormatter, LogLocator, NullFormatter

from rawkern._compare.harness import families
from rawkern._compare.harness.results import BACKENDS, TITLES, Result, Run
from rawkern._compare.report import summary, tables

COLOURS = {"cuda": "#2f81d6", "numba": "#e07b1a"}
INK = "#747e89"
_PEER_STYLES = (("#2da06a", "^"), ("#a371d9", "D"), (INK, "v"))
_PRECISION_COLOURS = dict(
    zip(
        families.PRECISIONS,
        ("#a371d9", "#d65c9e", "#2da06a", "#b3961a", "#1c9fb8", "#d9534a", "#7a8794"),
        strict=True,
    )
)
_MARKERS = {families.MATRICES: "o", families.CONVOLUTION: "^", families.ATTENTION: "s"}
_CLOSE_INTENSITY = 16
_NOT_XML = re.compile(r"[\x00-\x08\x0b\x0c\x0e-\x1f]")
_STYLE: dict[Any, Any] = {
    "text.parse_math": False,
    "svg.fonttype": "none",
    "svg.hashsalt": "rawkern",
    "font.size": 10,
    "font.sans-serif": ["DejaVu Sans", "Verdana", "Helvetica", "Arial"],
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.axisbelow": True,
    "axes.titlelocation": "left",
    "axes.titlesize": 11,
    "axes.titleweight": "bold",
    "grid.alpha": 0.2,
    "legend.frameon": False,
    "legend.fontsize": 9,
    "legend.handletextpad": 0.4,
    "legend.columnspacing": 1.2,
    **dict.fromkeys(("text.color", "axes.labelcolor", "axes.edgecolor", "grid.color"), INK),
    **dict.fromkeys(("xtick.color", "ytick.color"), INK),
}

_Arguments = ParamSpec("_Arguments")


def as_svg(draw: Callable[_Arguments, Figure | None]) -> Callable[_Arguments, str | None]:
    """Draw in the charts' style, whatever the user's is. None where there is nothing to draw."""

    @functools.wraps(draw)
    def drawn(*args: _Arguments.args, **keywords: _Arguments.kwargs) -> str | None:
        with matplotlib.rc_context(), warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Glyph")  # the reader's fonts draw the text
            matplotlib.rcdefaults()
            matplotlib.rcParams.update(_STYLE)
            figure, text = draw(*args, **keywords), io.StringIO()
            if figure is None:
                return None
            figure.savefig(text, format="svg", transparent=True, metadata={"Date": None, "Creator": None})
        return _NOT_XML.sub("?", text.getvalue())

    return drawn


def _canvas(width: float, height: float) -> tuple[Figure, Axes]:
    figure = Figure((width, height), layout="constrained")
    return figure, figure.add_subplot()


def _logarithmic(axes: Axes, steps: Sequence[float] = (1,)) -> None:
    """Make an axis logarithmic, labelled with plain numbers at these steps of each decade."""
    axes.set(xscale="log", yscale="log")
    axes.grid(True)
    for axis in (axes.xaxis, axes.yaxis):
        axis.set_major_locator(LogLocator(subs=steps, numticks=12))
        axis.set_major_formatter(FuncFormatter(lambda value, _: f"{value:g}"))
        axis.set_minor_formatter(NullFormatter())


@as_svg
def overview(run: Run) -> Figure | None:
    """Each family's geometric mean of speed over the fastest peer."""
    rows = {}
    for family, results in families.grouped(run.results).items():
        ratios = summary.over_best_peer(results)
        if all(ratios.values()) and family not in (families.HOST, families.SWEEPS):
            rows[f"{family} ({len(ratios['cuda'])})"] = ratios
    if not rows:
        return None
    figure, axes = _canvas(4.8, 1.1 + 0.34 * len(rows))
    for backend, shift in zip(BACKENDS, (-0.2, 0.2), strict=True):
        means = [statistics.geometric_mean(ratios[backend]) for ratios in rows.values()]
        places = [at + shift for at in range(len(rows))]
        bars = axes.barh(places, means, 0.37, color=COLOURS[backend], label=TITLES[backend])
        axes.bar_label(bars, fmt="%.2f", padding=3, fontsize=8.5)
    axes.axvline(1, color=INK, linestyle="--", linewidth=1, zorder=0, label="fastest peer")
    axes.set_yticks(range(len(rows)), list(rows))
    axes.tick_params(axis="y", length=0)
    axes.margins(x=0.14)
    axes.set_ylim(len(rows) - 0.5, -0.5)
    device = run.environment["device"].partition(",")[0][:40]
    figure.supxlabel(f"speed over the fastest peer, geometric mean\n{device}", fontsize=9)
    handles, labels = axes.get_legend_handles_labels()
    figure.legend([*handles[1:], handles[0]], [*labels[1:], labels[0]], loc="outside upper center", ncols=3)
    return figure


class _Point(NamedTuple):
    name: str
    intensity: float  # operations for each byte
    speed: float  # TFLOP/s


def _points(run: Run, backend: str) -> list[_Point]:
    """Sweeps are left out, as L2 serves their small sizes."""
    return [
        _Point(result.name, result.flops / result.nbytes, result.flops / seconds / 1e12)
        for result in run.results
        if result.flops and result.nbytes and not families.series_of(result.name)
        if (seconds := result.twins[backend].seconds)
    ]


@as_svg
def roofline(run: Run, backend: str, *, close: bool = False) -> Figure | None:
    """Under the ceilings that this run measured. A `close` one has the matrix work, on a linear scale."""
    bandwidth, peaks = summary.copy_rate(run.results), summary.cublas_rates(run.results)
    points = [it for it in _points(run, backend) if not close or it.intensity >= _CLOSE_INTENSITY]
    if not points or not (bandwidth or peaks):
        return None
    figure, axes = _canvas(4.8, 3.6 if close else 4.6)
    _logarithmic(axes)
    _, intensities, speeds = zip(*points, strict=True)
    ridges = [peak / bandwidth for peak in peaks.values() if bandwidth]
    left, right = min(*intensities, *ridges, math.inf) / 2, max(*intensities, *ridges, 1) * 2
    top = max([*speeds, *(peak / 1e12 for peak in peaks.values())])
    ceilings = _draw_ceilings(axes, bandwidth, peaks, left, right)
    kinds, precisions = _draw_points(axes, points)
    axes.set(xlim=(left, right), xlabel="FLOP per byte", ylabel="TFLOP/s")
    if close:
        axes.set(yscale="linear", ylim=(0, top * 1.08), title=f"{TITLES[backend]}: matrix work, linear scale")
        return figure
    axes.set(ylim=(min(speeds) / 2, top * 2), title=TITLES[backend])
    axes.add_artist(axes.legend(handles=ceilings, loc="lower right", title="ceilings", alignment="left"))
    axes.legend(kinds.values(), kinds, loc="upper left", handlelength=1)
    figure.legend(precisions.values(), precisions, loc="outside lower center", ncols=6, handlelength=0.8)
    return figure


def _draw_ceilings(
    axes: Axes, bandwidth: float | None, peaks: Mapping[str, float], left: float, right: float
) -> list[Line2D]:
    lines = []
    if bandwidth:
        slope = np.geomspace(left, max(peaks.values()) / bandwidth if peaks else right)
        lines += axes.plot(
            slope, slope * bandwidth / 1e12, color=INK, label=f"copy, {bandwidth / 1e9:.0f} GB/s"
        )
    for precision, peak in sorted(peaks.items(), key=lambda item: -item[1]):
        span, colour = [peak / bandwidth if bandwidth else left, right], _PRECISION_COLOURS[precision]
        label = f"cuBLAS {precision}, {tables.figure(peak / 1e12)}"
        lines += axes.plot(span, [peak / 1e12] * 2, color=colour, linewidth=1.1, label=label)
    return lines


def _draw_points(axes: Axes, points: Sequence[_Point]) -> tuple[dict[str, Line2D], dict[str, Line2D]]:
    """Returns the keys to their shapes, and to their colours."""
    kinds, precisions = {}, {}
    for name, intensity, speed in points:
        family, precision = families.family_of(name), families.precision_of(name)
        marker, colour = _MARKERS.get(family, "D"), _PRECISION_COLOURS[precision]
        axes.plot(intensity, speed, marker, color=colour, markersize=4.5, alpha=0.75, markeredgewidth=0)
        kinds[family.partition(",")[0] if family in _MARKERS else "Other"] = _key(marker, INK)
        precisions[precision] = _key("o", colour)
    return kinds, precisions


def _key(marker: str, colour: str) -> Line2D:
    return Line2D([], [], marker=marker, color=colour, linestyle="", markersize=5)


def _size(nbytes: float, _: object = None) -> str:
    scale, unit = (1e9, "GB") if nbytes >= 1e9 else (1e6, "MB") if nbytes >= 1e6 else (1e3, "kB")
    return f"{nbytes / scale:g} {unit}"


@as_svg
def sweep(title: str, results: Sequence[Result], l2_bytes: int | None) -> Figure:
    """Every contender's speed against the bytes that the job must move."""
    figure, axes = _canvas(4.2, 3.7)
    _logarithmic(axes)
    arithmetic = all(map(tables.is_arithmetic, results))
    styles = {TITLES["cuda"]: (COLOURS["cuda"], "o"), TITLES["numba"]: (COLOURS["numba"], "x")}
    peers = dict.fromkeys(name for result in results for name in result.peers)
    styles |= {name: _PEER_STYLES[at % len(_PEER_STYLES)] for at, name in enumerate(peers)}
    lines: list[Any] = []
    top = 0.0
    for name, (colour, marker) in styles.items():
        timed = [result for result in results if name in result.times]
        speeds = [(it.flops / 1e12 if arithmetic else it.nbytes / 1e9) / it.times[name] for it in timed]
        top = max([top, *speeds])
        sizes, layer = [it.nbytes for it in timed], 2 if name in peers else 3
        lines += axes.plot(
            sizes, speeds, color=colour, marker=marker, markersize=4.5, linewidth=1.2, zorder=layer
        )
    smallest = results[0].nbytes / 2
    axes.set(xlim=(smallest, results[-1].nbytes * 2), xlabel="bytes moved", title=title)
    axes.set(yscale="linear", ylim=(0, top * 1.08), ylabel="TFLOP/s" if arithmetic else "GB/s")
    axes.xaxis.set_major_locator(LogLocator(numticks=5))
    axes.xaxis.set_major_formatter(FuncFormatter(_size))
    if l2_bytes and l2_bytes > smallest:
        lines.append(axes.axvspan(smallest, l2_bytes, color=INK, alpha=0.14, linewidth=0))
    axes.legend(lines, [*styles, "fits in L2"][: len(lines)], loc="upper left")
    return figure


@as_svg
def twins(title: str, pairs: Sequence[tuple[float, float]], *, logarithmic: bool = False) -> Figure | None:
    """A point for each workload. On the diagonal the back ends are equal."""
    if not pairs:
        return None
    figure, axes = _canvas(3.4, 3.4)
    low, high = min(map(min, pairs)), max(map(max, pairs))
    limits = (low / 1.6, high * 1.6) if logarithmic else (0, high * 1.1 or 1)
    if logarithmic:
        _logarithmic(axes, (1, 2, 5) if high / low < 20 else (1, 3) if high / low < 300 else (1,))
    axes.grid(True)
    axes.plot(limits, limits, color=INK, linewidth=1, linestyle="--")
    axes.plot(*zip(*pairs, strict=True), "o", color="#1c9fb8", markersize=5, alpha=0.6, markeredgewidth=0)
    axes.set(xlim=limits, ylim=limits, xlabel=TITLES["cuda"], ylabel=TITLES["numba"], title=title)
    return figure

"""Draws the README's tables of speeds as its chart: `python bench/chart.py README.md docs/speed.svg`."""

import re
from pathlib import Path
from typing import NamedTuple

import typer
from matplotlib.figure import Figure

from rawkern._compare.cli import plain_errors
from rawkern._compare.harness.results import BACKENDS, TITLES
from rawkern._compare.report import charts
from rawkern._compare.report.outputs import check_outputs

HEADINGS = ("Work", "Against", "CUDA C", "Numba", "Verdict")
HEADER = f"| {' | '.join(HEADINGS)} |"
NOISE = 0.1  # of a ratio of matrix work, from run to run


class Row(NamedTuple):
    label: str
    ratios: dict[str, list[float]]  # for each back end: one ratio, or the ends of a range


def read_rows(page: str) -> list[Row]:
    """The rows of the Markdown tables under HEADER."""
    if HEADER not in page:
        raise ValueError(f"there is no table that starts with {HEADER}")
    rows = []
    tables = (text.partition("\n\n")[0] for text in page.split(HEADER)[1:])
    for line in (line for table in tables for line in table.splitlines()[2:]):
        plain = re.sub(r"`|\[|\]\(.*?\)", "", line)  # without the marks of code and links
        work, against, *cells, _ = (cell.strip() for cell in plain.strip("|").split("|"))
        ratios = ([float(it) for it in cell.split(" to ")] for cell in cells)
        rows.append(Row(f"{work}\nagainst {against}", dict(zip(BACKENDS, ratios, strict=True))))
    return rows


@charts.as_svg
def draw(rows: list[Row]) -> Figure:
    """Dots on a logarithmic axis, so that half the speed lies as far from 1 as twice does."""
    figure = Figure((8, 1 + 0.42 * len(rows)), layout="constrained")
    axes = figure.add_subplot(xscale="log", ylim=(len(rows) - 0.5, -0.5))
    for at, row in enumerate(rows):
        for (backend, ratios), shift in zip(row.ratios.items(), (-0.16, 0.16), strict=True):
            title = None if at else TITLES[backend]
            axes.plot(
                ratios, [at + shift] * len(ratios), "o-", color=charts.COLOURS[backend], ms=5, label=title
            )
    noise = f"±{NOISE:.0%}, the noise of matrix work"
    axes.axvspan(1 - NOISE, 1 + NOISE, color=charts.INK, alpha=0.2, linewidth=0, zorder=0, label=noise)
    axes.set_yticks(range(len(rows)), [row.label for row in rows], fontsize=8.5)
    axes.set_xticks((0.5, 1, 2, 4, 8, 16), ("0.5", "1", "2", "4", "8", "16"))
    axes.set_xlabel("the reference's time over ours: more is faster")
    axes.minorticks_off()
    axes.grid(True)
    figure.legend(loc="outside upper right", ncols=3)
    return figure


def main(readme: Path, svg: Path) -> None:
    """Draw the table of speeds in a Markdown page."""
    with plain_errors():
        check_outputs(svg, inputs=[readme])
        if svg.suffix != ".svg":
            raise ValueError(f"the last argument is the chart to write, and {svg} does not end in .svg")
        drawn = draw(read_rows(readme.read_text("utf-8")))
        assert drawn is not None
        svg.write_text(drawn, "utf-8")


if __name__ == "__main__":
    typer.run(main)

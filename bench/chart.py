"""Draws the README's chart from a saved run: `python bench/chart.py run.json docs/speed.svg`."""

from pathlib import Path

import typer

from rawkern._compare.cli import plain_errors
from rawkern._compare.report import charts, saved
from rawkern._compare.report.outputs import check_outputs


def main(runs: list[Path], svg: Path) -> None:
    """Draw each family's speed over the fastest peer, from the files of `rawkern compare --json`."""
    with plain_errors():
        check_outputs(svg, inputs=runs)
        if svg.suffix != ".svg":
            raise ValueError(f"the last argument is the chart to write, and {svg} does not end in .svg")
        drawn = charts.overview(saved.load(runs), width=7)
        if drawn is None:
            raise ValueError(f"no peer was timed in {', '.join(map(str, runs))}")
        svg.write_text(drawn, "utf-8")


if __name__ == "__main__":
    typer.run(main)

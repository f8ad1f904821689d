"""Rewrites the manual's tables and the README's chart from a saved run: `python -m bench.figures`."""

import dataclasses
import re
from pathlib import Path
from typing import Annotated

import typer

from bench import chart
from bench.figures.columns import NotReached, Results
from bench.figures.pages import TABLES
from rawkern._compare.cli import plain_errors
from rawkern._compare.report import saved, tables

ROOT = Path(__file__).parents[2]
SAVED_RUN = ROOT / "bench" / "h100.json"
MARKED_TABLE = re.compile(r"^<!-- figures: (.*) -->\n(?:\|.*\n)*", re.MULTILINE)


def rewritten(run_file: Path) -> dict[Path, str]:
    """Each page's text, with this run's tables. One with a workload that it did not reach stays as it is."""
    run = saved.load([run_file])
    faults = list(tables.faults(dataclasses.replace(run, pending=[])))  # stopping early is no fault here
    if faults or not run.timed:
        raise ValueError(f"cannot take figures from {run_file}: {faults[0] if faults else 'it has no times'}")
    results = Results(run.results, run.pending)

    def table(mark: re.Match[str]) -> str:
        if mark[1] not in TABLES:
            raise ValueError(f"a page asks for the table {mark[1]!r}, which bench/figures/pages.py lacks")
        try:
            return f"<!-- figures: {mark[1]} -->\n{TABLES[mark[1]](results)}\n"
        except NotReached:
            typer.echo(f"the run stopped early, so the table {mark[1]!r} stays as it is", err=True)
            return mark[0]

    pages = (ROOT / "README.md", *ROOT.glob("docs/*.md"))
    return {page: MARKED_TABLE.sub(table, page.read_text("utf-8")) for page in pages}


def main(run: Annotated[Path, typer.Argument(help="From `rawkern compare --json`.")] = SAVED_RUN) -> None:
    """Rewrite the marked tables of the README and of docs/, and draw the README's chart."""
    with plain_errors():
        for page, text in rewritten(run).items():
            page.write_text(text, "utf-8")
    chart.main(ROOT / "README.md", ROOT / "docs" / "speed.svg")


if __name__ == "__main__":
    typer.run(main)

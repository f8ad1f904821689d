"""`python -m bench.ladder` checks every rung against float64, and shows what each step buys."""

from collections.abc import Sequence
from pathlib import Path
from typing import Annotated

import typer
from rich.table import Table

from bench.ladder.rungs import LADDERS, Rung
from rawkern._compare.cli import plain_errors
from rawkern._compare.harness import environment, measure, timer
from rawkern._compare.harness.results import BACKENDS, TITLES, Result, Run
from rawkern._compare.harness.workload import Call
from rawkern._compare.report import saved, tables
from rawkern._compare.report.outputs import check_outputs
from rawkern._runtime.devices import get_device

app = typer.Typer(add_completion=False)


def climb(job: str, rungs: Sequence[Rung], timed: bool) -> list[Result]:
    """All the rungs that are right take turns, on both back ends."""
    results, calls = dict[str, Result](), dict[str, Call]()
    for name, trial, tolerance in rungs:
        twins = {backend: measure.check(trial, backend) for backend in BACKENDS}
        for twin in twins.values():
            twin.compile_seconds = None  # the cache cannot keep a kernel that reaches an intrinsic
        results[name] = Result(f"ladder-{job}-{name}", tolerance, twins, trial.nbytes, trial.flops, "")
        if timed and results[name].right:
            calls |= {f"{name} {backend}": measure.on_backend(backend, trial.run) for backend in BACKENDS}
    for label, seconds in (timer.race(calls, "device") if calls else {}).items():
        name, backend = label.split()
        results[name].twins[backend].seconds = seconds
    return list(results.values())


def table(results: Sequence[Result]) -> Table:
    """A step is a rung's speed over that of the rung below, in the same language."""
    columns = [column for title in TITLES.values() for column in (title, "step")]
    rows = tables.new_table("rung", *columns, "registers", "error")
    for below, result in zip([None, *results], results, strict=False):
        cells = []
        for backend, twin in result.twins.items():
            before = below.twins[backend].seconds if below else None
            cells.append(tables.rate(result, twin.seconds) if twin.seconds else "-")
            cells.append(f"×{before / twin.seconds:.2f}" if before and twin.seconds else "-")
        registers = " / ".join(str(twin.registers) for twin in result.twins.values())
        errors = " / ".join(tables.error_cell(result, twin) for twin in result.twins.values())
        rows.add_row(result.name.rpartition("-")[2].replace("_", " "), *cells, registers, errors)
    return rows


@app.command()
def main(
    json_file: Annotated[Path | None, typer.Option("--json", help="Save the results here too.")] = None,
) -> None:
    """Transpose, matmul and attention, from a naive kernel up to rawkern's own, in CUDA C and in Numba."""
    with plain_errors():
        check_outputs(json_file)
        run, terminal, small = Run(environment.describe(), []), tables.console(), get_device().simulated
        terminal.print(run.environment["device"], *[tables.SIMULATED] * small, sep="\n", markup=False)
        for job, prepare in LADDERS.items():
            title, rungs = prepare(small)
            results = climb(job, rungs, timed=not small)
            terminal.print(f"\n{title}", table(results))
            run.results += results
            if json_file:
                saved.save(run, json_file)
    for fault in tables.faults(run):
        typer.echo(f"rawkern: {fault}", err=True)
        raise typer.Exit(1)


if __name__ == "__main__":
    app()

"""The `rawkern` command."""

import contextlib
import sys
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Annotated, TypeVar

import typer
from rich.console import Console
from rich.progress import Progress

from rawkern._backends import cache
from rawkern._compare.harness import environment, measure
from rawkern._compare.harness.results import Failure, Result, Run
from rawkern._compare.harness.workload import Workload
from rawkern._compare.report import inspection, saved, tables
from rawkern._compare.report.outputs import check_outputs
from rawkern._runtime.devices import get_device

app = typer.Typer(help="GPU kernels in CUDA C and in Numba.", add_completion=False, no_args_is_help=True)

_Outcome = TypeVar("_Outcome", bound=Result | Failure)
JsonFile = Annotated[
    Path | None, typer.Option("--json", help="Save the results here too, after each workload.")
]
HtmlFile = Annotated[Path | None, typer.Option("--html", help="Write a self-contained page here too.")]


@contextlib.contextmanager
def plain_errors() -> Iterator[None]:
    """What a user can put right gets one line, and no traceback."""
    try:
        yield
    except BrokenPipeError:  # the reader has seen enough, and Typer ends quietly
        raise
    except (ImportError, MemoryError, OSError, RuntimeError, ValueError) as error:
        typer.echo(f"rawkern: {error}", err=True)
        raise typer.Exit(2) from None


@app.callback()
def _start() -> None:
    sys.stdout.reconfigure(errors="replace")  # type: ignore[union-attr]  # an ASCII terminal has no × or µ


@app.command()
def info() -> None:
    """Print the device, the versions and the cache folder."""
    with plain_errors():
        for name, value in {**environment.describe(), "cache": cache.folder()}.items():
            typer.echo(f"{name:8} {value}")


@app.command()
def compare(
    workloads: Annotated[
        list[str] | None, typer.Argument(help="Names, or their first words. All by default.")
    ] = None,
    json_file: JsonFile = None,
    html_file: HtmlFile = None,
    jobs: Annotated[
        int | None, typer.Option(min=1, help="Compile and check in this many processes, before any timing.")
    ] = None,
) -> None:
    """Check workloads against float64, and show CUDA C and Numba side by side."""
    with plain_errors():
        chosen = measure.select(workloads or [])
    run_workloads(chosen, json_file, html_file, jobs)


def run_workloads(
    chosen: Sequence[Workload], json_file: Path | None, html_file: Path | None, jobs: int | None = None
) -> None:
    with plain_errors():
        check_outputs(json_file, html_file)
        run = Run(environment.describe(), [], [], [it.name for it in chosen], environment.l2_bytes())
        with contextlib.suppress(KeyboardInterrupt):  # what was done is still shown
            _fill(run, chosen, json_file, jobs)
        _present(run, html_file)
    if any(tables.faults(run)):
        raise typer.Exit(130 if run.pending else 1)


def _with_progress(outcomes: Iterable[_Outcome], total: int, verb: str = "") -> Iterator[_Outcome]:
    with Progress(console=Console(stderr=True), transient=True) as progress:
        task = progress.add_task(verb, total=total)
        for done, outcome in enumerate(outcomes, 1):
            yield outcome
            progress.update(task, description=verb + outcome.name, completed=done)
            if not progress.console.is_terminal:
                typer.echo(f"[{done}/{total}] {verb}{outcome.name}", err=True)


def _fill(run: Run, chosen: Sequence[Workload], json_file: Path | None, jobs: int | None) -> None:
    order = {workload.name: at for at, workload in enumerate(chosen)}
    if get_device().simulated:
        outcomes = measure.simulate_each(chosen, jobs)
    else:
        ahead = _with_progress(measure.check_ahead(chosen, jobs), len(chosen), "checked ") if jobs else ()
        outcomes = measure.time_each(chosen, list(ahead))
    for outcome in _with_progress(outcomes, len(chosen)):
        run.add(outcome)
        run.results.sort(key=lambda result: order[result.name])
        if json_file:
            saved.save(run, json_file)


def _present(run: Run, html_file: Path | None) -> None:
    if html_file:  # first, as whoever reads the table may close the pipe
        from rawkern._compare.report import page

        html_file.write_text(page.render(run), "utf-8")
    tables.print_run(run)
    for fault in tables.faults(run):
        typer.echo(f"rawkern: {fault}", err=True)


@app.command()
def show(
    files: Annotated[list[Path], typer.Argument(help="From `compare --json`. Several make one run.")],
    html_file: HtmlFile = None,
) -> None:
    """Draw a saved run again. This needs no GPU."""
    with plain_errors():
        check_outputs(html_file, inputs=files)
        _present(saved.load(files), html_file)


@app.command()
def inspect(
    workload: Annotated[str, typer.Argument(help="The name of one workload.")],
    source: Annotated[bool, typer.Option(help="Show each kernel's two sources.")] = True,
    ptx: Annotated[bool, typer.Option(help="Show the whole PTX, and not only its counts.")] = False,
) -> None:
    """Show a workload's plan at full size, and its kernels side by side. This needs no GPU."""
    with plain_errors():
        inspection.print_workload(measure.select_one(workload), source=source, ptx=ptx)

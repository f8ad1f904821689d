"""The `rawkern` command."""

import contextlib
import dataclasses
import importlib.metadata
import json
import math
import platform
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated, Any

import typer
from rich.console import Console
from rich.progress import Progress

import rawkern as rk
from rawkern._backends import cache
from rawkern._backends.compiler import backend_module
from rawkern._compare import measure, report
from rawkern._runtime.devices import get_device

JSON_VERSION = 1

app = typer.Typer(help="GPU kernels in CUDA C and in Numba.", add_completion=False, no_args_is_help=True)


@contextlib.contextmanager
def _plain_errors() -> Iterator[None]:
    """What a user can put right gets one line, and no traceback."""
    try:
        yield
    except (ImportError, MemoryError, OSError, RuntimeError, ValueError) as error:
        typer.echo(f"rawkern: {error}", err=True)
        raise typer.Exit(2) from None


def _environment() -> dict[str, str]:
    device = get_device()
    import cupy

    card = device.info
    return {
        "device": f"{card.name}, {card.sm_count} SMs" + ("" if device.simulated else f", sm_{card.arch}"),
        "rawkern": rk.__version__,
        "Python": platform.python_version(),
        "NumPy": importlib.metadata.version("numpy"),
        "CuPy": cupy.__version__,
        "driver": "none"
        if device.simulated
        else f"CUDA {cupy.cuda.runtime.driverGetVersion() / 1000:.2f}"[:-1],
        "CUDA C": backend_module("cuda").version(),
        "Numba": backend_module("numba").version(),
    }


@app.command()
def info() -> None:
    """Print the device, the versions and the cache folder."""
    with _plain_errors():
        for name, value in {**_environment(), "cache": cache.folder()}.items():
            typer.echo(f"{name:8} {value}")


@app.command()
def compare(
    workloads: Annotated[
        list[str] | None, typer.Argument(help="Names, or their first words. All by default.")
    ] = None,
    json_file: Annotated[
        Path | None, typer.Option("--json", dir_okay=False, help="Save the results here too.")
    ] = None,
) -> None:
    """Check workloads against float64, and show CUDA C and Numba side by side."""
    with _plain_errors():
        chosen = measure.select(workloads or [])
        if json_file and not json_file.absolute().parent.is_dir():
            raise OSError(f"cannot write {json_file}: there is no folder {json_file.parent}")
        environment, timed = _environment(), not get_device().simulated
        done = {}
        with Progress(console=Console(stderr=True), transient=True) as progress:
            task = progress.add_task("", total=len(chosen))
            for result in measure.time_each(chosen) if timed else measure.simulate_each(chosen):
                done[result.name] = result
                progress.update(task, description=result.name, completed=len(done))
                if not progress.console.is_terminal:
                    typer.echo(f"[{len(done)}/{len(chosen)}] {result.name}", err=True)
        results = [done[workload.name] for workload in chosen]
        console = Console() if Console().is_terminal else Console(width=120)
        console.print(environment["device"], markup=False, highlight=False)
        if not timed:
            console.print(
                "This ran on the simulator, at small sizes, so there are no speeds. Cells: CUDA C / Numba."
            )
        console.print(report.speed_table(results) if timed else report.resource_table(results))
        if json_file:
            saved = [dataclasses.asdict(result, dict_factory=_finite) for result in results]
            text = json.dumps(
                {"version": JSON_VERSION, "environment": environment, "results": saved}, indent=1
            )
            json_file.write_text(text + "\n", "utf-8")
    wrong = [result.name for result in results if not result.right]
    if wrong:
        typer.echo(f"rawkern: wrong results in {', '.join(wrong)}", err=True)
        raise typer.Exit(1)


def _finite(fields: list[tuple[str, Any]]) -> dict[str, Any]:
    """JSON has no NaN."""
    return {
        name: None if isinstance(value, float) and not math.isfinite(value) else value
        for name, value in fields
    }

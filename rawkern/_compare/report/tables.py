"""Results as text: figures with their units, and the terminal's tables."""

import math
from collections.abc import Iterator, Sequence

from rich import box
from rich.console import Console
from rich.markup import escape
from rich.table import Table

from rawkern._compare.harness.results import BACKENDS, TITLES, Result, Run, Twin

SIMULATED = "This ran on the simulator, at small sizes, so there are no speeds."
_WORDS = ("workload", "back end", "kernels", "rung", "kernel", "resource")  # the columns that hold no figures


def figure(value: float) -> str:
    """Format a number with two digits at least, and no exponent."""
    return f"{value:.0f}" if value >= 9.95 else f"{value:.{1 - math.floor(math.log10(value or 1))}f}"


def duration(seconds: float | None) -> str:
    if seconds is None:
        return "-"
    scale, unit = (1, "s") if seconds >= 1 else (1e3, "ms") if seconds >= 1e-3 else (1e6, "µs")
    return f"{figure(seconds * scale)} {unit}"


def is_arithmetic(result: Result) -> bool:
    """Whether its speed is counted in operations, and not in bytes."""
    return result.flops > 0 and result.ceiling != "copy"


def rate(result: Result, seconds: float) -> str:
    if is_arithmetic(result):
        return f"{figure(result.flops / seconds / 1e12)} TFLOP/s"
    return f"{figure(result.nbytes / seconds / 1e9)} GB/s" if result.nbytes else "-"


def error_text(error: float | None) -> str:
    return "nan" if error is None else f"{error:.0e}"


def faults(run: Run) -> Iterator[str]:
    """A line for whatever keeps a run from being whole and right."""
    if wrong := [result.name for result in run.results if not result.right]:
        yield f"wrong results in {', '.join(wrong)}"
    for failure in run.failures:
        yield f"{failure.name} failed: {' '.join(failure.cause.split())[:300]}"
    if run.pending:
        yield f"the run stopped early, with {len(run.pending)} to go from {run.pending[0]} on"


def console() -> Console:
    """A console for the tables, with a fixed width where the output is a pipe."""
    return Console(emoji=False, highlight=False, width=None if Console().is_terminal else 120)


def new_table(*columns: str) -> Table:
    table = Table(box=box.SIMPLE_HEAD, pad_edge=False, collapse_padding=True)
    for column in columns:
        table.add_column(column, justify="left" if column in _WORDS else "right", overflow="fold")
    return table


def error_cell(result: Result, twin: Twin) -> str:
    return error_text(twin.error) if result.passes(twin) else f"[bold red]WRONG {error_text(twin.error)}[/]"


def speed_table(results: Sequence[Result]) -> Table:
    """A row for each back end, then one for each peer."""
    table = new_table("workload", "back end", "ms", "rate", "of ceiling", "of CUDA C", "error")
    for result in results:
        twins = {TITLES[name]: result.twins[name] for name in BACKENDS}
        own = [(title, twin.seconds, error_cell(result, twin)) for title, twin in twins.items()]
        errors = {name: error_text(error) for name, error in result.peer_errors.items()}
        rows = [
            *own,
            *((f"[dim]{escape(name)}[/]", it, errors.get(name, "")) for name, it in result.peers.items()),
        ]
        for at, (name, seconds, error) in enumerate(rows):
            cells = ["-"] * 4
            if seconds and own[0][1]:
                share = (
                    f"{result.ceiling_seconds / seconds:.2f} {escape(result.ceiling)}"
                    if result.ceiling_seconds
                    else "-"
                )
                cells = [f"{seconds * 1e3:.3f}", rate(result, seconds), share, f"{own[0][1] / seconds:.2f}"]
            table.add_row(
                "" if at else escape(result.name), name, *cells, error, end_section=at == len(rows) - 1
            )
    return table


def resource_table(results: Sequence[Result]) -> Table:
    """A table of what the kernels use, with no speeds. Each cell has CUDA C's figure, and then Numba's."""
    table = new_table("workload", "kernels", "error", "registers", "shared bytes")
    for result in results:
        twins = [result.twins[backend] for backend in BACKENDS]
        table.add_row(
            escape(result.name),
            escape(" ".join(twins[0].kernels)),
            " / ".join(error_cell(result, twin) for twin in twins),
            " / ".join(str(twin.registers) for twin in twins),
            " / ".join(str(twin.shared_bytes) for twin in twins),
        )
    return table


def print_run(run: Run) -> None:
    terminal = console()
    terminal.print(run.environment["device"], markup=False)
    if run.simulated:
        terminal.print(f"{SIMULATED} Cells: CUDA C / Numba.")
    terminal.print(speed_table(run.results) if run.timed else resource_table(run.results))

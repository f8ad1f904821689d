"""Results as a table."""

from collections.abc import Sequence

from rich import box
from rich.table import Table

from rawkern._compare.measure import BACKENDS, Result, Twin

_TITLES = {"cuda": "CUDA C", "numba": "Numba"}


def _rate(result: Result, seconds: float) -> str:
    if result.flops:
        return f"{result.flops / seconds / 1e12:.0f} TFLOP/s"
    return f"{result.nbytes / seconds / 1e9:.0f} GB/s" if result.nbytes else "-"


def _error(result: Result, twin: Twin) -> str:
    return f"{twin.error:.0e}" if twin.error <= result.tolerance else f"[bold red]WRONG {twin.error:.0e}[/]"


def _table(*columns: str) -> Table:
    table = Table(box=box.SIMPLE_HEAD, pad_edge=False, collapse_padding=True)
    for column in columns:
        table.add_column(
            column,
            justify="left" if column in ("workload", "back end", "kernels") else "right",
            overflow="fold",
        )
    return table


def speed_table(results: Sequence[Result]) -> Table:
    """A row for each back end, then one for each peer."""
    table = _table("workload", "back end", "ms", "rate", "of ceiling", "of CUDA C", "error")
    for result in results:
        own = [(_TITLES[name], twin.seconds, _error(result, twin)) for name, twin in result.twins.items()]
        errors = {name: f"{error:.0e}" for name, error in result.peer_errors.items()}
        rows = [
            *own,
            *((f"[dim]{name}[/]", seconds, errors.get(name, "")) for name, seconds in result.peers.items()),
        ]
        for at, (name, seconds, error) in enumerate(rows):
            cells = ["-"] * 4
            if seconds and own[0][1]:
                share = (
                    f"{result.ceiling_seconds / seconds:.2f} {result.ceiling}"
                    if result.ceiling_seconds
                    else "-"
                )
                cells = [f"{seconds * 1e3:.3f}", _rate(result, seconds), share, f"{own[0][1] / seconds:.2f}"]
            table.add_row("" if at else result.name, name, *cells, error, end_section=at == len(rows) - 1)
    return table


def resource_table(results: Sequence[Result]) -> Table:
    """No speeds. Each cell has CUDA C's figure, and then Numba's."""
    table = _table("workload", "kernels", "error", "registers", "shared bytes")
    for result in results:
        twins = [result.twins[backend] for backend in BACKENDS]
        table.add_row(
            result.name,
            " ".join(twins[0].kernels),
            " / ".join(_error(result, twin) for twin in twins),
            " / ".join(str(twin.registers) for twin in twins),
            " / ".join(str(twin.shared_bytes) for twin in twins),
        )
    return table

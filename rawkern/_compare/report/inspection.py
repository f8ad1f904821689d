"""`rawkern inspect`: a workload's plan, and each of its kernels in both languages."""

import itertools
import re
from collections import Counter
from collections.abc import Hashable, Mapping, Sequence

import numpy as np
from rich import box
from rich.console import Console, RenderableType
from rich.markup import escape
from rich.syntax import Syntax
from rich.table import Table

from rawkern._backends.binary import Binary
from rawkern._backends.compiler import backend_module, compile_kernel, source_files, source_text
from rawkern._compare.harness import dry_run
from rawkern._compare.harness.results import BACKENDS, TITLES
from rawkern._compare.harness.workload import Workload
from rawkern._compare.report import tables
from rawkern._core.kernel import KernelSpec
from rawkern._core.plan import Launch
from rawkern._scalar.graph import Graph

_LEXERS = {"cuda": "cuda", "numba": "python"}
_PIPED_WIDTH = 236  # two whole lines of source
# The instructions that say how a kernel moves data and multiplies. Others are only counted in all.
_TELLING = re.compile(r"(ld|st)\.(global|shared|local)|atom|red\.|cp\.|\w*mma\.|\w\wmatrix|shfl|bar|fma")
_INSTRUCTION = re.compile(r"(?:^|[{;])\s*(?:@!?%?\w+\s+)?([a-z][\w.:]*)(?=[\s;])", re.MULTILINE)


def print_workload(workload: Workload, *, source: bool, ptx: bool) -> None:
    card, terminal = dry_run.card(), tables.console()
    plans = {backend: dry_run.measure(workload, backend, card) for backend in BACKENDS}
    plan = plans["cuda"]
    terminal.print(f"[bold]{workload.name}[/], for {card.sm_count} SMs of sm_{card.arch}: {card.name}")
    if not plan.launches:
        terminal.print("It launches nothing in this process.")
        return
    terminal.print(
        f"One call allocates {plan.result_bytes:,} bytes of results and {plan.scratch_bytes:,} of scratch."
    )
    # One spec serves both back ends, but a rolled loop or a user's twins have a text for each.
    twins = {
        ours.kernel: {"cuda": ours.kernel, "numba": theirs.kernel}
        for ours, theirs in zip(plan.launches, plans["numba"].launches, strict=True)
    }
    labels = {kernel: f"{at}. {kernel.name}" for at, kernel in enumerate(twins, 1)}
    terminal.print(_launch_table(plan.launches, labels))
    for kernel, specs in twins.items():
        terminal.rule(escape(labels[kernel]), align="left")
        _print_kernel(terminal, specs, card.arch, source, ptx)
    if not ptx:
        terminal.print("\n--ptx adds the whole PTX of both.")


def _launch_table(launches: Sequence[Launch], labels: Mapping[KernelSpec, str]) -> Table:
    """A table of launches in their order. Equal ones in a row are counted."""
    table = tables.new_table("kernel", "launches", "grid", "block", "dynamic shared bytes")
    rows = [(labels[it.kernel], it.grid, it.block or (it.threads, 1, 1), it.shared_bytes) for it in launches]
    for (label, grid, block, shared_bytes), equal in itertools.groupby(rows):
        extents = (" × ".join(map(str, it)) for it in (grid, block))
        table.add_row(escape(label), str(len(list(equal))), *extents, f"{shared_bytes:,}")
    return table


def _constant(value: Hashable) -> str:
    if isinstance(value, Graph):
        steps = [node.op for node in value.nodes if node.op not in ("input", "scalar", "constant")]
        return f"function({' '.join(steps)})"
    if isinstance(value, tuple):
        return f"({', '.join(map(_constant, value))})"
    return value.name if isinstance(value, np.dtype) else str(value)


def _print_kernel(
    terminal: Console, specs: Mapping[str, KernelSpec], arch: int, source: bool, ptx: bool
) -> None:
    if constants := [f"{name}={_constant(value)}" for name, value in specs["cuda"].constants]:
        terminal.print(f"[bold]constants[/] {escape(', '.join(constants))}")
    cubins = [compile_kernel(specs[backend], backend, arch, "cubin")[0] for backend in BACKENDS]
    texts = [compile_kernel(specs[it], it, arch, "ptx")[0].image.decode() for it in BACKENDS]
    terminal.print(_resource_table(cubins, texts))
    wide = terminal if terminal.is_terminal else Console(width=_PIPED_WIDTH)
    if source:
        names = [_file_name(specs[backend], backend) for backend in BACKENDS]
        wide.print(_side_by_side(names, [_code(source_text(specs[it], it), _LEXERS[it]) for it in BACKENDS]))
    if ptx:
        names = [f"{TITLES[backend]}: PTX" for backend in BACKENDS]
        wide.print(_side_by_side(names, [_code(text, "ptx") for text in texts]))


def count_instructions(ptx: str) -> Counter[str]:
    return Counter(_INSTRUCTION.findall(re.sub(r"//.*", "", ptx)))


def _resource_table(cubins: Sequence[Binary], texts: Sequence[str]) -> Table:
    counts = [count_instructions(text) for text in texts]
    rows = {
        "registers": [it.registers for it in cubins],
        "static shared bytes": [it.static_shared_bytes for it in cubins],
        "local bytes": [it.local_bytes for it in cubins],
        "spilled bytes": [it.spilled_bytes for it in cubins],
        "PTX instructions": [it.total() for it in counts],
    }
    for name in sorted(filter(_TELLING.match, set().union(*counts))):
        rows[f"  {name}"] = [it[name] for it in counts]
    table = tables.new_table("resource", *TITLES.values())
    for name, values in rows.items():
        table.add_row(name, *(f"{value:,}" for value in values))
    return table


def _file_name(spec: KernelSpec, backend: str) -> str:
    if spec.source:
        return TITLES[backend]
    root = backend_module(backend).SOURCES
    return f"{TITLES[backend]}: {source_files(backend, spec.name)[0].relative_to(root.parent)}"


def _code(text: str, lexer: str) -> Syntax:
    return Syntax(text.strip(), lexer, theme="ansi_dark", line_numbers=True, word_wrap=True)


def _side_by_side(titles: Sequence[str], cells: Sequence[RenderableType]) -> Table:
    table = Table(box=box.MINIMAL, expand=True, padding=0, show_edge=False)
    for title in titles:
        table.add_column(title, ratio=1, overflow="fold")
    table.add_row(*cells)
    return table

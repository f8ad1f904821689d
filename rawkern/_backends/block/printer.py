"""Printing a whole program: its parameters, variables and control flow."""

from collections.abc import Callable

from rawkern._backends.block import accesses, folds, products
from rawkern._backends.block.elements import Elements
from rawkern._backends.printers import special_library, type_name
from rawkern._core.dtypes import compute_dtype
from rawkern._jit.layout import NO_LAYOUT, Layout
from rawkern._jit.program import BlockProgram, Statement, Statements, targets_in, terms_in, walk


def print_program(program: BlockProgram, backend: str) -> str:
    out = Elements(program, backend)
    parameters = [
        out.say("pointer_parameter", type_name(it), f"p{at}") for at, it in enumerate(program.arrays)
    ]
    parameters += (out.say("map_parameter", f"m{it}") for it in range(len(program.maps)))
    words = f"Array<int64, {len(program.words)}>" if program.words else "Tuple<>"
    with out.block("kernel", program.threads, "".join(parameters), words):
        _prologue(out)
        _statements(out, program.statements)
    special = special_library((it.op for it in program.nodes), out.language)
    ahead = (text.replace("\0", name) for text, name in out.ahead.items())
    return "\n".join([out.say("head"), *special, *ahead, *out.lines, ""])


def _prologue(out: Elements) -> None:
    program = out.program
    out.call("let", "thread", out.say("builtin", "threadIdx.x"))
    if program.shared_bytes:
        out.call("shared")
        out.call("let", "shared", "int32(shared_address(memory))")
    if out.has_async_proxy:
        out.call("let", "warp", "warp_index()")
    if program.maps:
        out.call("maps_by_value")
        with out.when("thread == 0"):
            for number in range(len(program.maps)):
                out.do(f"prefetch_map({out.say('map', f'm{number}')})")
    for number in range(len(program.rings)):
        accesses.open_ring(out, number)
    words = {it.target for it in walk(program.statements) if it.op == "pack"}
    for number in sorted(targets_in(program.statements)):
        _, dtype, _, _, layout, width, tile = program.variables[number]
        if layout and not tile:
            kind = out.say("pack_type", type_name(dtype), width) if width and number not in words else None
            kind = kind or ("uint32" if width else type_name(compute_dtype(dtype)))
            out.registers(kind, layout.size // (width or 1), f"v{number}")
    out.prepare(terms_in(program.statements), targets_in(program.statements))


def _statements(out: Elements, statements: Statements) -> None:
    for it in statements:
        if it.op in _ELEMENTWISE:
            assert it.layout
            out.prepare(it.terms)
            _ELEMENTWISE[it.op](out, it, it.layout)
        else:
            _OTHERS[it.op](out, it)
        out.forget(targets_in([it]))


def _assign(out: Elements, it: Statement, layout: Layout) -> None:
    with out.each(layout.size) as e:
        out.do(f"v{it.target}[{e}] = {out.evaluate(it.terms, layout, e)[0]}")


def _loop(out: Elements, it: Statement) -> None:
    out.forget(changing := targets_in([it]))
    out.prepare(it.terms, changing)
    with out.block("while", out.expression(it.terms[0])):
        _statements(out, it.body)


def _if(out: Elements, it: Statement) -> None:
    with out.when(out.evaluate(it.terms, NO_LAYOUT, "0")[0]):
        _statements(out, it.body)
    if it.other:
        with out.block("else"):
            _statements(out, it.other)


_ELEMENTWISE: dict[str, Callable[[Elements, Statement, Layout], None]] = {
    "assign": _assign,
    "load": accesses.load,
    "store": accesses.store,
    "atomic": accesses.atomic,
    "stage": accesses.stage,
    "fetch": accesses.fetch,
    "reduce": folds.fold,
    "scan": folds.fold,
    "pack": products.pack,
    "dot": products.dot,
}
_OTHERS: dict[str, Callable[[Elements, Statement], None]] = {
    "loop": _loop,
    "if": _if,
    "barrier": lambda out, _: out.call("barrier"),
    "trap": lambda out, _: out.do("trap()"),
    "fill": accesses.fill,
    "commit": lambda out, _: out.do("copy_commit()"),
    "await": accesses.await_stage,
    "release": accesses.release,
    "settle": products.settle,
}

"""A counted loop's body, as a function of the variables that it reads."""

import ast
import copy
from types import CodeType
from typing import Any, NamedTuple

from rawkern._python.liveness import Liveness, Names, assigned
from rawkern._python.source import SCOPES, Definition, parse, parsed_at, within

_NOT_OUTLINED = (
    *SCOPES,
    ast.Break,
    ast.Continue,
    ast.Return,
    ast.Global,
    ast.Nonlocal,
    ast.Delete,
    ast.Try,
    ast.Import,
    ast.ImportFrom,
    ast.GeneratorExp,
    ast.NamedExpr,
)


class Outline(NamedTuple):
    definition: Definition  # of the function, which returns a dict of the variables that are read later
    parameters: tuple[str, ...]
    changing: Names  # the variables that the loop sets
    counter: str
    turns: CodeType  # works out the range, and has no other effect


def outlined(owner: Definition, loop: ast.For | ast.While, liveness: Liveness) -> Outline | None:
    """None unless it is `for name in range(...)`, and every turn runs to its end."""
    if not isinstance(loop, ast.For) or loop.orelse or not isinstance(loop.target, ast.Name):
        return None
    code, changing = owner.code, assigned(loop)
    called = [getattr(it.func, "id", "") for it in ast.walk(loop.iter) if isinstance(it, ast.Call)]
    if called[:1] != ["range"] or set(called[1:]) - {"len"} or not isinstance(loop.iter, ast.Call):
        return None
    if any(isinstance(it, _NOT_OUTLINED) for it in within([loop])) or loop in liveness.on_error:
        return None
    if not changing.issubset(code.co_varnames) or not changing.isdisjoint(code.co_cellvars):
        return None
    later = sorted(changing & liveness.at_head[loop])
    result = parsed_at(f"return {{{', '.join(f'{it!r}: {it}' for it in later)}}}", loop.iter)
    body = [*copy.deepcopy(loop.body), *result]
    own = {*code.co_varnames, *code.co_cellvars, *code.co_freevars}
    parameters = tuple(sorted(Liveness(body).at_start & own))
    function: Any = ast.copy_location(
        parse(f"def _rawkern_turn({', '.join(parameters)}): pass").body[0], loop
    )
    function.body = body
    definition = Definition(owner.compiled(function), function, owner.imports)
    turns = compile(ast.Expression(loop.iter), code.co_filename, "eval")
    return Outline(definition, parameters, changing, loop.target.id, turns)

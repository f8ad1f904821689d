"""Finding the syntax tree of a function, and compiling a changed one in its place."""

import __future__

import ast
import copy
import functools
import linecache
import os
import threading
import warnings
from collections.abc import Hashable, Iterator
from types import CodeType
from typing import Any, NamedTuple

SCOPES = (ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef, ast.Lambda)
COMPREHENSIONS = (ast.ListComp, ast.SetComp, ast.DictComp, ast.GeneratorExp)

_parsing = threading.RLock()
os.register_at_fork(
    before=_parsing.acquire, after_in_parent=_parsing.release, after_in_child=_parsing.release
)


def parse(text: str) -> ast.Module:
    """`ast.parse`, in one thread at a time. Python 3.11 raises SystemError if two overlap."""
    with _parsing:
        return ast.parse(text)


class Definition(NamedTuple):
    """A function as it was written. A lambda's body is a `return` statement."""

    code: CodeType
    node: ast.FunctionDef
    imports: list[ast.stmt]  # of its module. A call of a module's function compiles to other instructions.

    def compiled(self, node: ast.FunctionDef) -> CodeType:
        """The code of a function that has the same closure."""
        code = self.code
        outer: Any = parse(f"def outer({', '.join(code.co_freevars)}): pass").body[0]
        outer.body = [node]
        module = ast.fix_missing_locations(ast.Module([*self.imports, outer], []))
        with warnings.catch_warnings(action="ignore"):  # the import has shown them
            made = compile(
                module, code.co_filename, "exec", code.co_flags & __future__.annotations.compiler_flag, True
            )
        return _inner(_inner(made)).replace(co_name=code.co_name, co_qualname=code.co_qualname)


def within(nodes: list[Any], skipped: tuple[type, ...] = SCOPES) -> Iterator[ast.AST]:
    """These nodes and all below them, but for the insides of the `skipped` kinds."""
    for node in nodes:
        yield node
        if not isinstance(node, skipped):
            yield from within(list(ast.iter_child_nodes(node)), skipped)


def parsed_at(text: str, place: ast.AST) -> list[Any]:
    """New statements, which a traceback shows at the line of another node."""
    statements = parse(text).body
    for made in (it for statement in statements for it in ast.walk(statement)):
        ast.copy_location(made, place)
    return statements


def _inner(code: CodeType) -> CodeType:
    return [it for it in code.co_consts if isinstance(it, CodeType)][-1]


@functools.lru_cache(maxsize=16)
def _parsed(text: str) -> tuple[dict[int, list[Any]], list[ast.stmt]]:
    """A file's functions by their first lines, and its imports."""
    with warnings.catch_warnings(action="ignore"):
        module = parse(text)
    functions: dict[int, list[Any]] = {}
    for node in ast.walk(module):
        if isinstance(node, ast.FunctionDef | ast.Lambda):
            first = min([node.lineno, *(it.lineno for it in getattr(node, "decorator_list", ()))])
            functions.setdefault(first, []).append(node)
    imports = (it for it in within(module.body) if isinstance(it, ast.Import | ast.ImportFrom))
    return functions, [it for it in imports if getattr(it, "module", "") != "__future__"]


def _essence(code: CodeType) -> Hashable:
    """What a code object does. The first constant of a function may be its docstring, or else None."""
    constants = [_essence(it) if isinstance(it, CodeType) else repr(it) for it in code.co_consts]
    return code.co_code, code.co_names, code.co_varnames, code.co_freevars, code.co_cellvars, *constants


def definition_of(code: CodeType) -> Definition | None:
    """None if the source is missing, or does not compile to this code, as after an edit."""
    linecache.checkcache(code.co_filename)
    try:
        functions, imports = _parsed("".join(linecache.getlines(code.co_filename)))
        for written in functions.get(code.co_firstlineno, ()):
            for each in (imports, []):  # a notebook compiles each statement on its own
                found = Definition(code, _as_definition(written), each)
                if _essence(found.compiled(found.node)) == _essence(code):
                    return found
    except SyntaxError:
        pass
    return None


def _as_definition(written: ast.FunctionDef | ast.Lambda) -> ast.FunctionDef:
    """Under a name that its body does not use, and without what is worked out when it is defined."""
    node: Any = ast.copy_location(parse("def _rawkern_function(): pass").body[0], written)
    node.args = copy.deepcopy(written.args)
    node.args.defaults, node.args.kw_defaults = [], [None] * len(written.args.kwonlyargs)
    for argument in (it for it in ast.walk(node.args) if isinstance(it, ast.arg)):
        argument.annotation = None
    is_lambda = isinstance(written, ast.Lambda)
    node.body = [ast.copy_location(ast.Return(written.body), written.body)] if is_lambda else written.body  # type: ignore[arg-type]
    return node

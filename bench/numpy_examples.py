"""Run the examples in NumPy's own docstrings with `np` meaning rawkern: `python -m bench.numpy_examples`.

Each statement runs under both libraries. One counts if, under NumPy, it shows numbers.
"""

import ast
import contextlib
import doctest
import re
import tempfile
import warnings
from collections.abc import Iterator
from typing import Any

import cupy
import numpy as np
import typer

import rawkern as rk

# Strings, dates, objects, records, other array types, plots, and draws from another generator.
NOT_NUMERICAL = re.compile(
    r"datetime|timedelta|\bobject|\.ma\.|\.char\.|\.rec\b|recarray|matrix\(|longdouble|float128|plt\.|matplotlib"
    r"|random|rng|class |'[<>|]?[SUVO]\d*'|\bstr_?\b|import (?!numpy)"
)


def _run(source: str, names: dict[str, Any]) -> Any:
    """What a statement shows, or the error that it raises."""
    tree = ast.parse(source)
    shows = len(tree.body) == 1 and isinstance(tree.body[0], ast.Expr)
    printed: list[Any] = []
    names["print"] = lambda *values, **_: printed.extend(it for it in values if not isinstance(it, str))
    try:
        value = eval(compile(source.strip(), "<example>", "eval" if shows else "exec"), names)
    except Exception as error:
        return error
    return printed or value


def _is_numerical(value: Any) -> bool:
    if isinstance(value, list | tuple):
        return all(map(_is_numerical, value))
    return (
        isinstance(value, int | float | complex | np.generic | np.ndarray)
        and np.asarray(value).dtype.kind in "biufc"
    )


def _agree(ours: Any, theirs: Any) -> bool:
    if isinstance(theirs, list | tuple):
        return isinstance(ours, list | tuple) and len(ours) == len(theirs) and all(map(_agree, ours, theirs))
    if not (isinstance(ours, rk.Array) or _is_numerical(ours)):
        return False
    found = rk.asnumpy(ours)
    return found.shape == np.shape(theirs) and np.allclose(found, theirs, 1e-6, 1e-12, equal_nan=True)


def outcomes(function: Any) -> Iterator[tuple[str, str]]:
    """Each counted statement, with what is wrong with rawkern's answer, if anything is."""
    ours: dict[str, Any] = {"np": rk}
    theirs: dict[str, Any] = {"np": np}
    cause = ""  # an earlier statement's error, which later ones suffer from
    for example in doctest.DocTestParser().get_examples(function.__doc__ or ""):
        source = example.source
        if source.startswith("import numpy as np"):
            continue
        if (
            NOT_NUMERICAL.search(source)
            or isinstance(expected := _run(source, theirs), Exception)
            or _makes_text(source, theirs)
        ):
            _forget(source, ours, theirs)
            continue
        found = _run(source, ours)
        if isinstance(found, Exception):
            cause = cause if isinstance(found, NameError) else repr(found)
        if expected is not None and _is_numerical(expected) and "empty" not in source:
            fault = (
                cause
                if isinstance(found, Exception)
                else ""
                if _agree(found, expected)
                else f"gives {found!r}"
            )
            yield source.strip(), fault


def _assigned(source: str) -> set[str]:
    nodes = ast.walk(ast.parse(source))
    return {it.id for it in nodes if isinstance(it, ast.Name) and isinstance(it.ctx, ast.Store)}


def _makes_text(source: str, names: dict[str, Any]) -> bool:
    made = (names.get(name) for name in _assigned(source))
    return any(isinstance(it, np.ndarray) and not _is_numerical(it) for it in made)


def _forget(source: str, *namespaces: dict[str, Any]) -> None:
    """Drop what a skipped statement would have set, so that those which need it are skipped too."""
    for names in namespaces:
        for name in _assigned(source):
            names.pop(name, None)


def main(only: str = "") -> None:
    """Judge the functions that NumPy and CuPy share, or those whose names match `only`."""
    names = [it for it in dir(np) if it[0] != "_" and hasattr(cupy, it) and re.search(only, it)]
    functions = {id(it): it for it in (getattr(np, name) for name in names) if not isinstance(it, type(np))}
    right = total = 0
    with (
        tempfile.TemporaryDirectory() as folder,
        contextlib.chdir(folder),
        warnings.catch_warnings(action="ignore"),
    ):
        for function in functions.values():
            with np.printoptions(), np.errstate():
                found = list(outcomes(function))
            total, right = total + len(found), right + sum(not fault for _, fault in found)
            for source, fault in found:
                if fault:
                    print(f"{' '.join(source.split())[:100]}\n    {' '.join(fault.split())[:160]}")
    print(f"{right} of {total} examples ({right / total:.1%}) give the values of NumPy {np.__version__}")


if __name__ == "__main__":
    typer.run(main)

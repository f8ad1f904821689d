"""What an editor or a type checker sees of the public API: signatures, types, docstrings and examples."""

import doctest
import inspect
import pickle
import re
import subprocess
import sys
from pathlib import Path
from typing import Any

import numpy as np
import pytest
from support import refused

import rawkern as rk

ROOT = Path(__file__).parents[2]
VARIADIC = {"broadcast_arrays", "capture", "einsum", "map", "meshgrid", "reshape", "result_type", "transpose"}
VARIADIC |= {"rand", "randn"}
VARIADIC |= {"options", "set_options"}  # which take other names only to list the right ones
VARIADIC |= {"apply_along_axis", "atleast_1d", "atleast_2d", "atleast_3d", "common_type", "fromfunction"}
VARIADIC |= {"gradient", "ix_", "piecewise", "savez", "savez_compressed", "vjp"}
# These pass their arguments on to NumPy's.
VARIADIC |= {
    "array2string",
    "frombuffer",
    "fromfile",
    "fromiter",
    "fromstring",
    "genfromtxt",
    "load",
    "loadtxt",
    "savetxt",
}
MODULES = (rk.fft, rk.nn, rk.linalg, rk.random, rk.special, rk.distributed, rk.language, rk.sim, rk.tree)
MODULES += (rk.optim,)
MADE_BY_FUNCTIONS = (rk.Array, rk.Graph, rk.UniqueAllResult, rk.UniqueCountsResult, rk.UniqueInverseResult)


def public_functions():
    """Rawkern's functions, classes and methods, each once, by a public name."""
    found = {}
    for module in (rk, *MODULES):
        for name in module.__all__:
            value = getattr(module, name)
            is_error = inspect.isclass(value) and issubclass(value, Exception)
            if (
                callable(value)
                and not is_error
                and str(getattr(value, "__module__", "")).startswith("rawkern")
            ):
                found.setdefault(value, f"{module.__name__}.{name}")
                for method in (it for it in dir(value) if it[0] != "_"):
                    if getattr(getattr(value, method), "__code__", None):
                        found.setdefault(getattr(value, method), f"{found[value]}.{method}")
    return {name: value for value, name in found.items()}


FUNCTIONS = public_functions()
EXAMPLES = {name: inspect.getdoc(it) for name, it in FUNCTIONS.items() if ">>>" in (it.__doc__ or "")}
# The methods that only call the function of their name.
SHORTHANDS = [name for name, it in vars(rk.Array).items() if f"See `rk.{name}`." in (it.__doc__ or "")]
SHORTHANDS = [name for name in SHORTHANDS if name not in ("compress", "partition", "reshape", "sort")]


def parameters(function):
    if function in MADE_BY_FUNCTIONS:
        return []
    function = vars(function).get("__init__", function) if inspect.isclass(function) else function
    return [it for it in inspect.signature(function).parameters.values() if it.name != "self"]


def test_only_variadic_functions_show_stars():
    starred = {
        name.rpartition(".")[2]
        for name, function in FUNCTIONS.items()
        if any(it.kind in (it.VAR_POSITIONAL, it.VAR_KEYWORD) for it in parameters(function))
    }
    assert starred - VARIADIC == set()
    assert [it.name for it in parameters(rk.add)] == ["x1", "x2", "out", "where", "casting", "order", "dtype"]


def test_parameters_have_types():
    vague = (inspect.Parameter.empty, "Any", Any)
    untyped = [
        f"{name}({it.name})"
        for name, function in FUNCTIONS.items()
        for it in parameters(function)
        if it.annotation in vague
    ]
    assert untyped == []


def test_docstrings_name_the_arguments_or_the_function_that_does():
    unnamed = [
        f"{name}({it.name})"
        for name, function in FUNCTIONS.items()
        for it in parameters(function)
        if not re.search(rf"\b{it.name}\b|See `rk\.", function.__doc__ or "")
    ]
    assert unnamed == [] and [name for name, it in FUNCTIONS.items() if not it.__doc__] == []


def test_the_methods_of_an_array_are_defined_in_its_class():
    functions = [getattr(it, "fget", it) for it in vars(rk.Array).values()]
    assert {it.__qualname__.partition(".")[0] for it in functions if inspect.isfunction(it)} == {"Array"}
    assert not hasattr(rk.Array, "__getattr__")


@pytest.mark.parametrize("name", SHORTHANDS)
def test_a_method_passes_on_each_argument_of_its_function(monkeypatch, name):
    x, signature, calls = rk.empty(0), inspect.signature(getattr(rk, name)), []
    monkeypatch.setattr(rk, name, lambda *args, **more: calls.append(signature.bind(*args, **more).arguments))
    first, *others = signature.parameters
    given = {it: object() for it in others}
    getattr(x, name)(**given)
    assert calls[0].pop(first) is x and calls == [given]


@pytest.mark.parametrize("name", EXAMPLES)
def test_the_example_in_a_docstring_is_right(name):
    test = doctest.DocTestParser().get_doctest(EXAMPLES[name], {"np": np, "rk": rk}, name, None, None)
    assert doctest.DocTestRunner().run(test) == (0, len(test.examples))


MISTAKES = """
x = rk.ones(3)
x.reshap(3, 1)  # attr-defined
(x + 1).T.sum(axis=0).reshap()  # attr-defined
rk.exp(x).reshap()  # attr-defined
rk.nn.relu(x).reshap()  # attr-defined
rk.where(x > 0, x, 0).reshap()  # attr-defined
rk.nn.attention(x, x, x).reshap()  # attr-defined
rk.random.default_rng(0).normal(size=3).reshap()  # attr-defined
rk.sqrt.reduce(x)  # attr-defined
rk.busday_count(x, x)  # attr-defined
rk.linalg.eig(x)  # attr-defined
rk.add(x)  # call-arg
rk.zeros(3, dtpye=rk.float32)  # call-arg
rk.sum(np.ones(3))  # arg-type
x.take([0], mode="clamp")  # arg-type
"""


def test_mypy_accepts_the_examples_and_rejects_mistakes(tmp_path):
    programs = {"mistakes": MISTAKES}
    for name, text in EXAMPLES.items():
        programs[name] = "".join(it.source for it in doctest.DocTestParser().get_examples(text))
    for page in (ROOT / "README.md", *ROOT.glob("docs/*.md")):
        programs[f"page_{page.stem}"] = "".join(
            re.findall(r"(?s)```python\n(.*?)```", page.read_text("utf-8"))
        )
    files = [tmp_path / f"{name.replace('.', '_')}.py" for name in programs]
    for file, program in zip(files, programs.values(), strict=True):
        file.write_text(f"import numpy as np, rawkern as rk\n{program}", "utf-8")
    flags = [
        "--allow-untyped-defs",
        "--allow-incomplete-defs",
        "--check-untyped-defs",
        "--follow-imports=silent",
        "--no-error-summary",
    ]
    command = [sys.executable, "-m", "mypy", *flags, f"--cache-dir={tmp_path / 'cache'}", "examples", *files]
    ran = subprocess.run(command, cwd=ROOT, capture_output=True, text=True, timeout=600)
    errors = re.findall(r"(\w+)\.py:(\d+): error: .*\[([\w-]+)\]", ran.stdout)
    lines = enumerate(MISTAKES.splitlines(), 2)
    expected = [("mistakes", str(at), line.partition("# ")[2]) for at, line in lines if "#" in line]
    assert errors == expected, ran.stdout + ran.stderr


def test_outputs_go_by_position_too():
    x, y, z = (rk.asarray([7.0, 9.0]) for _ in range(3))
    assert rk.add(x, x, y) is y and rk.negative(x, z) is z
    assert (y.tolist(), z.tolist()) == ([14, 18], [-7, -9])
    quotients, remainders = rk.divmod(x, 4.0, y, z)
    assert quotients is y and remainders is z and (y.tolist(), z.tolist()) == ([1, 2], [3, 1])
    with refused(TypeError, "not both"):
        rk.divmod(x, 4.0, y, z, out=(y, z))


def test_an_argument_that_cannot_be_honoured_is_refused():
    x = rk.asarray([7.0, 9.0])
    with refused(ValueError, "both or neither"):
        rk.where(x, x)
    with refused(TypeError, "NoneType"):
        rk.where(x, None, None)


def test_methods_come_out_of_a_pickle_as_themselves():
    for method in (rk.add.at, rk.multiply.accumulate, rk.minimum.reduce, rk.Array.sum, rk.Array.__add__):
        assert pickle.loads(pickle.dumps(method)) == method

"""What programs and stored files of every earlier release rely on. `record.py` made the data."""

import base64
import json
import pickle
import pickletools
import pkgutil
import sys
from pathlib import Path

import numpy as np
import pytest
import record
from support import assert_close, run_python

import rawkern as rk

FILES = sorted((Path(__file__).parents[1] / "data").glob("release_*.json"))
POSITIONAL = ("POSITIONAL_ONLY", "POSITIONAL_OR_KEYWORD")


@pytest.fixture(params=FILES, ids=lambda file: file.stem)
def release(request):
    return json.loads(request.param.read_text())


def load(release, name, section="objects"):
    return pickle.loads(base64.b64decode(release[section][name]))


def broken_calls(old, new):
    """How a call that suited the `old` parameters could fail, or change its meaning, with the `new`."""
    by_name, in_order = {it[0]: it for it in new}, [it for it in new if it[1] in POSITIONAL]
    kinds, matched = {it[1] for it in old}, set()
    for at, (name, kind, default) in enumerate(old):
        if kind.startswith("VAR_"):  # the calls that it took are tested with the function
            continue
        now = (in_order[at : at + 1] or [None])[0] if kind in POSITIONAL else by_name.get(name)
        if now is None or (kind != "POSITIONAL_ONLY" and (now[0] != name or now[1] == "POSITIONAL_ONLY")):
            yield f"{name} is gone or has moved"
            continue
        matched.add(now[0])
        if default is not None and now[2] != default:
            yield f"the default of {name} was {default}"
    for name, kind, default in new:
        if name not in matched and default is None and "VAR_" not in kind and "VAR_POSITIONAL" not in kinds:
            yield f"{name} is new, and required"


def test_public_names_and_parameters_stay(release):
    problems = []
    for path, old in release["parameters"].items():
        new = record.parameters(pkgutil.resolve_name(path))
        is_operator = path.endswith("__") and "__dlpack__" not in path and "__array_namespace" not in path
        if old is not None and not is_operator:
            # A method's first parameter is the object itself, whatever it is called.
            skip = int("." in path.partition(":")[2] and path.partition(":")[2][0].isupper())
            problems += (f"{path}: {it}" for it in broken_calls(old[skip:], new[skip:]))
    assert problems == []


def test_the_check_of_parameters_sees_a_break():
    old = [["a", "POSITIONAL_OR_KEYWORD", None], ["axis", "KEYWORD_ONLY", "0"]]
    new = [["x", "POSITIONAL_OR_KEYWORD", None], ["axis", "KEYWORD_ONLY", "-1"]]
    assert len(list(broken_calls(old, new))) == 3


def test_pickled_functions_load_as_those_of_the_same_name(release):
    x = rk.asarray(record.values_of("float32"))
    for path in release["functions"]:
        loaded, current = load(release, path, "functions"), pkgutil.resolve_name(path)
        if path.startswith("rawkern:") and path.endswith((".reduce", ".accumulate")):
            assert_close(loaded(x[:0], 1), rk.asnumpy(current(x[:0], 1)))
        elif ":Array." in path:  # a method was pickled as the function behind it
            assert callable(loaded), path
        else:
            assert loaded == current, path
    assert float(load(release, "rawkern:Array.sum", "functions")(x)) == 7


@pytest.mark.parametrize("dtype", record.DTYPES)
def test_pickled_arrays_load(release, dtype):
    expected = record.values_of(dtype)
    found = rk.asnumpy(load(release, f"array {dtype}"))
    assert (found.dtype, found.tolist()) == (expected.dtype, expected.tolist())


def test_other_pickled_objects_load(release):
    assert load(release, "device") == rk.Device(0)
    assert float(load(release, "bound method")()) == 7
    assert load(release, "unique counts").counts.tolist() == [2, 2, 1, 1]
    assert load(release, "unique inverse").inverse_indices.tolist() == [[0, 1, 2], [3, 0, 1]]
    assert load(release, "unique all").indices.tolist() == [0, 1, 2, 3]
    assert isinstance(load(release, "error"), rk.TraceError)
    generator = rk.random.default_rng(7)
    generator.random(3)
    assert load(release, "generator after 3 draws").random(4).tolist() == generator.random(4).tolist()


def test_pickled_fused_functions_and_kernels_run(release):
    x = rk.ones(4, rk.float32)
    assert_close(load(release, "fused softmax")(x), [0.25] * 4)
    load(release, "kernel in C")[1, 4](x)
    assert x.tolist() == [2] * 4


def test_pickled_bytecode_runs(release):
    if list(sys.version_info[:2]) != release["python"]["version"]:
        pytest.skip("cloudpickle's bytecode loads only in the Python that wrote it")
    x = rk.ones(4, rk.float32)
    load(release, "bytecode kernel in Numba")[1, 4](x)
    load(release, "bytecode block program")[1](x)
    assert float(load(release, "bytecode fused")(x)) == 16


@pytest.mark.twins
def test_a_seed_gives_the_same_stream(release, backend):
    for name, values in record.draws().items():
        if "normal" in name:  # the last bits of logarithms and sines may differ between cards
            np.testing.assert_allclose(values, release["draws"][name], 1e-5 if "32" in name else 1e-13, 1e-6)
        else:
            assert values == release["draws"][name]


def test_an_old_pickle_loads_before_rawkern_is_imported(release):
    stored = [release["functions"][name] for name in ("rawkern:TraceError", "rawkern.nn:linear")]
    load_all = f"[pickle.loads(base64.b64decode(it)).__name__ for it in {stored}]"
    forget = "[sys.modules.pop(name) for name in list(sys.modules) if name.startswith('rawkern')]"
    printed = run_python(f"import base64, pickle, sys\n{forget}\nprint(*{load_all})").stdout
    assert printed.split() == ["TraceError", "linear"]


def test_new_pickles_name_no_private_module():
    functions = [(path, it) for path, it in record.public_objects().items() if callable(it)]
    for path, function in (*functions, ("fused", rk.fuse(rk.sum)), ("kernel", rk.kernel("", "k"))):
        if ":Array." in path or not path.endswith("__"):
            texts = (it for _, it, _ in pickletools.genops(pickle.dumps(function)) if isinstance(it, str))
            assert [it for it in texts if it.startswith("rawkern") and "._" in it] == [], path

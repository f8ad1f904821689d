"""Over the whole API: views, copies and order are NumPy's, and work stays on its operands' GPU."""

import contextlib
import dataclasses
import functools
import inspect
import pkgutil
import re
import warnings
from types import SimpleNamespace

import numpy as np
import pytest
from differences import assert_gradient
from every_function import CALLS, COMPOSED, IS_OLDER_NUMPY, LAYOUTS, NOT_OF_ARRAYS, OURS, operands, results
from numpy_calls import FROM_NOTHING
from support import H100, on_the_simulator, refused

import rawkern as rk
from rawkern._api.numpy import borrowed
from rawkern._compare.harness import dry_run

READ_VALUES = (
    "xp.asarray_chkfinite",
    "xp.average",
    "xp.cov(g, f",
    "xp.geomspace",
    "xp.histogram",
    "xp.insert",
)
READ_VALUES += ("xp.nanarg", "xp.polyfit")
OTHER = rk.Device(1)
# NumPy's results are read-only or, with a warning, writeable. The manual lists these.
OTHER_WRITEABILITY = ("xp.imag(x)", "x.imag", "xp.broadcast_arrays(x, v)")
# An older NumPy gives back the very integers that it rounds, and imports DLPack read-only.
CHANGED_IN_NUMPY = ("xp.round(n)", "n.round()", "xp.from_dlpack(x)", "xp.from_dlpack(x, copy=True)")


@contextlib.contextmanager
def without_kernels(*indices):
    """Devices that compile and run nothing, and from which every value reads as 0."""
    with contextlib.ExitStack() as stack:
        for index in indices:
            device = stack.enter_context(dry_run.staged(dataclasses.replace(H100, index=index)))
            device.download = lambda target, address, stream: target.fill(0)
        yield


def seen_by_numpy(x):
    """A NumPy array with the addresses and the flags of `x`, whose elements must not be read."""
    if not isinstance(x, rk.Array):
        return x
    data = (x._address or 1, not x._spec.writeable)
    interface = {"version": 3, "shape": x.shape, "strides": x.strides, "typestr": x.dtype.str, "data": data}
    return np.asarray(SimpleNamespace(__array_interface__=interface))


@functools.cache
def numpys_error(text):
    """The built-in class of what NumPy raises for a call, if it does."""
    try:
        with warnings.catch_warnings(action="ignore"):
            results(text, np, operands("F", np.asarray))
    except Exception as error:
        return next(it for it in type(error).__mro__ if it.__module__ == "builtins")
    return None


def valid_calls():
    """Without those that read values, which on a device with no kernels are all 0."""
    return [text for text in CALLS if not (numpys_error(text) or text.startswith(READ_VALUES))]


def shared(result, arrays):
    return [name for name, it in arrays.items() if np.shares_memory(result, seen_by_numpy(it))]


def layout_faults(text, layout):
    if IS_OLDER_NUMPY and text in CHANGED_IN_NUMPY:
        return
    ours, theirs = operands(layout, rk.asarray), operands(layout, np.asarray)
    made = results(text, rk, ours)
    found = list(map(seen_by_numpy, made))
    if CALLS[text] in OURS:
        yield from (f"is a view of {names}" for it in found if (names := shared(it, ours)))
        return
    for mine, model in zip(found, results(text, np, theirs), strict=True):
        if not isinstance(mine, np.ndarray) or not mine.size:
            continue
        model = np.asarray(model)
        if (names := shared(mine, ours)) != shared(model, theirs):
            yield f"shares memory with {names}"
        elif model.flags.c_contiguous > mine.flags.c_contiguous:
            yield "is not in C order"
        elif names and model.flags.f_contiguous > mine.flags.f_contiguous:
            yield "is not in Fortran order"
        elif text not in OTHER_WRITEABILITY and model.flags.writeable != mine.flags.writeable:
            yield f"has writeable={mine.flags.writeable}"


def test_the_table_has_every_public_function():
    def named(name):
        return pkgutil.resolve_name(f"rawkern:{name}")

    public = [
        f"{module.__name__}.{name}".removeprefix("rawkern.")
        for module in (rk, rk.fft, rk.linalg, rk.nn, rk.special)
        for name in module.__all__
        if callable(getattr(module, name)) and not inspect.isclass(getattr(module, name))
        if not hasattr(borrowed, name)
    ]
    public += [f"Array.{name}" for name in vars(rk.Array) if not name.startswith("_")]
    covered = {named(name) for name in (*CALLS.values(), *NOT_OF_ARRAYS.split())}
    assert [name for name in public if named(name) not in covered] == []


@pytest.mark.parametrize(
    "layout", [pytest.param(it, marks=pytest.mark.sweep if it == "strided F" else ()) for it in LAYOUTS]
)
def test_views_copies_and_order_are_numpys(layout):
    with without_kernels(0):
        assert [f"{text} {fault}" for text in valid_calls() for fault in layout_faults(text, layout)] == []


def on_the_other_device(text):
    return results(text, rk, operands("C", lambda host: rk.asarray(host, device=OTHER)))


@on_the_simulator
@pytest.mark.usefixtures("two_devices")
def test_every_function_stays_on_its_operands_gpu():
    with without_kernels(0, 1):
        here = rk._runtime.devices.get_device(0)
        for text in (it for it in valid_calls() if CALLS[it] not in FROM_NOTHING):
            devices = {it.device for it in on_the_other_device(text) if isinstance(it, rk.Array)}
            assert devices <= {OTHER} and not here.allocations, text


@on_the_simulator
@pytest.mark.usefixtures("two_devices")
@pytest.mark.parametrize(
    "name", ["matmul", "dot", "outer", "vecdot", "tensordot", "broadcast_arrays", "meshgrid"]
)
def test_a_list_goes_to_the_gpu_of_the_other_operand(name):
    with without_kernels(0, 1):
        for text in (f"xp.{name}(m, [[1] * 4] * 4)", f"xp.{name}([[1] * 4] * 4, m)"):
            assert {it.device for it in on_the_other_device(text)} == {OTHER}


@pytest.mark.parametrize(
    "text",
    [
        pytest.param(text, marks=() if text in COMPOSED else pytest.mark.sweep)
        for text in CALLS
        if "empty" not in text and CALLS[text] not in OURS
    ],
)
@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_values_dtypes_shapes_and_errors_are_numpys(request, text):
    """On the simulator this is on the device that is not current."""
    if request.config.simulated:
        request.getfixturevalue("two_devices")
    device = OTHER if request.config.simulated else None
    ours, theirs = operands("F", lambda host: rk.asarray(host, device=device)), operands("F", np.asarray)
    if error := numpys_error(text):
        with pytest.raises(error):
            results(text, rk, ours)
        found = expected = []
    else:
        found, expected = results(text, rk, ours), results(text, np, theirs)
    if CALLS[text] == "unique_values":  # NumPy's come in any order
        expected[0].sort()
    for mine, model in zip([*found, *ours.values()], [*expected, *theirs.values()], strict=True):
        if isinstance(mine, rk.Array):
            np.testing.assert_allclose(rk.asnumpy(mine), model, 1e-5, 1e-5, strict=True)
        else:
            assert mine == model


@pytest.mark.sweep
@pytest.mark.parametrize("text", [text for text in CALLS if "empty" not in text])
@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_a_fused_call_gives_the_same(text):
    if numpys_error(text):
        return
    plain, traced = operands("F", rk.asarray), operands("F", rk.asarray)
    expected = results(text, rk, plain)
    found = rk.fuse(lambda arrays: results(text, rk, arrays))(traced)
    for mine, model in zip([*found, *traced.values()], [*expected, *plain.values()], strict=True):
        if isinstance(model, rk.Array):
            rk.testing.assert_allclose(mine, model, 1e-5, 1e-5, strict=True)


@on_the_simulator
@pytest.mark.usefixtures("two_devices")
def test_generators_and_fused_functions_stay_on_their_gpu():
    def function(tree):
        return rk.tril(tree["x"]) + rk.arange(2) + rk.asarray([10, 20])

    fused, seen = rk.fuse(function), []
    is_open = rk.fuse(lambda tree: seen.append(1) or function(tree))
    for device in (rk.Device(0), OTHER):
        for it in (fused, is_open):
            found = it({"x": rk.ones((2, 2), device=device)})
            assert (found.device, found.tolist()) == (device, [[11, 21], [11, 22]])
    with rk.sim.use_device(1):
        generator = rk.random.default_rng(0)
    draws = generator.random(2), generator.normal(found), generator.uniform(0, found), generator.integers(5)
    assert {it.device for it in draws} == {OTHER}
    here = rk.empty(2)
    with refused(ValueError, "different GPUs"):
        generator.normal(here)
    assert rk.__array_namespace_info__().devices() == [rk.Device(0), OTHER]


# They read values on the host, or are differentiated by a shape parameter. The manual lists them.
NO_GRADIENT = "histogram|as_strided|attention_backward|tobytes|special.(chdtr|gammainc|stdtr|betainc|fdtr)"


@pytest.mark.sweep
@pytest.mark.parametrize("text", list({name: text for text, name in reversed(CALLS.items())}.values()))
@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_the_first_call_of_each_function_has_its_gradient(text):
    hosts = {
        name: it for name, it in operands("C", np.asarray).items() if re.search(rf"(?<![.'])\b{name}\b", text)
    }
    floats = {
        name: it.astype(np.result_type(it, float)) for name, it in hosts.items() if it.dtype.kind in "fc"
    }
    if (
        not floats
        or "empty" in text
        or re.search(NO_GRADIENT, text)
        or (CALLS[text] not in OURS and numpys_error(text))
    ):
        pytest.skip("it has no gradient")
    if CALLS[text].startswith("special.") or isinstance(
        getattr(np, CALLS[text], None), np.ufunc
    ):  # in its domain
        floats = {
            name: it if name == "z" else abs(it) % 1 * 0.7 + 0.15 + ("arccosh" in text)
            for name, it in floats.items()
        }

    def call(*given):
        arrays = {name: rk.asarray(it) for name, it in hosts.items()} | dict(zip(floats, given, strict=True))
        return results(text, rk, arrays), given

    # Arrays that share a seed have equal elements, which would be ties.
    assert_gradient(call, *(it * (1 + at / 100) for at, it in enumerate(floats.values())))

"""Running one Python function under NumPy and under `rk.fuse`, with `np` meaning each in turn."""

import contextlib
import itertools
import linecache
import textwrap
import types
from unittest import mock

import numpy as np

import rawkern as rk
from rawkern._core import memo
from rawkern._loops import launches
from rawkern._loops.teams import Geometry, Team

_files = itertools.count()
TEAMS = {
    "thread": Geometry(Team.THREAD, 1),
    "warp": Geometry(Team.WARP, 32),
    "block": Geometry(Team.BLOCK, 64),
    "cooperative": Geometry(Team.GRID, 64, 3, "cooperative"),
    "cluster": Geometry(Team.GRID, 64, 2, "cluster"),
}


def from_text(text, name="f"):
    """A function whose source can be found, as in a notebook."""
    text, filename = textwrap.dedent(text), f"<program {next(_files)}>"
    linecache.cache[filename] = (len(text), None, text.splitlines(True), filename)
    exec(compile(text, filename, "exec"), names := {"np": np})
    return names[name]


def on_device(function):
    """A function with `np` meaning rawkern, in it and in the functions of its module."""
    names = dict(function.__globals__, np=rk)

    def moved(it):
        made = types.FunctionType(it.__code__, names, it.__name__, it.__defaults__, it.__closure__)
        made.__kwdefaults__ = it.__kwdefaults__
        return made

    own = {key: it for key, it in names.items() if getattr(it, "__globals__", None) is function.__globals__}
    names |= {key: moved(it) for key, it in own.items()}
    return moved(function)


def uploaded(args):
    return [rk.asarray(it) if isinstance(it, np.ndarray) else it for it in args]


def assert_same(found, wanted, tolerance=1e-12):
    if isinstance(wanted, tuple | list):
        for pair in zip(found, wanted, strict=True):
            assert_same(*pair, tolerance)
    elif wanted is None or not isinstance(wanted, np.ndarray | np.generic | int | float | complex):
        assert found == wanted
    else:
        found, wanted = rk.asnumpy(found), np.asarray(wanted)
        assert (found.shape, found.dtype) == (wanted.shape, wanted.dtype)
        if wanted.dtype.kind in "iub":
            np.testing.assert_array_equal(found, wanted)
        else:
            tolerance = max(tolerance, 16 * float(np.finfo(wanted.dtype).eps))
            np.testing.assert_allclose(found, wanted, tolerance, tolerance)


def as_numpy_does(function, *args, fused=None, **options):
    """Hold a fused call to NumPy's, in its results and its arguments. Returns the names of its kernels."""
    fused, given = fused or rk.fuse(on_device(function), **options), uploaded(args)
    changed = [it.copy() if isinstance(it, np.ndarray) else it for it in args]
    with np.errstate(all="ignore"):
        wanted = function(*changed)
    with rk.profile() as profile:
        found = fused(*given)
    assert_same([found, *given], [wanted, *changed])
    return [it.name for it in profile.launches]


@contextlib.contextmanager
def on_team(name):
    """Have every rolled loop run on one kind of team."""
    with mock.patch.object(launches, "geometries", lambda device: [TEAMS[name]]):
        memo.clear()
        yield
    memo.clear()

"""A fused call gives what the plain call gives, whatever has changed since the last one."""

import dataclasses
import enum
import functools
import gc
import math
import operator
import types
import weakref
from typing import NamedTuple

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support import assert_close, kernels_run

import rawkern as rk
import rawkern.language as rl
from rawkern._api.transforms import activations, open_call, programs
from rawkern._backends import cache
from rawkern._runtime.devices import get_device

# A user's module. Each reader takes one value from outside, by a route of its own.
MODULE = """
import dataclasses, enum, functools, math, sys, types, typing
import numpy as np

class Base:
    shared = 1.0
    def weight(self): return self.w
class Layer(Base):
    def __init__(self): self.w = 1.0
    def through_super(self): return super().weight()
    @property
    def computed(self): return state["property"]
    @classmethod
    def of_class(cls): return cls.shared
class Slotted:
    __slots__ = ("w",)
class Dynamic:
    def __getattr__(self, name): return state["getattr"]
@dataclasses.dataclass(frozen=True)
class Frozen:
    w: float = 1.0
    def outside(self): return in_method
@dataclasses.dataclass
class Made:
    w: float = dataclasses.field(default_factory=lambda: in_factory)
class Point(typing.NamedTuple):
    x: int = 0
    @property
    def outside(self): return in_tuple_property
class Mode(enum.Enum):
    FAST = 1
    def outside(self): return in_enum

def with_cell():
    cell = 1.0
    def put(value):
        nonlocal cell
        cell = value
    return lambda: cell, put

plain = nested = by_name = in_method = in_factory = in_tuple_property = in_enum = in_ufunc = 1.0
cfg, config = types.SimpleNamespace(lr=1.0, inner=types.SimpleNamespace(lr=1.0)), types.ModuleType("config")
config.lr = config.aliased = 1.0
state, items, layers = dict.fromkeys(("key", "property", "getattr"), 1.0), [1.0], (Layer(),)
layer, slotted, dynamic, frozen, host = Layer(), Slotted(), Dynamic(), Frozen(), np.ones(1)
slotted.w = 1.0
closure, put_in_cell = with_cell()
def default(w=1.0): return w
def keyword_default(*, w=1.0): return w
def marked(): pass
marked.w = 1.0
def replaced(): return 1.0
def helper(): return [(lambda: nested)() for _ in range(1)][0]
def through(namespace): return namespace.aliased
def attribute_of(function): return function.w
bound, ufunc = functools.partial(keyword_default, w=1.0), np.frompyfunc(lambda _: [in_ufunc], 1, 1)
"""
# How each is read, and how `v` is put in its place.
ROUTES = {
    "global": ("plain", "plain = v"),
    "global of a helper": ("helper()", "nested = v"),
    "globals()": ("globals()['by_name']", "by_name = v"),
    "__globals__": ("helper.__globals__['by_name']", "by_name = v"),
    "closure": ("closure()", "put_in_cell(v)"),
    "attribute": ("cfg.lr", "cfg.lr = v"),
    "attribute of an attribute": ("cfg.inner.lr", "cfg.inner = types.SimpleNamespace(lr=v)"),
    "getattr": ("getattr(cfg, 'l' + 'r')", "cfg.lr = v"),
    "module": ("config.lr", "config.lr = v"),
    "module as a value": ("through(config)", "config.aliased = v"),
    "dict": ("state['key']", "state['key'] = v"),
    "list": ("items[-1]", "items.append(v)"),
    "object in a tuple": ("layers[0].w", "layers[0].w = v"),
    "super": ("layer.through_super()", "layer.w = v"),
    "property": ("layer.computed", "state['property'] = v"),
    "class": ("Layer.shared", "Base.shared = v"),
    "class by its object": ("layer.shared", "Base.shared = v"),
    "classmethod": ("Layer.of_class()", "Base.shared = v"),
    "slot": ("slotted.w", "slotted.w = v"),
    "__getattr__": ("dynamic.w", "state['getattr'] = v"),
    "frozen dataclass": ("attribute_of(frozen)", "object.__setattr__(frozen, 'w', v)"),
    "dataclass's method": ("frozen.outside()", "in_method = v"),
    "default factory": ("Made().w", "in_factory = v"),
    "named tuple's property": ("Point().outside", "in_tuple_property = v"),
    "enum's method": ("Mode.FAST.outside()", "in_enum = v"),
    "default": ("default()", "default.__defaults__ = (v,)"),
    "keyword default": ("keyword_default()", "keyword_default.__kwdefaults__['w'] = v"),
    "function's attribute": ("attribute_of(marked)", "marked.w = v"),
    "partial": ("bound()", "bound.keywords['w'] = v"),
    "code": ("replaced()", "newest = v; replaced.__code__ = (lambda: newest).__code__"),
    "shadowed builtin": ("abs(1.0)", "abs = lambda _, v=v: v"),
    "Python ufunc": ("ufunc(0)[0]", "in_ufunc = v"),
    "host array": ("float(host[0])", "host[0] = v if isinstance(v, float) else 7"),
}


class World:
    def __init__(self):
        self.names = {"__name__": "users_module"}
        exec(compile(MODULE, "users_module.py", "exec"), self.names)

    def define(self, expression):
        return eval(compile(expression, "users_module.py", "eval"), self.names)

    def change(self, route, value):
        self.names["v"] = value
        exec(ROUTES[route][1], self.names)


@pytest.mark.parametrize("route", ROUTES)
def test_every_route_to_a_changed_value_is_seen(route):
    world, x = World(), rk.ones(2)
    fused = rk.fuse(world.define(f"lambda x: x * {ROUTES[route][0]}"))
    found = [fused(x).tolist()]
    for value in (2.0, 3.0, 2.0):
        world.change(route, value)
        found += [fused(x).tolist(), fused(x).tolist()]
    assert found == [[it, it] for it in (1, 2, 2, 3, 3, 2, 2)]


@pytest.mark.parametrize("route", ROUTES)
def test_block_programs_and_activations_see_it_too(route):
    world, out, one = World(), rk.zeros(1), rk.ones((1, 1))
    world.names["rl"] = rl
    kernel = rk.jit(world.define(f"lambda out: rl.store(out, {ROUTES[route][0]})"))
    activation = world.define(f"lambda y: y * {ROUTES[route][0]}")
    for value in (1.0, 2.0, 2.0, 1.0):
        world.change(route, value)
        kernel[1](out)
        assert (float(out), float(rk.nn.linear(one, one, activation=activation))) == (value, value)


VALUES = st.sampled_from([2.0, 3.0, -0.0, 0.0, 5, "array", "in place"])


@settings(max_examples=150)
@given(st.lists(st.sampled_from(list(ROUTES)), min_size=2, max_size=2), st.data())
def test_any_changes_between_calls(routes, data):
    world, x, weights = World(), rk.asarray([1.0, -2.0]), rk.ones(2)
    plain = world.define("lambda x, h: x * {} * ({} * h)".format(*(ROUTES[route][0] for route in routes)))
    fused = rk.fuse(plain)
    for step, (route, value) in enumerate(data.draw(st.lists(st.tuples(st.sampled_from(routes), VALUES)))):
        if value == "in place":
            weights += 1
        else:
            weights = weights + 1 if value == "array" else weights
            world.change(route, weights if value == "array" else value)
        h = 0.5 * (step % 3)
        assert rk.asnumpy(fused(x, h)).tobytes() == rk.asnumpy(plain(x, h)).tobytes()


@pytest.fixture
def counts(monkeypatch):
    """How often a function's Python has run, and how many graphs have been planned."""
    counted = types.SimpleNamespace(runs=0, plans=0)

    def count(module, function, name):
        original = getattr(module, function)

        def counting(*args):
            setattr(counted, name, getattr(counted, name) + 1)
            return original(*args)

        monkeypatch.setattr(module, function, counting)

    count(open_call, "run_traced", "runs")
    count(programs, "plan_graph", "plans")
    return counted


class Scaling(NamedTuple):
    factor: float
    bias: rk.Array | None = None


class Kind(enum.Enum):
    UP = 1


@dataclasses.dataclass(frozen=True)
class Config:
    heads: int = 2


TABLE, CONFIG, SETTINGS = (1.0, (2.0, "text")), Config(), types.SimpleNamespace(rate=0.5)


def _helper(x, act=np.tanh, *, power=2):
    return act(x) ** power


@pytest.mark.parametrize(
    "function",
    [
        lambda x: rk.nn.gelu(np.linalg.norm(x) * math.pi).astype(rk.bfloat16),
        lambda x: sum(_helper(x, rk.exp) * it for it in TABLE[:1]) / len(x),
        lambda x: functools.reduce(operator.add, [x, x]) * SETTINGS.rate * CONFIG.heads * Kind.UP.value,
        lambda x: Scaling(2.0, x)._replace(factor=3.0),
        lambda x: rk.tree.map(np.add.reduce, {"x": x}) if x is not None else x,
        functools.partial(_helper, act=rk.fuse(_helper), power=3),
    ],
)
def test_ordinary_functions_are_closed(function):
    assert rk.fuse(function).explain(rk.empty(4, rk.float32)).python_reason == ""


def test_explain_says_why_the_python_runs():
    weights, x = {"w": 2.0}, rk.empty(2)
    assert "weights is a dict" in str(rk.fuse(lambda x: x * weights["w"]).explain(x))
    assert "np.random.rand is" in rk.fuse(lambda x: x + np.random.rand()).explain(x).python_reason
    assert "is a Layer" in Layer(x).forward.explain(x).python_reason


def test_a_global_with_the_name_of_an_attribute_is_not_read(counts):
    names, x = {}, rk.ones((2, 2))
    fused = rk.fuse(eval("lambda x: x.T", names))
    for names["T"] in range(5):
        before = counts.runs
        fused(x)
        assert counts.runs - before == (names["T"] == 0)


def test_an_open_function_plans_and_compiles_nothing(counts, monkeypatch):
    schedule, x = {"rate": 0.5}, rk.ones(2)
    fused = rk.fuse(lambda x: x * schedule["rate"] + x)
    for schedule["rate"] in (0.25, 0.75):
        fused(x)
    planned = counts.plans
    monkeypatch.setattr(cache, "fetch", None)
    assert [float(fused(x)[0]) for schedule["rate"] in (1.0, 7.0, 0.25)] == [2, 8, 1.25]
    assert counts.plans == planned


def test_noise_from_the_host_is_fresh():
    fused, x = rk.fuse(lambda x: x + np.random.rand()), rk.zeros(1)
    assert len({float(fused(x)) for _ in range(3)}) == 3


def test_lengths_share_their_kernels():
    mean, x = rk.fuse(lambda x: x.sum() / len(x)), rk.ones(400, rk.float32)
    with rk.profile() as profile:
        assert {float(mean(x[:length])) for length in range(67, 400)} == {1}
    with rk.profile() as plain:
        for length in range(67, 400):
            x[:length].sum()
    fused, unfused = ({it._launch.kernel for it in each.launches} for each in (profile, plain))
    assert len(fused) <= len(unfused) + 1 < 10


class Layer:
    def __init__(self, w):
        self.w = w

    @rk.fuse
    def forward(self, x):
        return x * self.w

    @rk.fuse
    def accumulate(self, x):
        self.w = self.w + x
        self.tail, self.given = self.w[1:], x[1:]
        return self.w


@dataclasses.dataclass
class RecordLayer:
    w: rk.Array

    @rk.fuse
    def forward(self, x):
        return x * self.w


@pytest.mark.parametrize("kind", [Layer, RecordLayer])
def test_dropped_objects_free_their_weights(kind):
    x = rk.ones(2)
    gc.collect()
    before = get_device().memory_in_use()
    for _ in range(1000):
        layer = kind(rk.empty(2))
        layer.forward(x)
    last = weakref.ref(layer)
    del layer
    rk.synchronize()
    assert last() is None and get_device().memory_in_use() <= before


def test_arrays_left_in_attributes_get_their_values():
    layer, x = Layer(rk.zeros(2)), rk.ones(2)
    layer.accumulate(x)
    layer.accumulate.explain(x)
    result, names = kernels_run(layer.accumulate, x)
    assert (type(layer.w), layer.w.tolist(), len(names)) == (rk.Array, [3, 3], 1)
    layer.tail[...], layer.given[...] = 5, 6
    assert (result.tolist(), layer.w.tolist(), x.tolist()) == ([3, 5], [3, 5], [1, 6])


def test_effects_happen_on_every_call(capsys):
    count, x = 0, rk.ones(2)

    @rk.fuse
    def step(x):
        nonlocal count
        count += 1
        print(x)
        return x * count

    assert [float(step(x)[0]) for _ in range(3)] == [1, 2, 3]
    assert capsys.readouterr().out == "[1. 1.]\n" * 3


def _divides(x, n):
    try:
        return x * (6 / n)
    except ZeroDivisionError:
        return x * -1.0


@pytest.mark.parametrize(
    ("function", "values"),
    [
        (lambda x, n: x * (2.0 if np.isscalar(n) else 3.0), [np.float64(1), 1.0]),
        (lambda x, n: x * (2.0 if type(n) is int else 3.0), [1, 1.0, np.int64(1)]),
        (lambda x, n: x * (2.0 if (n > 0) is True else 3.0), [1, -1]),
        (lambda x, n: x * (2.0 if n + 1 > 2 else 3.0), [np.int8(1), np.int8(2)]),
        (lambda x, n: x * 2**n, [1, -1, 2]),
        (lambda x, n: x * np.exp(n) * divmod(n, 2)[1] * math.floor(n), [1.5, 2.5]),
        (lambda x, n: x * math.copysign(1, n[0]), [(0.0,), (-0.0,)]),
        (lambda x, n: x * (2.0 if isinstance(n[0], int) else 3.0), [(1,), (1.0,), (True,)]),
        (lambda x, n: x * (2.0 if isinstance(next(iter(n)), int) else 3.0), [{1: 0}, {1.0: 0}]),
        (lambda x, n: x * (2.0 if isinstance(x, rk.Array) else 3.0), [None]),
        (_divides, [2, 0, 3, 0]),
        (_divides, [0, 2]),
    ],
)
def test_arguments_are_what_they_are_outside(function, values):
    fused, x = rk.fuse(function), rk.ones(2)
    for value in values:
        assert_close(fused(x, value), function(np.ones(2), value) if value is not None else [2, 2], ulps=0)


def test_one_array_twice_is_one_object():
    fused, x, y = rk.fuse(lambda a, b: a * (2.0 if a is b else 3.0)), rk.ones(2), rk.ones(2)
    assert [float(fused(x, other)[0]) for other in (y, x, y)] == [3, 2, 3]


def test_a_function_argument_is_guarded():
    scale, apply, x = 2.0, rk.fuse(lambda f, x: f(x)), rk.ones(2)

    def scaled(x):
        return x * scale

    assert [float(apply(scaled, x)[0]) for _ in range(2)] == [2, 2]
    scale = 3.0
    assert float(apply(scaled, x)[0]) == 3


def test_a_block_program_sees_the_contents_of_an_array_and_keeps_its_effects():
    factor, out, log = rk.ones(1), rk.zeros(1), []
    reads = rk.jit(lambda out: rl.store(out, float(factor)))
    logs = rk.jit(lambda out: log.append(1) or rl.store(out, 1.0))
    for value in (1, 2):
        factor[0] = value
        reads[1](out)
        assert float(out) == value
        log.clear()
        logs[1](out)
        assert log == [1]


def test_the_back_end_can_change_inside():
    @rk.fuse
    def mixed(x):
        with rk.options(backend="numba"):
            y = x + x
        return y * x

    x = rk.full(2, 3.0)
    with rk.options(backend="cuda"), rk.profile() as profile:
        assert mixed(x).tolist() == [18, 18]
    assert [launch.backend for launch in profile.launches] == ["numba", "cuda"]


@pytest.mark.gpu
def test_a_captured_cupy_array_is_read_as_the_plain_call_reads_it():
    cupy = pytest.importorskip("cupy")
    x, y = rk.ones(2), cupy.ones(2)

    def changes_it(x):
        z = x * y
        y[...] += 1
        return z

    doubled, changing, biased = (
        rk.fuse(lambda x: x * (y * 2)),
        rk.fuse(changes_it),
        rk.fuse(lambda x: x * y + 1),
    )
    assert float(doubled(x)[0]) == 2
    y += 1
    assert [float(f(x)[0]) for f in (doubled, changing, changing)] == [4, 2, 3]
    result, names = kernels_run(biased, x)
    assert (result.tolist(), len(names)) == ([5, 5], 1)
    before, _ = rk.fuse(lambda x: (x + 1, rk.ascupy(x).fill(0)))(x)
    assert (before.tolist(), x.tolist()) == ([2, 2], [0, 0])


def test_an_activation_made_in_the_call_is_traced_once_for_each_value(monkeypatch):
    traces, trace, one = [], activations._trace, rk.ones((1, 1))
    monkeypatch.setattr(activations, "_trace", lambda *given: traces.append(1) or trace(*given))

    def layer(slope):
        return float(rk.nn.linear(one, one, activation=lambda y: y * slope))

    assert [layer(float(slope)) for slope in (1, 2, 2, 1)] == [1, 2, 2, 1] and len(traces) == 2


@pytest.mark.parametrize("decorator", ["rk.fuse", "functools.singledispatchmethod", "(lambda f: f)"])
def test_a_special_method_is_guarded_whatever_wraps_it(decorator):
    names, x = (
        {"rk": rk, "functools": functools, "dataclasses": dataclasses, "__name__": __name__},
        rk.ones(2),
    )
    exec(
        f"@dataclasses.dataclass(frozen=True)\nclass M:\n @{decorator}\n def __call__(self, x): return x * G",
        names,
    )
    model = names["M"]()
    captures, takes = rk.fuse(lambda x: model(x)), rk.fuse(lambda x, model: model(x))
    for names["G"] in (2.0, 3.0):
        assert float(captures(x)[0]) == float(takes(x, model)[0]) == names["G"]


@dataclasses.dataclass(eq=False)
class ByIdentity:
    held: object


@dataclasses.dataclass(frozen=True)
class Queue:
    items: list = dataclasses.field(hash=False)


@pytest.mark.parametrize("kind", [ByIdentity, Queue])
def test_a_change_inside_a_hashable_argument_happens_once(kind):
    items = [1.0, 2.0, 3.0]
    fused = rk.fuse(lambda x, it: x * (it.items if isinstance(it, Queue) else it.held).pop())
    assert (float(fused(rk.ones(2), kind(items))[0]), items) == (3, [1, 2])


def test_objects_that_compare_by_identity_keep_it():
    x, first, second = rk.ones(2), ByIdentity(1.0), ByIdentity(1.0)
    table = ((first, 2.0), (second, 3.0))
    fused = rk.fuse(lambda x, key: x * dict(table)[key])
    assert [float(fused(x, key)[0]) for key in (first, second)] == [2, 3]
    tied = ByIdentity(x)
    assert rk.fuse(lambda layers: x * float(len(set(layers))))([tied, tied]).tolist() == [1, 1]


def test_a_change_before_an_error_is_kept():
    def fails(state):
        state["count"] += 1
        raise KeyError

    with pytest.raises(KeyError):
        rk.fuse(fails)(state := {"count": 0})
    assert state == {"count": 1}


def test_attributes_that_a_named_tuple_gains_are_seen():
    class Tagged(Scaling):
        scale = 1.0

    tagged, fused = Tagged(1.0), rk.fuse(lambda x, it: x * it.scale)
    assert float(fused(rk.ones(2), tagged)[0]) == 1
    tagged.scale = 2.0
    assert float(fused(rk.ones(2), tagged)[0]) == 2


def test_numpy_sees_a_number_argument_as_weak():
    def function(x, n, typed):
        weights = np.linspace(np.float32(0), n, 2)
        return x.astype(np.result_type(x.dtype, n)) * weights[1] * typed[()]

    found = rk.fuse(function)(rk.ones(2, rk.float32), 1.5, np.float32(2))
    assert_close(found, [3, 3], dtype=rk.float32, ulps=0)


def test_an_activation_takes_numbers_from_anywhere():
    x = rk.ones((1, 1), rk.bfloat16)
    assert float(rk.fuse(lambda x, n: rk.nn.linear(x, x, activation=lambda y: y * n))(x, 0.5)) == 0.5
    assert float(rk.nn.linear(x, x, activation=lambda y: y * rk.sqrt(4.0))) == 2

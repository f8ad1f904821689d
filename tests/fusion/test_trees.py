"""Trees, as `rk.tree`, fused functions and graphs take and return them."""

import dataclasses
from collections import OrderedDict
from typing import Any, NamedTuple

import numpy as np
import pytest
from support import kernels_run, refused

import rawkern as rk


class Pair(NamedTuple):
    first: Any
    second: Any


@dataclasses.dataclass(frozen=True, slots=True)
class Frozen:
    w: Any


@dataclasses.dataclass
class Derived:
    w: Any

    def __post_init__(self):
        self.twice = self.w + self.w


def nested(make):
    return {"b": [make(1), None], "a": Pair(Frozen(make(2)), (make(3),)), 7: OrderedDict(z=make(4))}


def vector(value):
    return rk.full(2, float(value))


def on_host(tree):
    return rk.tree.map(lambda x: x.tolist() if isinstance(x, rk.Array) else x, tree)


def test_map_and_leaves():
    assert rk.tree.leaves(nested(int)) == [1, 2, 3, 4]
    assert rk.tree.map(lambda a, b: a * b, nested(int), nested(lambda _: 10)) == nested(lambda it: 10 * it)
    assert rk.tree.map(abs, -3) == 3 and rk.tree.map(abs, None) is None
    assert rk.tree.map(lambda a, b: a - b, {"x": 5, "y": 7}, {"y": 1, "x": 2}) == {"x": 3, "y": 6}


@pytest.mark.parametrize("other", [{"x": [1]}, {"x": 1}, {"y": [1, 2]}, [[1, 2]], None])
def test_trees_that_differ_are_refused(other):
    with pytest.raises(ValueError, match=r"tree 2(\['x'\])? must be a"):
        rk.tree.map(pytest.fail, {"x": [1, 2]}, other)


def test_a_fused_function_takes_and_returns_trees():
    def step(params, rate):
        return {
            "new": rk.tree.map(lambda w: w * rate["value"], params),
            "rate": rate["value"] / 2,
            "tag": "x",
        }

    fused = rk.fuse(step)
    for value in (2.0, 3.0):
        found, names = kernels_run(fused, params := nested(vector), {"value": value})
        assert on_host(found) == on_host(step(params, {"value": value})) and len(names) >= 1
        assert type(found["rate"]) is float and list(found["new"]) == ["b", "a", 7]
    assert fused.explain(params, {"value": 1.0}).python_reason == ""
    assert len(fused.explain(params, {"value": 1.0}).launches) == 1


def test_attributes_beyond_a_dataclasss_fields_are_kept():
    assert rk.fuse(lambda layer: layer.twice)(Derived(vector(2))).tolist() == [4, 4]


def test_a_flat_sequence_of_results_holds_only_arrays():
    results = rk.fuse(lambda x, n: [x, n + 1, None])(vector(1), 2)
    assert type(results) is list and (results[1].shape, int(results[1]), results[2]) == ((), 3, None)
    assert rk.fuse(lambda x: None)(vector(1)) is None and rk.fuse(lambda x: {})(vector(1)) == {}


def test_a_hashable_container_of_numbers_is_a_setting():
    fused, x = rk.fuse(lambda x, shape: x.reshape(shape)), rk.empty(6)
    assert [fused(x, shape).shape for shape in ((2, 3), (3, 2), [1, 6], [6, 1])] == [
        (2, 3),
        (3, 2),
        (1, 6),
        (6, 1),
    ]


def test_a_change_to_a_container_reaches_the_caller():
    @rk.fuse
    def update(state, log):
        state["w"] = state["w"] + state["w"]
        log.append(len(log))

    state, log = {"w": vector(1)}, []
    for _ in range(3):
        update(state, log)
    assert (on_host(state), log) == ({"w": [8, 8]}, [0, 1, 2])


def test_other_objects_pass_in_and_out():
    loop, x = [], vector(1)
    loop.append(loop)
    assert rk.fuse(lambda x, it: x * len(it))(x, loop).tolist() == [1, 1]
    assert rk.fuse(lambda x, it: x[it["at"]])(x, {"at": np.array([1])}).tolist() == [1]
    later = rk.fuse(lambda x: (lambda y: lambda: y)(x + x))
    assert [later(vector(it))().tolist() for it in (1, 2)] == [[2, 2], [4, 4]]


def test_out_is_a_tree_too():
    fused, x, out = rk.fuse(lambda x: {"sum": x + x, "rest": [x * x, x]}), vector(3), vector(0)
    found = fused(x, out={"rest": None, "sum": out})
    assert found["sum"] is out and on_host(found) == {"sum": [6, 6], "rest": [[9, 9], [3, 3]]}
    found = fused(x, out={"sum": None, "rest": [x, out]})
    assert (x.tolist(), out.tolist(), found["sum"].tolist()) == ([9, 9], [3, 3], [6, 6])
    with refused(ValueError, r"out must be a dict with the keys \['sum', 'rest'\]"):
        fused(x, out={"sum": out})


def test_a_graph_takes_and_returns_trees():
    double = rk.fuse(lambda tree: rk.tree.map(lambda w: w + w, tree))
    params = nested(vector)
    graph = rk.capture(lambda tree: {"out": double(tree), "count": 4}, params)
    params["b"][0][...] = 10
    assert on_host(graph()) == {"out": nested(lambda it: [20 if it == 1 else 2 * it] * 2), "count": 4}


def test_a_fused_function_inside_another_returns_new_arrays_too():
    kept, x, same = [], vector(1), rk.fuse(lambda x: x[:])
    rk.fuse(lambda x: kept.append(same(x)))(x)
    kept[0][...] = 5
    assert x.tolist() == [1, 1]


def test_a_number_argument_can_be_a_key():
    fused = rk.fuse(lambda x, n: {n: x})
    assert [type(key) for n in (1, 1, 2) for key in fused(vector(1), n)] == [int] * 3


def test_a_graph_is_not_replayed_inside_a_fused_function():
    x = vector(1)
    graph = rk.capture(x.fill, 2)
    with refused(rk.TraceError, "replayed inside a traced function"):
        rk.fuse(lambda: (x + x, graph()))()

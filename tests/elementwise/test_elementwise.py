"""The elementwise and copy kernels over shapes, strides and alignments, and `out=`."""

import dataclasses

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra import numpy as hnp
from support import assert_close, kernels_run, make_plan, poisoned, refused, sample

import rawkern as rk
from rawkern._array import make_array
from rawkern._core import dtypes
from rawkern._core.spec import array_spec
from rawkern._plan.elementwise.maps import plan_copy
from rawkern._runtime.devices import get_device
from rawkern._runtime.ordering import StreamState

VIEWS = {
    "reversed": lambda x: x[::-1, ::-1],
    "transposed": lambda x: x.T,
    "every third": lambda x: x[1::3, ::3],
    "misaligned": lambda x: x[:, 1:-3],
    "one row": lambda x: x[2:3],
}


@pytest.mark.twins
@pytest.mark.parametrize("count", [0, 1, 3, 1023, 1024, 1025, 2**15 - 1, 2**15, 2**15 + 5])
def test_sizes_around_the_tile(backend, count):
    a, b, out = sample(count), sample(count, seed=1), poisoned(count + 1, rk.float32)
    rk.add(rk.asarray(a), rk.asarray(b), out=out[:count])
    assert_close(out, [*(a.astype(float) + b), np.nan], ulps=0.5)


@pytest.mark.twins
@pytest.mark.parametrize("name", VIEWS)
@pytest.mark.parametrize("dtype", [rk.float32, pytest.param(rk.bfloat16, marks=pytest.mark.sweep)])
def test_views_as_operands(backend, name, dtype):
    host, view = sample((72, 72), dtype), VIEWS[name]
    other = np.ascontiguousarray(view(host))
    assert_close(view(rk.asarray(host)) * rk.asarray(other), other.astype(float) ** 2, dtype=dtype, ulps=0.5)


@pytest.mark.twins
def test_misaligned_halves(backend):
    assert_close(rk.nn.relu(rk.ones(1025, rk.bfloat16)[1:]), np.ones(1024), dtype=rk.bfloat16, ulps=0)


@pytest.mark.parametrize(
    "shapes", [((3, 5), (3, 1)), ((64, 96), (64, 1)), ((64, 96), (96,)), ((2, 3, 4, 8), (3, 1, 8))]
)
def test_broadcasting_in_place_is_one_kernel(backend, shapes):
    a, b = (sample(shape, seed=seed) for seed, shape in enumerate(shapes))
    x, y = rk.asarray(a), rk.asarray(b)
    with rk.profile() as profile:
        x += y
    assert [launch.name for launch in profile.launches] == ["map_strided"]
    assert_close(x, a.astype(float) + b, ulps=0.5)


@pytest.mark.twins
@pytest.mark.parametrize("shape", [(63, 65), (64, 64), (128, 200), (3, 1000), (1000, 3)])
@pytest.mark.parametrize(
    "dtype",
    [it if it.name == "float32" else pytest.param(it, marks=pytest.mark.sweep) for it in dtypes.ALL],
    ids=str,
)
def test_transposes_go_through_tiles(backend, shape, dtype):
    host, out = sample(shape, dtype), poisoned(shape[::-1], dtype)
    _, names = kernels_run(rk.copyto, out, rk.asarray(host).T)
    assert names == ["map_tiled"]
    assert_close(out, host.T, ulps=0)


@pytest.mark.parametrize("order", [(0, 2, 1), (2, 0, 1), (2, 1, 0), (1, 0, 2)])
def test_permutations(backend, order):
    host = sample((24, 40, 72), rk.bfloat16)
    result = rk.ascontiguousarray(rk.permute_dims(rk.asarray(host), order))
    assert result.strides == np.ascontiguousarray(host.transpose(order)).strides
    assert_close(result, host.transpose(order), ulps=0)


@pytest.mark.twins
def test_staged_inputs_of_mixed_sizes(backend):
    a, b, c = sample((70, 90), np.float64), sample((70, 90), np.int8), sample((90, 70), np.float16)
    result, names = kernels_run(
        rk.fuse(lambda a, b, c: a.astype("f") * b + c), *(rk.asarray(it).T for it in (a, b)), rk.asarray(c)
    )
    assert names == ["map_tiled"]
    assert_close(result, a.T * b.T + c, ulps=2, scale=10)


@pytest.mark.twins
def test_a_copy_keeps_the_bits_of_nan(backend):
    bits = np.array([0x7C01, 0xFE55, 0x8000], np.uint16)
    assert_close(rk.asarray(bits).view(rk.float16).copy().view(rk.uint16), bits)


def test_results_follow_their_operands_layout():
    x = rk.empty((0, 5, 6)).transpose(0, 2, 1)
    assert (x + 1).strides[1:] == (8, 48)


def test_overlap_gives_what_a_copy_would(backend):
    x = rk.arange(10000).reshape(100, 100)
    x += x.T
    assert rk.asnumpy(x).sum() == 99990000
    host = np.arange(5000)
    y = rk.asarray(host)
    for values in (host, y):
        values[1:] += values[:-1]
        values[:] = values[::-1]
        values += values[:1]
    assert_close(y, host)


def test_no_call_allocates_more_than_its_result(backend, monkeypatch):
    x, column, sizes = rk.ones((64, 64), "f"), rk.ones((64, 1), "f"), []
    allocate = StreamState.allocate
    monkeypatch.setattr(
        StreamState, "allocate", lambda it, nbytes: sizes.append(nbytes) or allocate(it, nbytes)
    )
    x += column
    x + column
    rk.ascontiguousarray(x.T)
    assert sizes == [x.nbytes] * 2


@given(hnp.mutually_broadcastable_shapes(num_shapes=2, max_dims=5, max_side=70), st.data())
def test_a_copys_walk_visits_numpys_elements(shapes, data):
    """The planner's collapsed axes and multiply-shift divisions, followed on the host."""
    shape = shapes.result_shape
    if np.prod(shape) > 20_000:
        shape = shapes.input_shapes[0][:2]
    order = data.draw(st.permutations(range(len(shape))))
    numbered = (
        np.arange(np.prod(shape, dtype=int))
        .reshape([shape[axis] for axis in order])
        .transpose(np.argsort(order).astype(int))
    )
    strides = tuple(stride // 8 for stride in numbered.strides)
    (launch,) = make_plan(
        plan_copy, [array_spec(shape, dtypes.INT64), array_spec(shape, dtypes.INT64, strides)]
    ).launches
    if launch.kernel.name == "map_tiled":
        constants = dict(launch.kernel.constants)
        assert launch.grid[0] * constants["TILE_X"] * constants["TILE_Y"] >= numbered.size
        assert launch.shared_bytes <= 48 * 1024
        return
    index, source, target = np.arange(numbered.size), 0, 0
    for extent, multiplier, shift, *steps in np.reshape([it.value for it in launch.arguments[3]], (-1, 5)):
        rest = ((index * (multiplier % 2**32) >> 32) + index) >> shift
        source, target, index = (
            source + (index - rest * extent) * steps[0],
            target + (index - rest * extent) * steps[1],
            rest,
        )
    np.testing.assert_array_equal(source[np.argsort(target)], numbered.ravel())


@pytest.mark.parametrize(
    ("shape", "strides", "index"), [((2**28,), (1,), "int32"), ((2**28 + 1,), (2,), "int64")]
)
def test_the_index_width_follows_the_byte_span(shape, strides, index):
    specs = [array_spec(shape, dtypes.FLOAT32), array_spec(shape, dtypes.FLOAT32, strides)]
    assert dict(make_plan(plan_copy, specs).launches[0].kernel.constants)["Index"] == index


@pytest.mark.twins
def test_wide_indices(backend, monkeypatch):
    monkeypatch.setattr("rawkern._plan.layout._NARROW_LIMIT", 0)
    rk._dispatch.clear()
    host = sample((5, 70, 37))
    x = rk.asarray(host)
    assert_close(x[:, ::2] + x[0, :1], host[:, ::2].astype(float) + host[0, :1], ulps=0.5)
    assert_close(rk.ascontiguousarray(x.mT), host.mT, ulps=0)
    rk._dispatch.clear()


@pytest.mark.gpu
def test_more_than_two_billion_elements(backend):
    cupy = pytest.importorskip("cupy")
    result = rk.zeros(2**31 + 256, rk.uint8) + 1
    assert int(cupy.count_nonzero(rk.ascupy(result) != 1)) == 0
    result[-1] = 9
    turned = rk.ascontiguousarray(result.reshape(-1, 256).T)
    assert (int(turned[-1, -1]), int(turned[-1, -2])) == (9, 1)


def test_bad_calls_are_refused():
    x, wide = rk.empty((3, 5), rk.float32), rk.broadcast_to(rk.empty(10), (10, 10))
    with refused(ValueError, r"\(3, 5\) \(4,\)"):
        x + rk.empty(4)
    with refused(TypeError, "rk.asarray"):
        x + np.ones(5)
    with refused(TypeError, "rk.asarray"):
        np.ones(5) + x
    with refused(TypeError, "rk.asarray"):
        rk.add(x, x, out=np.ones((3, 5)))
    with refused(ValueError, "read-only"):
        wide += 1
    with refused(ValueError, r"\(5,\).*\(3, 5\)"):
        rk.add(x, x, out=rk.empty(5))
    with refused(TypeError, "float32 to out's int32"):
        rk.add(x, x, out=rk.empty((3, 5), rk.int32))
    with refused(TypeError, "unsupported operand"):
        x + "text"


def test_arrays_on_different_gpus_are_refused():
    x = rk.empty(4)
    elsewhere = make_array(dataclasses.replace(x._spec, device=1), x._buffer, x._address)
    with refused(ValueError, "different GPUs: 0 and 1"):
        x + elsewhere
    with refused(ValueError, "different GPUs: 0 and 1"):
        rk.sum(x, 0, out=make_array(dataclasses.replace(x[0]._spec, device=1), x._buffer, x._address))


def test_the_library_works_after_running_out_of_memory(backend):
    huge = rk.broadcast_to(rk.ones(1), (2**20, 2**18))
    with rk.sim.configure(limit=2**60), refused(MemoryError, "(?i)out of memory"):
        huge + 1
    assert get_device().memory_in_use() < 2**36
    assert_close(huge[0, :3] + 1, [2, 2, 2])

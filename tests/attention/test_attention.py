"""Attention and its gradients, against float64."""

import numpy as np
import pytest
from support import assert_close, eps, kernels_run, posing_as, refused, sample

import rawkern as rk
from rawkern._compare.references import attention as reference
from rawkern._compare.references import philox
from rawkern._core.dtypes import compute_dtype
from rawkern._runtime.ordering import StreamState

BF16, F16, F32, F64 = rk.bfloat16, rk.float16, rk.float32, rk.float64
sweep = pytest.mark.sweep


def inputs(dtype, queries, keys, size=64, value_size=None, batch=1, heads=(2, 1)):
    shapes = [(heads[0], queries, size), (heads[1], keys, size), (heads[1], keys, value_size or size)]
    shapes.append((heads[0], queries, value_size or size))
    return [sample((batch, *shape), dtype, seed) for seed, shape in enumerate(shapes)]


def check(hosts, arrays=None, backward=True, **keywords):
    """Returns the names of the attention kernels that ran."""
    q, k, v, dout = arrays or map(rk.asarray, hosts)
    given = {name: rk.asarray(it) if isinstance(it, np.ndarray) else it for name, it in keywords.items()}
    with rk.profile() as profile:
        found = rk.nn.attention(q, k, v, return_lse=True, **given)
        found += rk.nn.attention_backward(dout, q, k, v, *found, **given) if backward else ()
    expected = reference.attention(*hosts, **keywords)
    assert found[1].dtype == compute_dtype(q.dtype)
    assert_close(found[1], expected[1], ulps=64, scale=1)
    for at in (0, 2, 3, 4)[: len(found) - 1]:
        # Halves round each probability. Wider types' errors come from their long sums.
        ulps = 1.5 if q.itemsize == 2 else 32
        largest = abs(expected[at]).max(initial=0)
        scale = largest if largest > 1e-9 else 4  # with a single key, terms of that size cancel to nothing
        assert_close(found[at], expected[at], dtype=q.dtype, ulps=ulps, scale=scale)
    return {launch.name for launch in profile.launches if "attention" in launch.name}


WGMMA = {"attention_wgmma", "attention_backward_wgmma"}
TILED = {"attention_tiled", "attention_backward_tiled"}
# The card to plan for, the dtype, the head size, and the kernels that this must reach.
PATHS = [
    pytest.param(90, BF16, 128, WGMMA, id="wgmma-128"),
    pytest.param(80, F16, 64, TILED, id="mma"),
    pytest.param(75, F32, 32, TILED, id="float32"),
    pytest.param(90, F16, 64, WGMMA, id="wgmma-64", marks=sweep),
    pytest.param(90, BF16, 256, WGMMA, id="wgmma-256", marks=sweep),
    pytest.param(90, F32, 64, TILED, id="widened", marks=sweep),
    pytest.param(90, F64, 32, TILED, id="float64", marks=sweep),
    pytest.param(75, BF16, 32, TILED, id="turing", marks=sweep),
]
paths = pytest.mark.parametrize(("arch", "dtype", "size", "kernels"), PATHS)


@paths
def test_lengths_bands_and_offsets(backend, arch, dtype, size, kernels):
    """None of these is a compile-time choice, so they share their kernels."""
    bands = [
        (127, 129, {}),
        (257, 257, {"causal": True}),
        (65, 128, {"causal": True, "scale": 0.3}),
        (200, 70, {"causal": True}),
        (300, 300, {"window": (40, 3)}),
        (70, 90, {"window": (None, 0), "query_offset": -20}),
        (70, 90, {"window": (5, None), "query_offset": 2**40}),
        (64, 1, {}),
    ]
    with posing_as(arch):
        for queries, keys, keywords in bands:
            assert check(inputs(dtype, queries, keys, size), **keywords) == kernels


@paths
def test_a_cache_with_unused_slots(backend, arch, dtype, size, kernels):
    hosts = inputs(dtype, 70, 260, size, batch=4, heads=(3, 1))
    lengths = np.array([131, -5, 999, 48], np.int32)
    for batch, used in enumerate(lengths):
        hosts[1][batch, :, max(used, 0) :] = hosts[2][batch, :, max(used, 0) :] = np.nan
    with posing_as(arch):
        check(hosts, kv_lengths=lengths, causal=True)
        check(hosts, kv_lengths=lengths, causal=True, query_offset=np.array([3, 0, 200, -7], np.int32))


@pytest.mark.twins(arch=90)
@pytest.mark.twins(arch=80)
@paths
def test_a_boolean_mask_with_dropout(backend, arch, dtype, size, kernels):
    mask = sample((2, 1, 140, 70), bool)
    mask[:, :, ::7] = False
    with posing_as(arch):
        check(inputs(dtype, 140, 70, size, batch=2), mask=mask, dropout=0.3, seed=2**63 + 5)


@pytest.mark.twins
@pytest.mark.parametrize(
    ("arch", "dtype", "size"),
    [(90, F16, 64), *(pytest.param(*path.values[:3], marks=sweep) for path in PATHS[:3])],
)
def test_an_additive_mask_with_a_cap(backend, arch, dtype, size):
    mask = sample((2, 1, 150), F32)
    mask[0, :, 40:] = -np.inf
    mask[1, :, :100] = np.finfo(F32).min
    with posing_as(arch):
        check(inputs(dtype, 70, 150, size), mask=mask, softcap=2.0, scale=-0.4)


@pytest.mark.twins(dtype=BF16)
@pytest.mark.twins(dtype=F64)
@pytest.mark.parametrize(
    ("arch", "dtype", "size", "value_size"),
    [
        (90, BF16, 256, 192),
        (80, F64, 5, 37),
        (90, F32, 72, 37),
        *(
            pytest.param(arch, dtype, *sizes, marks=sweep)
            for arch, dtype in ((90, F16), (80, BF16), (75, F32), (75, F64), (90, F32), (90, F64))
            for sizes in ((8, 8), (80, 96), (192, 128), (256, 256), (33, 1))
        ),
    ],
)
def test_head_sizes(backend, arch, dtype, size, value_size):
    with posing_as(arch):
        check(inputs(dtype, 66, 81, size, value_size), causal=True)


@pytest.mark.twins
def test_three_warpgroups_and_grouped_heads(backend):
    with posing_as(90):
        assert check(inputs(BF16, 380, 300, heads=(9, 3)), causal=True) == WGMMA


def test_views_into_a_packed_qkv_need_no_copy(backend):
    packed = sample((2, 130, 4, 3, 128), BF16)
    hosts, arrays = ([x[:, :, at].swapaxes(1, 2) for at in range(4)] for x in (packed, rk.asarray(packed)))
    with posing_as(90):
        assert kernels_run(rk.nn.attention, *arrays[:3])[1] == ["attention_wgmma"]
        check(hosts, arrays)


def test_awkward_strides(backend):
    def views(xp, q, k, v, dout):
        return [q[:, :, ::-1], xp.broadcast_to(k[:1], k.shape), v.mT.copy().mT, dout[..., ::-1]]

    hosts = inputs(F32, 40, 50, 32, batch=2)
    with posing_as(75):
        check(views(np, *hosts), views(rk, *map(rk.asarray, hosts)))


@pytest.mark.twins
@pytest.mark.parametrize("queries", [1, 3])
def test_decode_packs_heads_and_splits_keys(backend, queries):
    hosts = inputs(BF16, queries, 700, batch=2, heads=(8, 2))
    with posing_as(90, sm_count=8):
        check(hosts, backward=False, causal=True, kv_lengths=np.array([700, 33], np.int32))
        check(hosts, backward=False, window=(200, 0), kv_lengths=np.array([0, 517], np.int32))
        with rk.profile() as profile:
            rk.nn.attention(*map(rk.asarray, hosts[:3]))
    assert profile.launches[0].grid[0] == 4 and profile.launches[0].grid[1] > 1


@pytest.mark.twins
def test_one_graph_serves_every_decode_step(backend):
    q, k, v, dout = inputs(BF16, 1, 128, heads=(4, 1))
    lengths = rk.zeros(1, rk.int32)
    cache = [rk.full(x.shape, np.nan, BF16) for x in (k, v)]
    graph = rk.capture(rk.nn.attention, rk.asarray(q), *cache, kv_lengths=lengths, causal=True)
    for used in (1, 48, 49):
        for slots, host in zip(cache, (k, v), strict=True):
            slots[:, :, :used] = rk.asarray(host[:, :, :used])
        lengths[0] = used
        assert_close(graph(), reference.attention(q, k, v, dout, kv_lengths=used)[0], scale=1)


def test_a_seed_on_the_device_draws_afresh_on_replay(backend):
    hosts, seed = inputs(F32, 20, 40, 32), rk.zeros(1, rk.int64)
    graph = rk.capture(rk.nn.attention, *map(rk.asarray, hosts[:3]), dropout=0.5, seed=seed)
    for value in (7, -8):
        seed[0] = value
        assert_close(graph(), reference.attention(*hosts, dropout=0.5, seed=value)[0], ulps=32, scale=1)


@pytest.mark.parametrize("p", [0.1, 0.5, 0.99])
def test_the_dropout_mask_is_fair(p):
    kept = philox.attention_keeps(1, p, 3, np.arange(512), np.arange(512))
    deviation = np.sqrt(p * (1 - p) / kept.size)
    assert abs(kept.mean() - (1 - p)) < 4 * deviation
    for other in (
        np.roll(kept, 1, 0),
        np.roll(kept, 1, 1),
        philox.attention_keeps(2, p, 3, np.arange(512), np.arange(512)),
    ):
        assert abs(np.corrcoef(kept.ravel(), other.ravel())[0, 1]) < 4 / 512


@paths
def test_huge_logits(backend, arch, dtype, size, kernels):
    q, k, v, dout = inputs(dtype, 70, 150, size)
    q, k = q * dtype(8192), k * dtype(8192)
    with posing_as(arch):
        arrays = [rk.asarray(x) for x in (dout, q, k, v)]
        out, lse = rk.nn.attention(*arrays[1:], return_lse=True)
        gradients = rk.nn.attention_backward(*arrays, out, lse)
    expected = reference.attention(q, k, v, dout)
    assert_close(out, expected[0], ulps=0)
    assert_close(gradients[2], expected[4], ulps=2, scale=4)


def test_known_answers(backend):
    zero, ramp = rk.zeros((1, 1, 4, 16), F16), rk.asarray(np.arange(4).reshape(1, 1, 4, 1) * np.ones(16), F16)
    assert_close(
        rk.nn.attention(zero[:, :, :1], zero, ramp, causal=True), np.full((1, 1, 1, 16), 1.5), ulps=0
    )
    q, k, one = (rk.full((1, 1, 1, 16), value, F16) for value in (8, -8, 1))
    gradients = rk.nn.attention_backward(one, q, k, one, *rk.nn.attention(q, k, one, return_lse=True))
    assert [rk.asnumpy(x).ravel().tolist() for x in gradients] == [[0] * 16, [0] * 16, [1] * 16]


@pytest.mark.parametrize(("queries", "keys", "batch"), [(0, 5, 1), (5, 0, 1), (5, 5, 0)])
def test_empty(queries, keys, batch):
    check(inputs(F32, queries, keys, 8, batch=batch))


@pytest.mark.gpu
def test_more_heads_than_a_grid_has_rows(backend):
    ones = rk.ones((1, 65536, 10, 16), F16)
    out = rk.nn.attention(ones, ones, ones)
    assert float(out.min()) == float(out.max()) == 1


@pytest.mark.gpu
def test_a_long_sequence_in_little_memory(backend, monkeypatch):
    q, k, v = rk.random.default_rng(0).standard_normal((3, 1, 8, 131072, 128), BF16)
    sizes, allocate = [], StreamState.allocate
    monkeypatch.setattr(
        StreamState, "allocate", lambda it, nbytes: sizes.append(nbytes) or allocate(it, nbytes)
    )
    out = rk.nn.attention(q, k, v, causal=True)
    assert sum(sizes) - out.nbytes == q.nbytes // 64
    rows = np.arange(131071, 0, -4099)
    for head in (0, 7):
        wide = [rk.asnumpy(x[0, head]).astype(float) for x in (q, k, v)]
        expected = reference.head(wide[0][rows], *wide[1:], None, rows, 0, head, causal=True)[0]
        errors = np.linalg.norm(rk.asnumpy(out[0, head, ::-4099]).astype(float) - expected, axis=1)
        assert (errors < eps(BF16) * np.linalg.norm(expected, axis=1)).all()


@pytest.mark.parametrize("queries", [1, 40])
def test_nan_past_the_last_visible_key_is_harmless(backend, queries):
    q, cache = rk.ones((1, 2, queries, 64), BF16), rk.ones((1, 2, 128, 64), BF16)
    cache[:, :, 48:] = np.nan
    assert_close(rk.nn.attention(q, cache, cache, causal=True, query_offset=48 - queries), np.ones(q.shape))


@pytest.mark.gpu
@pytest.mark.parametrize("size", [64, 128])
@pytest.mark.parametrize("causal", [False, True])
def test_the_error_is_at_most_twice_flash_attention_2s(backend, size, causal):
    torch = pytest.importorskip("torch")
    hosts = inputs(BF16, 1024, 1024, size, heads=(2, 2))
    q, k, v, dout = map(rk.asarray, hosts)
    out, lse = rk.nn.attention(q, k, v, causal=causal, return_lse=True)
    ours = [out, *rk.nn.attention_backward(dout, q, k, v, out, lse, causal=causal)]
    leaves = [torch.from_dlpack(x).requires_grad_() for x in (q, k, v)]
    with torch.nn.attention.sdpa_kernel(torch.nn.attention.SDPBackend.FLASH_ATTENTION):
        result = torch.nn.functional.scaled_dot_product_attention(*leaves, is_causal=causal)
    theirs = [result.detach(), *torch.autograd.grad(result, leaves, torch.from_dlpack(dout))]
    expected = reference.attention(*hosts, causal=causal)
    for found, peer, wanted in zip(ours, theirs, [expected[0], *expected[2:]], strict=True):
        errors = [np.linalg.norm(rk.asnumpy(x).astype(float) - wanted) for x in (found, peer)]
        assert errors[0] <= 2 * errors[1]


@pytest.mark.parametrize(
    ("change", "error", "message"),
    [
        ({"q": (2, 5, 8)}, ValueError, r"\(batch, heads, sequence, size\).*\(2, 5, 8\)"),
        ({"k": (2, 2, 7, 4)}, ValueError, r"q's batch and size.*\(2, 2, 7, 4\)"),
        ({"v": (2, 2, 6, 8)}, ValueError, r"\(2, 2, 6, 8\)"),
        ({"q": (2, 3, 5, 8)}, ValueError, "3 heads are no multiple of the 2"),
        ({"v": (2, 2, 7, 257)}, ValueError, "at most 256"),
        ({"mask": (5, 6)}, ValueError, r"\(5, 6\) does not broadcast to the scores' \(2, 4, 5, 7\)"),
        ({"kv_lengths": (2,)}, TypeError, "integers, not of float32"),
        ({"kv_lengths": np.ones(2, int)}, TypeError, "rk.asarray"),
        ({"dropout": 1.0, "seed": 0}, ValueError, r"\[0, 1\), not 1.0"),
        ({"dropout": 0.1}, ValueError, "needs a seed"),
        ({"window": [-1, 0]}, ValueError, "at least 0, not -1"),
        ({"window": 3}, ValueError, "a pair"),
        ({"softcap": 0}, ValueError, "positive"),
    ],
)
def test_bad_calls_are_refused(change, error, message):
    given = {"q": (2, 4, 5, 8), "k": (2, 2, 7, 8), "v": (2, 2, 7, 8)} | change
    with refused(error, message):
        rk.nn.attention(
            **{name: rk.empty(it, F32) if isinstance(it, tuple) else it for name, it in given.items()}
        )


def test_bad_arrays_are_refused():
    x = rk.empty((2, 2, 5, 8), F32)
    with refused(ValueError, r"each of the 2 in the batch, but its shape is \(3,\)"):
        rk.nn.attention(x, x, x, kv_lengths=rk.empty(3, int))
    with refused(TypeError, "mask must be bool"):
        rk.nn.attention(x, x, x, mask=rk.empty(5, int))
    with refused(ValueError, r"lse must have shape \(2, 2, 5\)"):
        rk.nn.attention_backward(x, x, x, x, x, x)


@paths
@pytest.mark.parametrize(
    ("queries", "shape", "added"),
    [
        pytest.param(70, (2, 1, 1), False, id="padding"),
        pytest.param(70, (2, 4, 70), False, id="by head"),
        pytest.param(70, (2, 4, 70), True, id="added", marks=sweep),
        pytest.param(70, (2, 1, 1), True, id="added padding", marks=sweep),
        pytest.param(1, (2, 1, 1), False, id="one query", marks=pytest.mark.twins),
        pytest.param(1, (2, 1, 1), True, id="one query, added", marks=pytest.mark.twins),
        pytest.param(1, (2, 4, 1), False, id="one query, by head", marks=sweep),
    ],
)
def test_nan_at_a_key_that_the_mask_hides_is_harmless(
    backend, arch, dtype, size, kernels, queries, shape, added
):
    hosts = inputs(dtype, queries, 90, size, batch=2, heads=(4, 2))
    mask = sample((*shape, 90), bool)
    mask[0, :2, :, 5:40] = mask[1, :, :, 60:] = False
    hidden = ~np.broadcast_to(mask, (2, 4, queries, 90)).reshape(2, 2, -1, 90).any(2)
    spoilt = [host.copy() for host in hosts]
    spoilt[1][hidden], spoilt[2][hidden] = np.inf, np.nan
    with posing_as(arch):
        given = np.where(mask, 0, -np.inf).astype(F32) if added else mask
        ran = check(hosts, list(map(rk.asarray, spoilt)), backward=queries > 1, mask=given)
    assert ran == (kernels if queries > 1 else {"attention_tiled"})


@pytest.mark.parametrize("dtype", [bool, F32])
@pytest.mark.parametrize(("heads", "shape"), [((4, 2), (2, 1, 1, 90)), ((2, 2), (2, 2, 1, 90))])
def test_decoding_with_a_mask_needs_no_copy(dtype, heads, shape):
    hosts, mask = inputs(F16, 1, 90, batch=2, heads=heads), sample(shape, dtype)
    q, k, v, given = map(rk.asarray, (*hosts[:3], mask))
    with posing_as(90):
        assert kernels_run(lambda: rk.nn.attention(q, k, v, mask=given))[1] == ["attention_tiled"]
        check(hosts, backward=False, mask=mask)


def laid_out(host, order):
    """On the device, with its axes in that order in memory."""
    return rk.asarray(np.ascontiguousarray(host.transpose(order))).transpose(*np.argsort(order))


@pytest.mark.twins(keys=40)
@pytest.mark.parametrize(
    ("arch", "dtype", "size", "queries", "keys", "sm_count"),
    [(90, BF16, 128, 70, 40, 2), (80, F16, 64, 5, 40, 2), (80, F16, 64, 3, 300, 16)],
    ids=["wgmma", "packed heads", "split keys"],
)
def test_the_result_lies_as_the_queries_do(backend, arch, dtype, size, queries, keys, sm_count):
    hosts = inputs(dtype, queries, keys, size, batch=2, heads=(4, 2))
    with posing_as(arch, sm_count):
        plain, lse = rk.nn.attention(*map(rk.asarray, hosts[:3]), return_lse=True)
        for order in ((0, 2, 1, 3), (2, 0, 1, 3), (1, 0, 2, 3)):
            arrays = [laid_out(host, order) for host in hosts[:3]]
            found = rk.nn.attention(*arrays, return_lse=True)
            assert found[0].strides == arrays[0].strides and found[1].strides == lse.strides
            assert (found[0].tolist(), found[1].tolist()) == (plain.tolist(), lse.tolist())


def test_gradients_of_a_result_in_another_order():
    hosts = inputs(BF16, 70, 40, 128, batch=2)
    with posing_as(90):
        assert check(hosts, [laid_out(host, (0, 2, 1, 3)) for host in hosts]) == WGMMA


@pytest.mark.parametrize("wrap", [lambda function: function, rk.fuse], ids=["plain", "fused"])
def test_merging_heads_copies_nothing(wrap):
    def attend(qkv):
        q, k, v = qkv.reshape(2, 9, 3, 2, 32).transpose(2, 0, 3, 1, 4)
        return rk.nn.attention(q, k, v).swapaxes(1, 2).reshape(2, 9, 64)

    assert kernels_run(wrap(attend), rk.asarray(sample((2, 9, 192))))[1] == ["attention_tiled"]


def test_out():
    q, k, v, _ = map(rk.asarray, inputs(F32, 9, 9, 32, batch=2))
    expected, lse = (it.tolist() for it in rk.nn.attention(q, k, v, return_lse=True))
    merged = rk.empty((2, 9, 2, 32), F32).swapaxes(1, 2)
    found, names = kernels_run(rk.nn.attention, q, k, v, out=merged)
    assert found is merged and names == ["attention_tiled"] and merged.tolist() == expected
    wide = rk.empty((2, 2, 9, 40), F64)[..., :32]
    found = rk.nn.attention(q, k, v, return_lse=True, out=wide)
    assert found[0] is wide and (wide.tolist(), found[1].tolist()) == (expected, lse)
    fused = rk.fuse(lambda *given: rk.nn.attention(*given, return_lse=True, out=rk.empty_like(given[0]))[0])
    assert fused(q, k, v).tolist() == expected
    for return_lse in (False, True):
        with pytest.raises(ValueError, match="out has shape"):
            rk.nn.attention(q, k, v, return_lse=return_lse, out=rk.empty((3, *q.shape), F32))
        with pytest.raises(TypeError, match="int32"):
            rk.nn.attention(q, k, v, return_lse=return_lse, out=rk.empty(q.shape, rk.int32))
    assert rk.nn.attention(q, k, v, out=q).tolist() == expected


def padding_masks(keys):
    """Rows that hide an end, both ends, a scattering, nothing and everything."""
    at = np.arange(keys)
    return np.stack([at < 130, at >= 140, (at > 3) & (at < 70), (at % 7 > 0) | (at < 130), at >= 0, at < 0])


@pytest.mark.twins(size=128, additive=True)
@pytest.mark.parametrize("size", [128, 64, 256])
@pytest.mark.parametrize("additive", [False, True])
def test_a_padding_mask_hides_nans_without_a_copy(backend, size, additive):
    shown = padding_masks(300)
    hosts = inputs(BF16, 192 if size == 64 else 70, 300, size, batch=len(shown))
    arrays = [rk.asarray(it) for it in hosts]
    arrays[1:3] = (
        rk.asarray(np.where(shown[:, None, :, None], it, np.nan).astype(BF16)) for it in hosts[1:3]
    )
    mask = shown[:, None, None]
    if additive:
        mask = np.where(mask, 0, -np.inf).astype(F32)
        mask[4, ..., 280:], mask[1, ..., 150] = np.finfo(F32).min, 2
    with posing_as(90):
        _, names = kernels_run(check, hosts, arrays, backward=False, mask=mask)
        check(hosts, arrays, backward=False, mask=mask, window=(100, 0), kv_lengths=np.arange(300, 180, -20))
    assert [it for it in names if "reduce" not in it] == ["attention_wgmma"]


def test_a_row_of_the_mask_for_each_head():
    hosts, rows = inputs(BF16, 40, 300, 128, batch=2, heads=(3, 1)), padding_masks(300)
    with posing_as(90):
        for mask in (rows.reshape(2, 3, 1, 300), rows[:3, None], rows[1], rows[:2, None, None, :1]):
            check(hosts, backward=False, mask=mask)


@pytest.mark.twins(size=128, dtype=BF16)
@pytest.mark.twins(size=64, dtype=bool)
@pytest.mark.parametrize(("size", "dtype"), [(128, BF16), (128, F32), (64, bool), (64, F32), (192, F16)])
def test_a_mask_in_aligned_rows_is_staged(backend, size, dtype):
    hosts, wider = inputs(BF16, 140, 275, size, batch=2), sample((2, 1, 140, 288), dtype, 5)
    if dtype is not bool:
        wider[..., 275:], wider[0, :, :, 9], wider[1, :, 3] = np.nan, -np.inf, -np.inf
    q, k, v, _ = map(rk.asarray, hosts)
    if dtype is not bool:
        k[0, :, 9] = v[0, :, 9] = np.nan
    for keywords in ({}, {"window": (60, 0)}):
        with posing_as(90), rk.profile() as profile:
            found = rk.nn.attention(q, k, v, mask=rk.asarray(wider)[..., :275], **keywords)
        assert dict(profile.launches[-1]._launch.kernel.constants)["STAGED"]
        expected = reference.attention(*hosts, mask=wider[..., :275], **keywords)[0]
        assert_close(found, expected, ulps=1.5, scale=abs(expected).max())

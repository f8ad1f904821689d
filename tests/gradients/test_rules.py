"""Each rule against float64 differences, and PyTorch's values at ties and kinks."""

# ruff: noqa: E501
import importlib
import pkgutil

import numpy as np
import pytest
from differences import assert_gradient, like
from support import assert_close, sample

import rawkern as rk
from rawkern import linalg, nn
from rawkern._api.gradients.rules import CONSTANT, EXPANSIONS, RULES, load_rules
from rawkern._ops.op import Op

sweep = pytest.mark.sweep
# The ops that need no rule, by the reason.
WITHOUT = {
    "their results are integers or booleans": "argsort argwhere bitwise_and bitwise_count bitwise_or bitwise_xor "
    "check_indices equal gcd greater greater_equal highest invert isclose isfinite isinf isnan lcm left_shift "
    "less less_equal logical_and logical_not logical_or logical_xor matmul_as nonzero not_equal pack_bits "
    "pack_firsts pack_mask right_shift search signbit",
    "they take no array of floats": "as_array chirp draw empty full generate",
    "under a gradient, other ops do their work": "checked_gather complex_sum compress compress_into copy_into "
    "expand fill_where form_q formula hartley householder jacobi join_words reflected scan_in_place set_bits "
    "small_qr store unfold",
    "they raise": "attention_backward attention_backward_laid_out equal_bins sample",
}


def test_every_op_has_a_rule_or_a_reason():
    found = {}
    for module in pkgutil.iter_modules(rk._ops.__path__):
        for name, value in vars(importlib.import_module(f"rawkern._ops.{module.name}")).items():
            named = value if isinstance(value, dict) else {name.lower(): value}
            found |= {name: op for name, op in named.items() if isinstance(op, Op)}
    load_rules()
    has_one = RULES.keys() | EXPANSIONS.keys() | CONSTANT
    lacking = {name for name, op in found.items() if not (op in has_one or op.layout or op.decomposition)}
    assert sorted(lacking - set(" ".join(WITHOUT.values()).split())) == []


def real(*shape, seed=0):
    return sample(shape, float, seed)


def complex_(*shape, seed=0):
    return real(*shape, seed=seed) + 1j * real(*shape, seed=seed + 9)


def case(name, function, *hosts, quick=False):
    return pytest.param(function, hosts, id=name, marks=[] if quick else [sweep])


def definite(a):
    return a @ a.conj().mT + 2 * rk.eye(a.shape[-2])


def rebuilt(*factors):
    """Products of a factorisation's vectors, which do not depend on their signs."""
    return factors[1] if len(factors) > 2 else factors[0], factors[-3 if len(factors) > 2 else 1] * rk.arange(
        1.0, 1 + factors[-1].shape[-2]
    ) @ (factors[2] if len(factors) > 2 else factors[1].conj().mT)


WITH_ZEROS = real(3, 5) * (np.arange(15).reshape(3, 5) % 4 > 0)
INSIDE, AT = 0.15 + 0.7 * (abs(real(5)) % 1), np.array([[2, 0, 2], [-1, 2, 1]])
HOLOMORPHIC = (
    "sqrt exp exp2 expm1 log log2 log10 log1p sin cos tan sinh cosh tanh arcsin arccos arctan arcsinh"
)
HOLOMORPHIC += " arccosh arctanh square reciprocal absolute sign conjugate angle"
BY_LAST = {"chdtr chdtrc gammainc gammaincc stdtr stdtrit": (3.5,), "betainc betaincc fdtr fdtrc": (2.5, 4.0)}
CASES = [
    case("arithmetic", lambda a, b: (a * b + a / b - b, abs(a) ** b, a**3), real(2, 3), real(3, seed=1), quick=True),
    case("complex", lambda z, x: (z * x / z[::-1], z**x, np.exp(z).imag, abs(z)), complex_(4), real(4), quick=True),
    *(case(f"complex {name}", getattr(rk, name), complex_(5)) for name in HOLOMORPHIC.split()),
    case("arccosh", lambda x: np.arccosh(1 + x), INSIDE),
    case("psi", rk.special.psi, 3 * real(9)),
    *(
        case(name, lambda x, name=name, given=given: getattr(rk.special, name)(*given, x), INSIDE)
        for names, given in BY_LAST.items()
        for name in names.split()
    ),
    case("views", lambda x: (x.T.reshape(-1)[::-2], x[1, None], x.diagonal(1), np.broadcast_to(x[0], (2, 4))[1:]), real(3, 4), quick=True),
    case("windows", lambda x: rk.lib.stride_tricks.sliding_window_view(x[1:], 3)[::2] ** 2, real(8)),
    case("dtype views", lambda z: z.view(float)[1:] ** 2, complex_(3)),
    case("moments", lambda x: (x.mean(0), x.var(1, ddof=1), x.std(), x.max(1), linalg.norm(x)), real(3, 4), quick=True),
    case("masked", lambda x: (x.mean(1, where=x > -1), x.std(where=x < 1), np.nansum(np.where(x > 1, np.nan, x))), real(3, 6)),
    case("products with zeros", lambda x: (x.prod(0), x.prod(initial=2), x.cumprod(1)), WITH_ZEROS, quick=True),
    case("complex products", lambda z: (z.prod(0), z.cumprod(1), z.var(), z.cumsum()), complex_(2, 5)),
    case("order", lambda x: (np.sort(x, 0) ** 2, rk.topk(x, 2)[0], np.median(x), x.cumsum(1)), real(3, 4), quick=True),
    case("gathers", lambda x: (x[AT] ** 2, x[:, AT], x[x > 0], np.take(x, [7, -9], mode="wrap")), real(3, 4), quick=True),
    case("embedding", lambda x: x[AT] ** 2, real(3, 40), quick=True),
    case("borders", lambda x: [np.pad(x, 2, it) ** 2 for it in ("constant", "reflect")] + [np.roll(x, 1, 1), np.triu(x)], real(3, 4), quick=True),
    case("interp", lambda x, at, y: np.interp(x, np.sort(at), y), real(9), real(4, seed=1), real(4, seed=2)),
    case("nan_to_num", lambda z, x: np.nan_to_num(np.where(z.real > 0, z, np.nan), nan=x[0], posinf=7), complex_(4), real(1)),
    # Smooth functions, at points where the library's formula takes a short cut
    case("tied and unweighted exponents", lambda a, b: rk.special.logsumexp(a, b=b), np.zeros(3), np.array([1.0, 0, 3]), quick=True),
    case("an exponent of 0", np.power, np.array([2.0, 0.5]), np.zeros(2)),
    case("equal steps", lambda f, x: np.gradient(f, x), real(4), np.arange(4.0)),
    case("sinc at 0", np.sinc, np.zeros(1)),
    case("vectorize", rk.vectorize(lambda p, q: (p * np.sin(q), 2.0)), real(3), real(2, 1)),
    case("bincount", lambda x: np.bincount(rk.asarray([2, 0, 2]), x) ** 2, real(3)),
    case("matmul", lambda a, b: (a @ b, a[0, 0] @ b, a @ b[:, 0], b @ b.T, b.T @ a.mT), real(2, 3, 4), real(4, 2), quick=True),
    case("complex matmul", lambda a, b: (a @ b, np.einsum("ij,jk,ij->k", a, b, a), np.vecdot(a, a)), complex_(3, 4), real(4, 2)),
    *(
        case(f"convolve {mode} {method}", lambda a, b, m=mode, how=method: np.convolve(a, b, m) if how == "auto" else rk.correlate(a, b, m, method=how), real(9), real(4))
        for mode in ("full", "same", "valid")
        for method in ("auto", "fft")
    ),
    case("fft", lambda z, x: (np.fft.fft(z, 6), np.fft.irfft(z), np.fft.rfft(x, 3, norm="ortho")), complex_(2, 4), real(5), quick=True),
    case("more fft", lambda z, x: (np.fft.irfft2(z, (3, 5)), np.fft.hfft(z, 4), np.fft.ihfft(x), np.fft.ifftn(z)), complex_(2, 4), real(6)),
    case("linear", lambda x, w, b: [nn.linear(x, w, b, activation=it) for it in (None, "gelu_tanh", lambda y: y * np.tanh(y))], real(3, 4), real(4, 2), real(2), quick=True),
    case("softmax", lambda x: (nn.softmax(x, 0), nn.log_softmax(x), nn.logsumexp(x, None), nn.cross_entropy(x, rk.asarray([3, -100, 0]))), real(3, 4), quick=True),
    case("norms", lambda x, w, b: (nn.layer_norm(x, w, b), nn.layer_norm(x, bias=b), nn.rms_norm(x, w)), real(3, 4), real(4), real(4, seed=1), quick=True),
    case("rope", lambda x, c, s: [nn.rope(nn.dropout(x, 0.3, seed=1), c, s, interleaved=it) for it in (False, True)], real(2, 3, 4), real(3, 2), real(3, 2, seed=1)),
    case("conv", lambda x, w, b: nn.conv2d(x, w, b, stride=2, padding=1, activation="silu"), real(2, 2, 6, 5), real(3, 2, 3, 2), real(3), quick=True),
    case("pointwise conv", lambda x, w: nn.conv2d(x, w, stride=(2, 3)) ** 2, real(2, 3, 4, 7), real(5, 3, 1, 1)),
    case("pointwise conv, channels last", lambda x, w: nn.conv2d(x.transpose(0, 3, 1, 2), w) ** 2, real(2, 3, 4, 7), real(5, 7, 1, 1)),
    case("depthwise conv", lambda x, w: nn.conv2d(x, w, stride=(2, 1), padding=(1, 2), dilation=(1, 2), groups=3) ** 2, real(2, 3, 6, 5), real(6, 1, 3, 2), quick=True),
    case("grouped conv", lambda x, w: nn.conv2d(x, w, stride=(1, 3), padding=(3, 0), dilation=(2, 1), groups=2) ** 2, real(3, 4, 5, 7), real(6, 2, 2, 2)),
    case("transposed conv", lambda x, w, b: nn.conv_transpose2d(x, w, b, (2, 1), 1, (1, 2), 2, (1, 3)) ** 2, real(2, 4, 3, 4), real(4, 1, 3, 2), real(2)),
    case("batch norm", lambda x, w, b: (nn.batch_norm(x, None, None, w, b, True), nn.batch_norm(x, None, None, training=True), nn.batch_norm(x, b, w * w + 1, w)), real(3, 2, 4), real(2), real(2, seed=1)),
    case("pinv with a cutoff", lambda a: linalg.pinv(a, 0.5), np.diag([3.0, 2, 1]) + 0.1 * real(3, 3)),
    case("residual norm", lambda x, w: x * nn.rms_norm(x, w), real(3, 4), real(4)),
    case("pools", lambda x: (nn.max_pool2d(x, 3, stride=2, padding=1) ** 2, nn.avg_pool2d(x, (2, 3), padding=1) ** 2), real(1, 2, 5, 6)),
    *(
        case(f"{name} of {make.__name__}", function, *(make(*shape, seed=at) for at, shape in enumerate(shapes)), quick=make is real and name in ("solve", "svd"))
        for make in (real, complex_)
        for name, function, *shapes in (
            ("solve", lambda a, b: (linalg.solve(a, b), linalg.inv(a)), (2, 3, 3), (3, 2)),
            ("det", lambda a: (linalg.det(a), linalg.slogdet(a)), (2, 3, 3)),
            ("lu", lambda a, b: (linalg.lu_factor(a)[0], linalg.lu_factor(a.T)[0], linalg.lu_solve(linalg.lu_factor(a[:3]), b, 2)), (5, 3), (3,)),
            ("triangles", lambda a, b: [linalg.solve_triangular(a, b, 1, it, it) for it in (False, True)], (3, 3), (3, 2)),
            ("cholesky", lambda a, b: (linalg.cholesky(definite(a) + 0.1 * b), linalg.cholesky(definite(a), upper=True)), (3, 3), (3, 3)),
            ("qr", lambda a: (linalg.qr(a), linalg.qr(a.T, "complete"), linalg.qr(a, "r")), (5, 3)),
            ("eigh", lambda a: (rebuilt(*linalg.eigh(a)), linalg.eigvalsh(a, "U")), (2, 3, 3)),
            ("svd", lambda a: (rebuilt(*linalg.svd(a, False)), rebuilt(*linalg.svd(a.T, False)), linalg.norm(a, "nuc")), (5, 3)),
            ("dropped values", lambda a, b: (linalg.pinv(a.T, 0.6), linalg.lstsq(a, b, 0.6)[0], linalg.pinv(a[None], rk.asarray([0.6]))), (5, 3), (5,)),
            ("hermitian pinv", lambda a: linalg.pinv(a, hermitian=True), (3, 3)),
            ("least squares", lambda a, b: (linalg.pinv(a.T), linalg.lstsq(a, b)), (5, 3), (5,)),
        )
    ),
]  # fmt: skip


@pytest.mark.parametrize("order", [1, pytest.param(2, marks=sweep)])
@pytest.mark.parametrize(("function", "hosts"), CASES)
def test_against_differences(function, hosts, order):
    assert_gradient(function, *hosts, order=order, tolerance=1e-6 * order**3)


@pytest.mark.parametrize(
    "keywords",
    [
        {"causal": True},
        pytest.param({"mask": real(3, 5) > -0.5, "softcap": 2.0, "dropout": 0.3, "seed": 4}, marks=sweep),
        pytest.param({"causal": True, "query_offset": np.array([2**41, -1])}, marks=sweep),
        pytest.param({"window": (1, 0), "kv_lengths": np.array([4, 0]), "return_lse": True}, marks=sweep),
    ],
)
@pytest.mark.parametrize("has_bias", [False, True])
def test_attention(keywords, has_bias):
    def attend(q, k, v, bias):
        given = {name: rk.asarray(it) if isinstance(it, np.ndarray) else it for name, it in keywords.items()}
        if has_bias:
            given["mask"] = rk.where(given.get("mask", True), bias, -np.inf)
        return nn.attention(q, k, v, **given)

    assert_gradient(attend, real(2, 2, 3, 4), real(2, 1, 5, 4, seed=1), real(2, 1, 5, 2, seed=2), real(3, 5))


def test_attention_to_a_row_that_a_finite_mask_hides():
    """In float32 the mask rounds that row's scores away, so each value gets an equal share."""
    q, v, mask = sample((1, 1, 2, 4)), sample((1, 1, 3, 4), seed=1), np.array([[0, 0, 0], [-1e9] * 3], "f4")
    q, v, mask = map(rk.asarray, (q, v, mask))
    found = rk.grad(lambda it: nn.attention(q, v, it, mask=mask)[0, 0, 1].sum())(v)
    assert_close(found, np.full(v.shape, 1 / 3), ulps=2)
    with pytest.raises(rk.TraceError, match="attention backward has no gradient"):
        rk.grad(lambda it: rk.grad(lambda q: nn.attention(q, v, v).sum())(it).sum())(q)


@pytest.mark.parametrize(
    ("function", "expected"),
    [
        (abs, [-1, 0, 1, 1]),
        (nn.relu, [0, 0, 1, 1]),
        (lambda x: x.max(), [0, 0, 0.5, 0.5]),
        (lambda x: np.maximum(x, 0), [0, 0.5, 1, 1]),
        (lambda x: x.clip(0, 2), [0, 1, 1, 1]),
        (lambda x: x**0 + x[1] ** x[2], [0, 0, 0, 0]),
        (lambda x: linalg.norm(x[1:2]) + x[2:].std() + np.hypot(x[1], 0), [0, 0, 0, 0]),
        (lambda x: nn.max_pool2d(x.reshape(1, 1, 2, 2), 2), [0, 0, 1, 0]),
    ],
)
def test_ties_and_kinks_are_pytorchs(function, expected):
    assert rk.grad(lambda x: function(x).sum())(rk.asarray([-1.0, 0, 2, 2])).tolist() == expected


@sweep
@pytest.mark.parametrize("by_svd", [False, True])
def test_equal_values_give_nan_unless_their_vectors_are_not_used(by_svd):
    def factors(a):
        return linalg.svd(a)[1::-1] if by_svd else [it[..., ::-1] for it in linalg.eigh(a)]

    def logarithm(a):
        values, v = factors(a)
        return ((v * np.log(values[:, None]) @ v.mT)[:, 0, 1]).sum()

    turn = np.linalg.qr(real(3, 3))[0]
    a = rk.asarray(np.stack([np.eye(3), np.diag([2.0, 2, 5]), turn @ np.diag([2.0, 2, 5]) @ turn.T]))
    assert rk.isnan(rk.grad(logarithm)(a)).any((1, 2)).all()
    assert_gradient(lambda it: factors(it)[1][..., 0] ** 2, rk.asnumpy(a[2:]))


@sweep
def test_a_complex_determinant_that_is_real_and_goes_by_logarithms():
    assert_gradient(lambda a: linalg.det(a * rk.asarray([1e160, 1e-160])), real(2, 2) + 0j)


@pytest.mark.parametrize("make", [real, pytest.param(complex_, marks=sweep)])
def test_the_gradient_of_a_determinant_is_its_cofactors_at_any_rank(make):
    a = np.stack([make(4, 4, seed=it) for it in range(7)])
    a[1, :, 0], a[2, 3], a[3, :, 2], a[4], a[5], a[6] = 0, a[2, 1], 0, np.eye(4, k=1), 1, 0
    minors = [[np.delete(np.delete(a, i, 1), j, 2) for j in range(4)] for i in range(4)]
    cofactors = np.linalg.det(minors).transpose(2, 0, 1) * (-1) ** np.add.outer(range(4), range(4))
    slopes = rk.grad(lambda it: linalg.det(it).real.sum())
    np.testing.assert_allclose(rk.asnumpy(slopes(rk.asarray(a))), cofactors.conj(), atol=1e-13)


def test_a_determinant_out_of_range_still_has_its_cofactors():
    a = np.array([[2.0, 1], [1, -3]]) * np.reshape([1e-200, 1e200], (2, 1, 1))
    with np.errstate(all="ignore"):
        found = rk.asnumpy(rk.grad(lambda it: linalg.det(it).sum())(rk.asarray(a)))
    np.testing.assert_allclose(found, a[:, ::-1, ::-1] * [[1, -1], [-1, 1]], rtol=1e-12)


@sweep
def test_a_singular_determinant_has_no_finite_second_gradient():
    slopes = rk.grad(linalg.det)
    assert not rk.isfinite(rk.grad(lambda a: slopes(a)[0, 0])(rk.ones((2, 2)))).all()
    assert slopes(rk.zeros((1, 1))).tolist() == [[1]]


@pytest.mark.parametrize("dtype", [rk.bfloat16, rk.float16])
def test_the_slope_of_gelu_is_rounded_once(dtype):
    x = rk.asarray([*np.linspace(-6, 6, 97), -np.inf, np.inf], dtype)
    slopes = rk.grad(lambda it: nn.gelu(it, True).sum())
    assert_close(slopes(x), rk.asnumpy(slopes(x.astype(float))), dtype=dtype, ulps=0.51, scale=1e-3)


def test_a_complex_gradient_points_uphill():
    z = complex_(3)
    found = rk.grad(lambda z: (abs(z) ** 2).sum())(rk.asarray(z))
    np.testing.assert_allclose(rk.asnumpy(found), 2 * z)


@pytest.mark.parametrize("dtype", [rk.bfloat16, pytest.param(rk.float32, marks=sweep)])
def test_a_narrow_type_keeps_its_dtype_and_follows_float64(dtype, backend):
    def loss(x, w):
        return nn.cross_entropy(nn.linear(nn.layer_norm(x), w, activation="gelu"), rk.arange(6) % 4).mean()

    given = [rk.asarray(like(np.empty(it), 0), dtype) for it in ((6, 8), (8, 4))]
    gradient = rk.grad(loss, (0, 1))
    with rk.options(backend="cuda"):
        references = [rk.asnumpy(it) for it in gradient(*(it.astype(float) for it in given))]
    for found, reference in zip(gradient(*given), references, strict=True):
        assert_close(found, reference, dtype=dtype, ulps=4, scale=abs(reference).max())

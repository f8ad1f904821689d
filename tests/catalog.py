"""One small case for each kernel, on its tuned path. The checks of generated code, of coverage, of the
simulator against the GPU and under compute-sanitizer all go through this list.
"""

from collections.abc import Callable
from typing import NamedTuple

import backward
import numpy as np
from support import posing_as, sample

import rawkern as rk
from rawkern._compare.references import conv as conv_reference
from rawkern._compare.references import optim, philox
from rawkern._compare.references.attention import attention
from rawkern._compare.workloads import fused
from rawkern._compare.workloads import norm as layers
from rawkern._core.dtypes import is_float

WIDENS = "F2F.F64.F32"


class Case(NamedTuple):
    kernel: str
    run: Callable  # of rawkern arrays
    reference: Callable  # of float64 or integer NumPy arrays
    inputs: list  # shapes and dtypes
    sass: tuple[str, ...]  # the instructions that were meant
    ulps: float = 2  # of the largest result; 0 where every device must give the same bits
    arch: int = 75  # the oldest that has this kernel
    newest: int = 90  # the newest that gives it these instructions

    def hosts(self):
        return [sample(shape, dtype, seed) for seed, (shape, dtype) in enumerate(self.inputs)]

    def expected(self):
        return self.reference(*(x.astype(float) if is_float(x.dtype) else x for x in self.hosts()))

    def result(self, arch=90):
        """The result on the host, and the launches of this case's kernel."""
        with posing_as(arch), rk.profile() as profile:
            result = rk.asnumpy(self.run(*map(rk.asarray, self.hosts())))
        return result, [record._launch for record in profile.launches if record.name == self.kernel]


def same(function, kernel, inputs, sass, **more):
    return Case(kernel, function, function, inputs, sass, **more)


def factorisation(kernel, function, shape):
    """Of float32 matrices with a heavy diagonal, which are well conditioned, and definite if square."""

    def run(a):
        return function(a + 30 * np.eye(*shape[-2:], dtype=a.dtype, like=a))

    return same(run, kernel, [(shape, F32)], ("FFMA", "LDS"), ulps=16)


def solved(a):
    """With more columns than a team takes."""
    return np.linalg.solve(a, np.tile(a[::-1], 2))


def convolution(kernel, images, filters, dtype, sass, stride=1, **more):
    """Of shapes that have their channels last."""

    def using(module):
        settings = {"stride": stride, "padding": 1, "groups": images[3] // filters[3]}
        return lambda x, w: module.conv2d(x.transpose(0, 3, 1, 2), w.transpose(0, 3, 1, 2), **settings)

    return Case(
        kernel, using(rk.nn), using(conv_reference), [(images, dtype), (filters, dtype)], sass, **more
    )


def attention_case(kernel, dtype, queries, size, sass, arch):
    """Of `out` or, for a backward kernel, of dq."""

    def run(q, k, v, dout):
        out, lse = rk.nn.attention(q, k, v, causal=True, return_lse=True)
        return (
            rk.nn.attention_backward(dout, q, k, v, out, lse, causal=True)[0] if "backward" in kernel else out
        )

    def reference(*hosts):
        return attention(*hosts, causal=True)[2 if "backward" in kernel else 0]

    shapes = [(1, 2, queries, size), (1, 1, 200, size), (1, 1, 200, size), (1, 2, queries, size)]
    return Case(
        kernel, run, reference, [(shape, dtype) for shape in shapes], sass, 32 if dtype == F32 else 2, arch
    )


def masked_attention(mask, sass):
    """`mask` takes the array module, and a bias for each score."""
    return Case(
        "attention_wgmma",
        lambda q, k, v, bias: rk.nn.attention(q, k, v, mask=mask(rk, bias)),
        lambda q, k, v, bias: attention(q, k, v, q, mask=mask(np, bias))[0],
        [*[((1, 2, 200, 128), BF16)] * 3, ((200, 200), BF16)],
        sass,
        arch=90,
    )


def adamw_case(kernel, sass):
    """Of one clipped step, for enough arrays to take the large table."""
    settings = {"lr": 0.5, "eps": 0.01, "clip_norm": 1.0}
    cuts = [it**3 for it in range(1, 20)]

    def run(x, grad):
        rk.optim.AdamW(np.split(x, cuts), **settings).step(np.split(grad, cuts))
        return x

    def reference(x, grad):
        return optim.adamw([x], [[grad]], **settings)[0]

    return Case(kernel, run, reference, [((9001,), BF16)] * 2, sass, 1)


def gradient_case(kernel, function, reference, inputs, sass, **more):
    """The first input is the cotangent, and the second is differentiated. Images have their channels last."""

    def turned(arrays):
        return [it.transpose(0, 3, 1, 2) if it.ndim == 4 else it for it in arrays]

    def run(*arrays):
        g, x, *others = turned(arrays)
        return backward.pulled_back(lambda it: function(it, *others), g, x)[0]

    return Case(kernel, run, lambda *hosts: reference(*turned(hosts)), inputs, sass, **more)


def pool_gradient(kernel, sass):
    return gradient_case(
        kernel,
        lambda x: rk.nn.max_pool2d(x, 3, stride=2, padding=1),
        lambda g, x: backward.max_pool(g, x, 3, 2, 1),
        [((2, 7, 6, 24), BF16), ((2, 13, 11, 24), BF16)],
        sass,
    )


F64, F32, BF16, F16 = rk.float64, rk.float32, rk.bfloat16, rk.float16
LOADS, STORES = "LDG.E.128", "STG.E.128"
MASKED = [((5001,), F32), ((5001,), np.bool_)]

CASES = {
    "add": same(
        lambda a, b: a + b, "map_strided", [((70, 512), F32), ((70, 1), F32)], (LOADS, STORES), ulps=0
    ),
    "divide": same(lambda a, b: a / b, "map_strided", [((5001,), BF16)] * 2, (LOADS, STORES), ulps=0),
    "integers": same(lambda a, b: a * b, "map_strided", [((5001,), rk.int16)] * 2, (LOADS, STORES), ulps=0),
    "transpose": same(
        lambda x: x.T.copy(), "map_tiled", [((136, 200), F32)], (LOADS, STORES, "STS", "LDS"), ulps=0
    ),
    "row sums": same(lambda x: x.sum(1), "reduce_rows", [((9, 4100), F32)], (LOADS, "SHFL"), ulps=8),
    "sums by a cluster": same(lambda x: x.sum(1), "reduce_rows", [((2, 41003), F32)], (LOADS,), ulps=16),
    "row argmax": same(lambda x: x.argmax(1), "reduce_rows", [((9, 4100), F32)], (LOADS,), ulps=0),
    "column variances": same(lambda x: x.var(0), "reduce_columns", [((700, 260), F32)], (LOADS,), ulps=8),
    "running sums": Case(
        "scan_rows",
        lambda x: rk.cumsum(x, 1),
        lambda x: x.cumsum(1),
        [((2, 9000), F32)],
        (LOADS, STORES, "SHFL"),
        4,
    ),
    "running column sums": Case(
        "scan_columns",
        lambda x: rk.cumsum(x, 0),
        lambda x: x.cumsum(0),
        [((200, 72), F32)],
        (LOADS, STORES),
        4,
    ),
    "short sort": Case("sort_rows", rk.sort, np.sort, [((3, 1000), F32)], ("SHFL",), 0),
    "digit counts": Case("radix_count", rk.sort, np.sort, [((6200,), F32)], ("ATOMS",), 0),
    "long sort": Case("radix_scatter", rk.sort, np.sort, [((6200,), F32)], ("VOTE", "R2P"), 0),
    "top-k": Case(
        "radix_select",
        lambda x: rk.topk(x, 50)[0],
        lambda x: -np.sort(-x)[:50],
        [((9000,), F32)],
        ("ATOMS", "VOTE"),
        0,
    ),
    "softmax": Case(
        "softmax_block", rk.nn.softmax, fused.softmax, [((21, 1000), F32)], (LOADS, STORES, "MUFU.EX2"), 8
    ),
    "long softmax": Case(
        "softmax_cluster", rk.nn.softmax, fused.softmax, [((3, 2**16), F32)], (LOADS, "UCGABAR"), 8, 90
    ),
    "row program": Case(
        "row_program",
        rk.fuse(fused.layer_norm),
        fused.layer_norm,
        [((9, 256), BF16), ((256,), BF16), ((256,), BF16)],
        (LOADS, STORES, "SHFL"),
    ),
    "nearest centroid": Case(
        "reduce_pairs",
        rk.fuse(fused.nearest_centroid),
        fused.nearest_centroid,
        [((200, 16), F32), ((9, 16), F32)],
        (LOADS, "FFMA"),
        0,
    ),
    "gather": same(
        lambda x, rows: x.take(rows, 0, mode="wrap"),
        "indexed_copy",
        [((7, 768), F32), ((40,), rk.int64)],
        (LOADS, STORES),
        ulps=0,
    ),
    "bin counts": same(np.bincount, "histogram", [((9001,), rk.uint32)], (LOADS, "ATOMS"), ulps=0),
    "mask count": same(lambda x, mask: x[mask], "pack_mask", MASKED, (LOADS, "SHFL", "POPC"), ulps=0),
    "mask select": same(lambda x, mask: x[mask], "masked_copy", MASKED, ("SHFL.IDX", "POPC"), ulps=0),
    "join": same(
        lambda a, b: np.hstack([a, b] * 5),
        "join_rows",
        [((9, 96), F32), ((9, 32), F32)],
        (STORES, "LDS"),
        ulps=0,
    ),
    "search": same(lambda x: (x[0] * 0).searchsorted(x), "search_sorted", [((9, 50), F32)], ("LDG",), ulps=0),
    "interpolation": same(
        lambda x, heights: np.interp(x, np.sort(heights), heights[::-1]),
        "interpolate",
        [((9, 50), rk.float64), ((20,), rk.float64)],
        ("LDG", "DADD"),
    ),
    "filter": same(
        lambda x, taps: np.convolve(x, taps), "fir", [((2000,), F32), ((30,), F32)], ("LDS", "FFMA"), ulps=8
    ),
    "float32 matmul": same(
        lambda a, b: a @ b,
        "gemm_tiled",
        [((260, 12), F32), ((12, 264), F32)],
        (LOADS, "LDS.128", "FFMA"),
        ulps=8,
    ),
    "linear": Case(
        "gemm_wgmma",
        lambda x, w, b: rk.nn.linear(x, w, b, activation="relu"),
        lambda x, w, b: np.maximum(x @ w + b, 0),
        [((520, 328), BF16), ((328, 520), BF16), ((520,), BF16)],
        ("HGMMA", "UTMALDG", "UTMASTG", "STSM"),
        arch=90,
    ),
    "transposed matmul": same(
        lambda a, b: a.T @ b.T, "gemm_wgmma", [((200, 264), F16), ((136, 200), F16)], ("HGMMA",), arch=90
    ),
    "int8 matmul": same(
        lambda a, b: np.matmul(a, b.T, dtype=np.int32),
        "gemm_wgmma",
        [((200, 272), rk.int8)] * 2,
        ("IGMMA", "UTMASTG"),
        ulps=0,
        arch=90,
    ),
    "convolution": convolution(
        "conv_wgmma",
        (3, 13, 11, 72),
        (136, 3, 3, 72),
        BF16,
        ("HGMMA", "UTMALDG.4D.IM2COL", "UTMASTG"),
        arch=90,
    ),
    "float32 convolution": convolution(
        "conv_tiled", (3, 13, 11, 12), (72, 3, 3, 12), F32, (LOADS, "LDS.128", "FFMA"), ulps=8
    ),
    "far-strided convolution": convolution(
        "conv_mma", (3, 9, 90, 24), (72, 3, 3, 24), F16, ("HMMA", "LDGSTS"), (1, 9), arch=80
    ),
    "grouped convolution": convolution(
        "conv_grouped", (2, 13, 19, 80), (80, 3, 3, 4), BF16, ("HMMA", "LDSM", "LDGSTS"), arch=80
    ),
    "float32 grouped convolution": convolution(
        "window_fold", (2, 13, 11, 24), (24, 3, 3, 8), F32, (LOADS, STORES), ulps=8
    ),
    "depthwise convolution": convolution(
        "window_fold", (2, 13, 11, 24), (24, 3, 3, 1), BF16, (LOADS, STORES)
    ),
    "matmul by mma": same(
        lambda a, b: a @ b,
        "gemm_mma",
        [((136, 200), F64), ((200, 72), F64)],
        ("DMMA", "LDGSTS"),
        ulps=8,
        arch=80,
    ),
    "complex matmul": same(
        lambda a, b: ((a + 1j * b) @ (b - 1j * a)).real,
        "gemm_mma",
        [((72, 72), F64)] * 2,
        ("DMMA", "DADD"),
        ulps=8,
        arch=80,
    ),
    "symmetric matmul": same(lambda a: a.T @ a, "gemm_mma", [((40, 200), F64)], ("DMMA",), ulps=8, arch=80),
    "matrix times vector": same(
        lambda a, b: a @ b, "gemm_thin", [((70, 520), F32), ((520,), F32)], (LOADS, "SHFL"), ulps=8
    ),
    "split matmul": same(
        lambda a, b: a @ b, "gemm_combine", [((4, 2**15), F32), ((2**15, 4), F32)], (LOADS,), ulps=16
    ),
    "odd matmul": same(
        lambda a, b: a @ b, "pad_rows", [((72, 139), BF16), ((139, 56), BF16)], (STORES,), arch=80
    ),
    "layer norm": Case(
        "norm_row",
        rk.nn.layer_norm,
        layers.layer_norm,
        [((21, 768), BF16), ((768,), BF16), ((768,), BF16)],
        (LOADS, STORES),
    ),
    "long rms norm": Case(
        "norm_row",
        rk.nn.rms_norm,
        layers.rms_norm,
        [((2, 2**16), BF16), ((2**16,), BF16)],
        (LOADS, "UCGABAR"),
        arch=90,
    ),
    "cross-entropy": Case(
        "cross_entropy_row",
        rk.nn.cross_entropy,
        layers.cross_entropy,
        [((9, 1001), BF16), ((9,), rk.uint8)],
        (LOADS, "MUFU.EX2"),
        8,
    ),
    "layer norm's gradient": gradient_case(
        "norm_backward",
        rk.nn.layer_norm,
        lambda g, x, weight, bias: backward.norm(g, x, weight)[0],
        [((41, 768), BF16)] * 2 + [((768,), BF16)] * 2,
        (LOADS, STORES),
    ),
    "cross-entropy's gradient": gradient_case(
        "cross_entropy_gradient",
        rk.nn.cross_entropy,
        backward.cross_entropy,
        [((9,), F32), ((9, 1001), BF16), ((9,), rk.uint8)],
        (LOADS, STORES, "MUFU.EX2"),
    ),
    "filters' gradient": gradient_case(
        "conv_weights_wgmma",
        lambda w, x: rk.nn.conv2d(x, w, padding=1),
        lambda g, w, x: backward.filters(g, x, 3, padding=1),
        [((5, 13, 11, 64), BF16), ((64, 3, 3, 64), BF16), ((5, 13, 11, 64), BF16)],
        ("HGMMA", "UTMALDG.4D.IM2COL"),
        arch=90,
    ),
    "images' gradient": gradient_case(
        "conv_wgmma",
        lambda x, w: rk.nn.conv2d(x, w, stride=2),
        lambda g, x, w: backward.images(g, x, w, 2),
        [((3, 6, 5, 64), BF16), ((3, 12, 10, 72), BF16), ((64, 2, 2, 72), BF16)],
        ("HGMMA", "STSM", STORES),
        arch=90,
    ),
    "pool's winners": pool_gradient("pool_argmax", (LOADS, STORES)),
    "pool's gradient": pool_gradient("pool_spread", (LOADS, STORES)),
    "attention": attention_case("attention_wgmma", BF16, 200, 128, ("HGMMA", "UTMALDG", "UTMASTG"), 90),
    "padded attention": masked_attention(lambda xp, bias: xp.arange(200) < 150, ("HGMMA",)),
    "biased attention": masked_attention(lambda xp, bias: bias, ("HGMMA", "LDGSTS")),
    "attention gradient": attention_case(
        "attention_backward_wgmma", BF16, 200, 128, ("HGMMA", "UBLKRED"), 90
    ),
    "decode": attention_case("attention_tiled", BF16, 1, 64, ("HMMA", "LDSM", "LDGSTS"), 80),
    "float32 attention gradient": attention_case(
        "attention_backward_tiled", F32, 50, 32, ("FFMA", "LDS.128"), 75
    )._replace(newest=80),
    "widened attention gradient": attention_case(
        "attention_backward_tiled", F32, 50, 32, ("DMMA", WIDENS), 90
    ),
    "gradient norm": adamw_case("squares_many", ("LD.E.128", "SHFL", "DADD")),
    "adamw": adamw_case("update_many", (LOADS, STORES, "LD.E.64", "ST.E.64")),
    "fft": same(
        lambda x: abs(np.fft.rfft(x)), "fft_stockham", [((5, 720), F32)], ("LDG.E.64", "STS.64"), ulps=4
    ),
    "small solve": factorisation("lu_team", lambda a: np.linalg.solve(a, a[..., :2] ** 2), (40, 5, 5)),
    "small cholesky": factorisation("cholesky_team", np.linalg.cholesky, (9, 12, 12)),
    "cholesky panel": factorisation("cholesky_panel", np.linalg.cholesky, (130, 130)),
    "small qr": factorisation("qr_team", lambda a: np.linalg.qr(a).Q, (9, 12, 7)),
    "small eigh": factorisation("eigh_team", np.linalg.eigvalsh, (9, 12, 12)),
    "jacobi": factorisation("jacobi_team", np.linalg.svdvals, (9, 12, 7)),
    "lu panel": factorisation("lu_panel", solved, (70, 70)),
    "row swaps": factorisation("swap_rows", solved, (70, 70))._replace(sass=("LDG", "STG")),
    "triangular solve": factorisation("triangular_leaf", solved, (70, 70)),
    "small triangular solve": factorisation(
        "triangular_team", lambda a: np.linalg.solve(a, np.tile(a, 27)), (70, 5, 5)
    ),
    "qr panel": factorisation("qr_panel", lambda a: np.linalg.qr(a, "r"), (600, 9)),
    "tridiagonal panel": factorisation("tridiagonal_panel", np.linalg.eigvalsh, (66, 66)),
    "merged spectra": factorisation("merge_spectra", np.linalg.eigvalsh, (66, 66))._replace(
        sass=("FFMA", "SHFL")
    ),
    "embedding gradient": Case(
        "sum_rows",
        lambda table, rows, g: rk.vjp(lambda it: rk.take(it, rows, 0, mode="wrap"), table)[1](g)[0],
        lambda table, rows, g: (rows % 13 == np.arange(13)[:, None]) @ g,
        [((13, 40), BF16), ((70,), rk.int32), ((70, 40), BF16)],
        (LOADS, STORES),
    ),
    "uniform": Case(
        "random_philox",
        lambda: rk.random.default_rng(1).random(5000, F32),
        lambda: philox.random(philox.words(philox.key_of(1), np.arange(1250))),
        [],
        (STORES, "IMAD.WIDE.U32"),
        ulps=0,
    ),
    "poisson": Case(
        "random_sampler",
        lambda: rk.random.default_rng(1).poisson([[3.0], [50.0]], (2, 300)),
        lambda: np.stack(
            [philox.poisson(philox.key_of(1), np.arange(300) + at, lam) for at, lam in ((0, 3), (300, 50))]
        ),
        [],
        ("DADD", "IMAD.WIDE.U32"),
        ulps=0,
    ),
}


def run_all():
    """Every case's result on both back ends."""
    results = {}
    for backend in ("cuda", "numba"):
        with rk.options(backend=backend):
            results |= {f"{name} in {backend}": case.result()[0] for name, case in CASES.items()}
    return results

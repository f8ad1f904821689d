"""Calls of the functions that are composed of others, in the form of `every_function`'s.

Besides that module's arrays, `d` is a float64 vector, `k` one of integers with repeats, `g` a float64 matrix,
and `w` that with NaN on its diagonal and all along one row. Some calls are mistakes, which NumPy refuses.
"""

# ruff: noqa: E501
METHODS = """
    linear lower higher midpoint nearest inverted_cdf averaged_inverted_cdf closest_observation
    interpolated_inverted_cdf hazen weibull median_unbiased normal_unbiased
"""
SHARES = "[0, 0.1, 0.125, 0.25, 0.375, 0.5, 0.625, 0.93, 1]"

SQUARES = "m; m.astype('c16') + 1j * m.T; g[:, :4]; x[..., :3]; k.reshape(3, 3); m[:0, :0]; x[:0, :, :3]; g; v; m.astype('f2')"
MATRICES = "m; g; g.T; z; x; k.reshape(3, 3); g[:0]; g[:, :0]; x[:0]; v"
DEFINITE = "(g @ g.T); (z @ z.conj().mT); m[:0, :0]; g; (-g @ g.T)"

MORE_FUNCTIONS = {
    # Linear algebra
    **dict.fromkeys(("linalg.det", "linalg.slogdet", "linalg.inv", "linalg.eigvalsh"), SQUARES),
    **dict.fromkeys(("linalg.qr", "linalg.svdvals", "linalg.pinv"), MATRICES),
    "linalg.cholesky": f"{DEFINITE}; z @ z.conj().mT, upper=True",
    "linalg.cond": "m; g; x[..., :3], 1; m, 'fro'; m, 'nuc'; m, -2; m, -np.inf; g, 1; m[:0]; m * 0; m * 0, 1; m * np.nan, 1",
    "linalg.cross": "x[..., :3], v[:3]; x, z, axis=1; x[..., :2], v[:2]",
    "linalg.diagonal": "x; x, offset=-1",
    "linalg.lstsq": "g.T, d[:5]; g, m; m, v; g.T, g.T, 0.5; z[0].T, v; g[:0], d[:0]; g[:, :0], d[:4]; g.T, g.T[:, :0]; "
    "m[:, [0, 1, 0]], v; g.T, d[:5], -1; x, v; g, d",
    "linalg.matrix_norm": "x; x, ord=2; z, ord='nuc', keepdims=True; g, ord=-2; g, ord=-1; g[:0], ord=2; g, ord=3",
    "linalg.matrix_power": "m, 0; m, 1; m, 3; x[..., :3], 6; g[:, :4], -2; k.reshape(3, 3), 5; g, 2; m, 1.5",
    "linalg.matrix_rank": "m; x; m[:, [0, 1, 0]]; g, 1.5; x, v[2:]; x, rtol=0.5; g @ g.T, hermitian=True; v; v * 0; g, 1, rtol=1",
    "linalg.multi_dot": "[g, g.T]; [v, g, g.T, m]; [g.T, m, m, v]; [v, m, v]; [m]; [m, x, m]; [m, g, g]",
    "linalg.outer": "v, d; m, v",
    "linalg.solve": "m, v; m, g; x[..., :3], v[:3]; g[:, :4], z.mT; x[:, None, :, :3], x[..., :2]; m, g[:, :0]; "
    "m[:0, :0], v[:0]; m, d; m * 0, v; g, v; m, x; m, v[0]",
    "linalg.svd": "g, compute_uv=False; m + m.T, compute_uv=False, hermitian=True; g[:0]; x[:0]; g[:, :0], False; w",
    "linalg.tensorinv": "g[:, :4].reshape(2, 2, 4); g[:, :4].reshape(4, 2, 2), 1; m, 0; x, 1",
    "linalg.tensorsolve": "g[:, :4].reshape(2, 2, 4), v.reshape(2, 2); g[:, :4].reshape(2, 4, 2), v, (0, 2); x, v",
    "linalg.trace": "x; n, offset=1, dtype='f8'",
    "polyfit": "d, k, 2; d, k, 3, full=True; d, k, 1, w=abs(d), cov=True; d[:4], g, 1, cov='unscaled'; "
    "d[:4], g, 1, cov=True; v, v, 1; d, k, -1; d, v, 1; g, g, 1; d[:2], d[:2], 1, cov=True",
    # Keywords that take other routes than the plain call
    **dict.fromkeys(
        ("nansum", "nanmin", "nanmax"), "w, 1, initial=0.5, where=g > 0; k, where=k > 0, initial=2"
    ),
    **dict.fromkeys(("var", "std"), "g, 1, mean=g[:, :1]; k, ddof=1, mean=2.0, where=k > 0"),
    **dict.fromkeys(("ravel", "copy"), "x, 'A'; x, 'K'; x.T, 'K'"),
    "concatenate": "[d, k], dtype='i8', casting='unsafe'; [d, k], casting='no'",
    "einsum": "g, [0, 1], m, [0, 2], [2, 1]; m, [27, 27]; x, [..., 3], v, [3]; m, [0, 52]",
    "meshgrid": "v, d, copy=False, sparse=True",
    "nanmean": "w, 0, where=g > 0; w * 1j, where=g > 0",
    "pad": "g, (2, 1), 'maximum'; g, 2, 'mean', stat_length=(1, 3); k, 3, 'median', stat_length=4; "
    "g, ((1, 0), (2, 3)), 'linear_ramp', end_values=(5, -4); k, 4, 'linear_ramp'; v, (9, 2), 'reflect', reflect_type='odd'; "
    "g, 6, 'symmetric', reflect_type='odd'; v[:1], 2, 'reflect', reflect_type='odd'; g, 0, 'minimum'; "
    "v, 1, 'edge', stat_length=2; v[:0], 1, 'mean'",
    "reshape": "x, (4, 6), order='A'",
    "unique": "n, axis=0; n[0], True, True, True, 0; n[0], return_counts=True, axis=1; k, axis=0; w, axis=0; k, axis=1",
    # Shapes
    **dict.fromkeys(("shape", "ndim", "size"), "x; [[1, 2]]; 3.0; [v, v]"),
    **dict.fromkeys(("atleast_1d", "atleast_2d", "atleast_3d"), "v; m; x; v[0, ...], m"),
    **dict.fromkeys(("fliplr", "flipud"), "x; v; v[0]"),
    **dict.fromkeys(("hsplit", "vsplit", "dsplit"), "x, 1; x, [1]; v, 2; x, 5"),
    **dict.fromkeys(("shares_memory", "may_share_memory"), "d[::2], d[1::2]; x, x[1]; x, c"),
    "array_split": "d, 4; x, [1, 3], 2; v, 6; v, 0",
    "asanyarray": "x; [*d, 2, *k, *v]; [g, w, g.astype(int)] * 7; x, 'f8'",
    "asarray_chkfinite": "g; w",
    "asfortranarray": "x; v[0, ...]; m, 'f8'",
    "isfortran": "v; c",
    "lib.stride_tricks.as_strided": "c, (3, 2), (4, 8)",
    "lib.stride_tricks.sliding_window_view": "d, 3; g, (2, 2); g, (2, 3), (1, 1); x, 2, -1; v, 5; g, 2",
    "require": "x, None, 'C'; x, 'f8', ['F', 'W']; x, None, 'CF'",
    "rollaxis": "x, 2; x, 0, 3; x, 1, -1; x, 0, 4",
    "rot90": "m; x, 2; x, -1, (2, 0); m, 4; v; m, 1, (0, 0)",
    # Building
    "append": "v, 1.0; m, m[:1], 0; x, [1, 2]; m, v, 0",
    "block": "[[m, m], [g, g[:, :3]]]; [v, 1.0]; [[[v]]]; m; [[v], v]; [(v, v)]; []",
    "column_stack": "[v, v]; [m, v]; [v, d]",
    "delete": "d, 2; g, -1, 1; g, [0, 2], 0; d, slice(1, None, 3); d, k > 2; g, at; d, []; d, 9; d, [9]; d, v > 0",
    "diag": "v; k, 2; v, -1; g, 1; x; v > 0",
    "diagflat": "g[:2, :2], -1",
    "dstack": "[v, v]; [m, m]; [x, c]",
    "fill_diagonal": "g, 5; g, [1, 2]; g.T, v, True; x[:, :2, :2], v[0]; d.reshape(9, 1), 0, True; v, 0; x, 0",
    "identity": "3, like=x; 2, int, like=x",
    "insert": "d, 2, 9; d, -1, [1, 2]; g, 1, v, 1; g, [1], v[:, None], 1; d, [5, 0, 5], [1, 2, 3]; "
    "g, slice(0, 4, 2), 7, 0; k, at, 2.5; d, [], []; d, 10, 1; d, [[1]], 1",
    "kron": "m, g; v, m; 2, v; x, at",
    "resize": "v, (3, 3); x, 5; v[:0], 2; v, -1",
    "tri": "3, like=x; 2, 4, 1, int, like=x",
    "trim_zeros": "k[1:6]; k[1:6], 'f'; k[1:6], 'b'; k[1:2]; k[1:2], 'b'; k, 'x'",
    "vander": "v; k, 3, True; d, 0; m",
    # Grids
    **dict.fromkeys(("tril_indices_from", "triu_indices_from"), "g; g, 1; x"),
    "diag_indices_from": "m; g",
    "geomspace": "v[3], 1000, 4; -d[:2] ** 2, -8.0, 3, False, axis=1; z[0, 0, 0], 2, 3; k[:2], 1",
    "ix_": "at, k; k > 2, [1]; m",
    "logspace": "v[0], 2, 3; d[:2], 1, 3, False, 2, axis=1; 0, 1, 3, base=d[:2] ** 2",
    # Choosing
    "argwhere": "x > 0; k; k[0]",
    "array_equiv": "v, v[None]; v, d; k, 3",
    "choose": "n, [x, 2.0]; k, [1, 2, 3], mode='wrap'; k, g[:3, 0], mode='clip'; at, g[:2, :2]; k, [1, 2]; d, [1]",
    "compress": "k > 2, d; [0, 1], g, 1; [False] * 5 + [True], g, 0; m, m",
    "digitize": "d, v; k, [0, 3, 5], True; k, [5, 3, 0]; k, [5, 3, 0], True; d, k",
    "extract": "g > 0, g; k, d",
    "piecewise": "d, [d < 0, d > 1], [-1, abs, lambda y: 2 * y]; k, k > 2, [1]; d, [d > 0], [1, 2, 3]",
    "place": "g, g > 0, [1, 2]; k, k > 9, []; k, k > 0, []; k, v > 0, 1",
    "putmask": "g, g > 0, [1, 2, 3]; k, k > 2, 0; k, k > 2, k * k; k, k > 2, d",
    "select": "[d < 0, d < 1], [k, 2.5], 7; [x > 0], [x]; [k], [k]; [d > 0], []",
    # Kinds of numbers
    **dict.fromkeys(("iscomplex", "isreal", "iscomplexobj", "isrealobj"), "x; z * n"),
    **dict.fromkeys(("isneginf", "isposinf"), "d / (k * 0); k; z"),
    "common_type": "x; x, k; z",
    "nan_to_num": "w / (g > 0); w, False, 1.0; x / n, posinf=7, neginf=-7; k; w + 1j",
    "promote_types": "'f4', 'i8'",
    "real_if_close": "z; x + 1e-9j; x",
    "sinc": "k; x",
    # Applying
    "apply_along_axis": "xp.sum, 1, g; lambda y, p: xp.outer(y, p), 0, g, v; xp.sum, 0, g[:, :0]",
    "apply_over_axes": "xp.sum, x, (0, 2); lambda y, axis: y.sum(), x, 0",
    # Statistics
    **dict.fromkeys(("nanargmin", "nanargmax"), "w; w, 0, keepdims=True; k; w, 1"),
    **dict.fromkeys(("nancumsum", "nancumprod", "nanprod"), "w; w, 1; k"),
    **dict.fromkeys(("nanvar", "nanstd"), "w; w, 0; w, 1, ddof=1; w, 0, ddof=2; k"),
    "average": "g; g, 1, d[:5] ** 2; k, weights=k + 3, returned=True; x, (2, 0), g[:, :2] ** 2, keepdims=True; "
    "g, 0, returned=True; g, weights=v; g, 1, v; k, weights=k * 0",
    "corrcoef": "g; d, k; d; g, rowvar=False; z[0]",
    "cov": "g; d; d, k; g, rowvar=False; g, bias=True; m, ddof=2; z[0]; g, fweights=abs(k[:5]); "
    "g, fweights=[1, 2, 1, 1, 3], aweights=d[:5] ** 2; m, dtype='f4'; x; g, fweights=d[:5]; g, aweights=v",
    "nanmedian": "(2 * at - 1) * 1.5e308; w; 1 / abs(k[:2]); -1 / abs(k[:2]); w, 1; w, 0, keepdims=True; k",
    "nanpercentile": "w, 30, 0; w, [10, 90]; w[:0], 50",
    "nanquantile": "; ".join(f"w, {SHARES}, 1, method={it!r}" for it in METHODS.split())
    + "; w, [0, 0.5], 0, method='inverted_cdf', weights=abs(g)",
    "percentile": "x, 30; k, [10, 50]; x, 50, (0, 2), keepdims=True; w, 40, 0; d, abs(k); d, [k[0], 5]; d, 101; z, 50",
    "ptp": "x; g, 1, keepdims=True; k",
    "quantile": "; ".join(f"g, {SHARES}, 0, method={it!r}" for it in METHODS.split())
    + "; k, 1; k > 0, [0, 1]"
    + "; k, 0.4, method='lower'; x, [[0.2], [0.7]], 1; x, [0.5]; k > 0, 0.5, method='higher'; d, 0.5, method='x'"
    + f"; d, {SHARES}, method='inverted_cdf', weights=abs(k); d, 0.5, weights=abs(k); d[:0], 0.5",
    # Histograms
    "histogram": "x; d, 4, (-1, 1); k, [0, 3, 7]; d, v, density=True; g, 3, weights=g; k, 3, weights=k; d[:0]; "
    "k * 0, 2; x, 2, weights=z; w, 2, (-1, 1); w; d, 0; d, 2.5; d, [2, 1]; d, 3, (1, 0); d, weights=v; "
    "at.astype('u8') + 2**60, [0, 2**60 + 2]",
    "histogram2d": "d, k; d, k, [2, 3], density=True; d, d, [-1, 0, 2], weights=k; d, k, [v, 2], [None, (0, 5)]",
    "histogram_bin_edges": "; ".join(
        f"x, {it!r}" for it in ("fd", "doane", "scott", "rice", "sturges", "sqrt")
    )
    + "; d, 'sqrt', (0, 1); d, 'x'",
    "histogramdd": "g.T[:, :3], 2; [d, k], (2, 3); d, 3; g, [2, 2]",
    # Calculus
    **dict.fromkeys(
        ("convolve", "correlate"),
        "; ".join(
            f"{pair}, {mode!r}"
            for pair in ("d, g[0]", "g[:, 0], d", "d, g[:, 0]")
            for mode in ("full", "same", "valid")
        )
        + "; k, at, 'full'; z[0, 0], z[1, 0, :3], 'full'; z[0, 0, :2], z[1, 0], 'same'; d, d[:2] / at, 'full'"
        + "; k > 0, at > 0; d, d[:0]; g, d",
    ),
    "ediff1d": "g; k, [9], 1; k, 0.5",
    "gradient": "d; g; x, 0.5, axis=1; k, d.cumsum() + 3 * (k * 0 + 1).cumsum(); g, 2, d[:5], edge_order=2; "
    "g, edge_order=2, axis=(1,); v[:2]; v[:1]; d, v; g, 1, 2, 3; w[1], range(5); "
    "1 / k, range(9); 1 / k[1:4], [0, 1, 3]; d, np.int8(100), edge_order=2",
    "interp": "d, v, m[0]; d[:0], v, v; x.astype('f2'), v, v; k > 2, v, v; k, [0, 3, 5], [1, 2, 0], -1, 9; w, v, z[0, 0]; 3 * d, [5, 1], [0, 2], period=4; "
    "d[0], [1], [2]; k, [0, 3, 3, 7], [0, 1, 2, 3]; k, [0, 3, 5], [1, np.inf, 0]; d, v, d; d, [], []",
    "trapezoid": "g; d, k; g, dx=0.5, axis=0; g, v, axis=0; g, g; k",
    "unwrap": "5 * d; 4 * g, axis=0; k, period=4; 3 * k, period=5; 5 * d, 6",
    # Polynomials
    **dict.fromkeys(("polyadd", "polysub", "polymul"), "v, d; k[1:4], [2]"),
    "poly": "v; k[:3]; z[0, 0]; xp.stack([z[0, 0, 0], z[0, 0, 0].conj()])",
    "polyder": "d; k, 2; at, 3; d, -1",
    "polyint": "d; k, 2, [1, 2]; at, 2, 5; d, 3, [1, 2]",
    "polyval": "v, g; [1, 0, 2], k; d, 2; [], v",
    # Orders and sets
    "lexsort": "[d, k]; g > 0; [n, x > 0.5], 1; [d, v]; []",
    "sort_complex": "z * n; k; v",
    "isin": "k, [3, 7]; x, x[0]; w, w; k, [], invert=True; z, z[0]; k.astype('u8') + 2**62, k[:2] + 2**62",
    **dict.fromkeys(
        ("intersect1d", "setdiff1d", "setxor1d", "union1d"), "k, [3, 1, 8]; g, g[0]; k, d; k, at[:0]"
    ),
    # Bits and vectors
    "packbits": "k; k[:8]; n.astype('u1').repeat(8, 1), 1; n, 1, 'little'; x > 0, -1; x",
    "unpackbits": "k.astype('u1'); n.astype('u1'), 1, 5, 'little'; at.astype('u1'), None, -3; at.astype('u1'), 0, 19; k",
    "cross": "x[..., :3], v[:3]; g[:3], g[1:], axis=0; k[:3], k[3:6]; x, m[:3, 0], 1, axisc=0; v, v",
    "inner": "v, v; x, m; v, 2; v, d",
    "vdot": "z, x; k, k; v, d",
}
MORE_EXPRESSIONS = {
    # A vector's sign is free.
    "linalg.eigh": "[abs(it) for it in xp.linalg.eigh(z[..., :3], 'U')]; xp.linalg.eigh(m[:0, :0]); xp.linalg.eigh(m, 'X')",
    "linalg.svd": "[abs(it) for it in xp.linalg.svd(z, False)]; [abs(it) for it in xp.linalg.svd(m + m.T, hermitian=True)]",
    "linalg.qr": "xp.linalg.qr(g.T, 'complete'); xp.linalg.qr(z, 'r'); xp.linalg.qr(z.mT, 'raw'); xp.linalg.qr(g, 'raw'); "
    "xp.linalg.qr(g[:, :0], 'complete'); xp.linalg.qr(g, 'half')",
    "linalg.pinv": "xp.linalg.pinv(m[:, [0, 1, 0]]); xp.linalg.pinv(x, v[2:] / 3); xp.linalg.pinv(g, rtol=None); "
    "xp.linalg.pinv(m + m.T, hermitian=True); xp.linalg.pinv(g, 0.1, rtol=0.1)",
    "Array.argpartition": "d[d.argpartition(3)][3]",
    "Array.choose": "at.choose([5, 6])",
    "Array.compress": "g.compress([0, 1], 0)",
    "Array.flags": "c.flags.c_contiguous; c.T.flags['F']; xp.broadcast_to(v, (2, 4)).flags.writeable",
    "Array.flat": "x.flat[5]; g.flat[::3]; g.flat[[1, 7]]; g.flat.__setitem__(slice(0, 20, 6), [1, 2]); "
    "setattr(g, 'flat', 3); len(g.flat); sum(v.flat); n.flat == 1; n.flat != n.T.flat; k == k.flat",
    "Array.partition": "(lambda y: y.partition(1) or y[1])(d + 0)",
    "Array.tobytes": "g.tobytes() == g.T.tobytes('F'); g[::2].tobytes('A'); g.tobytes('A')",
    "argpartition": "d[xp.argpartition(d, [2, -1])][[2, -1]]; xp.argpartition(d, 9)",
    "partition": "xp.partition(g, 2, 0)[2]; xp.partition(g, 7, None)[7]; xp.partition(d, -10)",
    "intersect1d": "xp.intersect1d(k, k[::-2], return_indices=True)",
    "setdiff1d": "xp.setdiff1d(d, d[2:4], True)",
    "vectorize": "xp.vectorize(lambda p, q: p * q + 1)(g, 2); xp.vectorize(lambda p, q: (p > q, 1), 'if')(k, q=2); "
    "xp.vectorize(lambda p, q: p * len(q), excluded=[1])(d, 'abc')",
    "matvec": "xp.matvec(x, v) if xp is not np else x @ v",
    "vecmat": "xp.vecmat(z, m) if xp is not np else z.conj() @ m",
    "r_": "xp.r_[v, 0, 1.5, v]; xp.r_[k, 1:4, [7]]; xp.r_['0,2', v, v]; xp.r_['1,2,0', v, v]; xp.r_[d, -1:1:3j]",
    "c_": "xp.c_[v, v]; xp.c_[m, v]; xp.c_[m[:1], 0]",
    "subtract": "xp.subtract.reduce(g, 1); xp.subtract.accumulate(k); xp.subtract.outer(v, m); "
    "xp.subtract.at(k, [0, 0, 1], [1, 2, 3]); xp.subtract.reduceat(d, [0, 4, 2]); xp.subtract.reduce(g, None); "
    "xp.subtract.reduce(d, initial=1, where=k > 0); xp.subtract.reduce(d[:0]); "
    "xp.subtract.reduce(abs(k).astype('u1'), out=d[0, ...]); xp.subtract.accumulate(abs(k).astype('u1'), out=k)",
    "maximum": "xp.maximum.accumulate(w, 1); xp.maximum.at(v, abs(k) % 4, d); xp.maximum.reduceat(g, [0, 3], 1); "
    "xp.maximum.reduce(k, dtype='f4'); xp.maximum.reduceat(d, [9]); xp.maximum.reduceat(d, [-1])",
    "add": "xp.add.reduceat(k.astype('f2') * 8000, [0], out=d[:1]); "
    "xp.add.reduceat(k > 0, [0, 5, 5, 1]); xp.add(x, [1, 2, 3, 4]); [1, 2] + at; at + range(2); "
    "xp.add(g, 1, out=w, where=g > 0); xp.add(d, 1, out=k, casting='unsafe'); xp.add(d, 1, out=k); "
    "xp.add(x, x, order='F'); xp.add(k, d, casting='no'); xp.add(d, d, dtype='i8', casting='unsafe'); "
    "xp.add(d, 1, out=d, where=k); xp.add(d, d, order='X')",
    "multiply": "xp.multiply.at(g, ([0, 0], [1, 1]), 3); xp.multiply.outer(k, 2); "
    "xp.multiply.at(v.__imul__(0), [0, 0], v[:2] + 1e30)",
    "negative": "xp.negative.at(d, [0, 1, 1]); xp.negative(d, out=d, where=[True, False, True] * 3)",
    "bitwise_xor": "xp.bitwise_xor.reduce(k); xp.bitwise_and.reduce(k[:0]); xp.bitwise_or.reduce(k, where=k > 2)",
    "logical_xor": "xp.logical_xor.reduce(x > 0, (0, 2), keepdims=True); xp.logical_or.accumulate(k > 5)",
    "hypot": "xp.hypot.reduce(g, None); xp.gcd.reduce(6 * k); xp.logaddexp.reduce(d); xp.fmin.reduce(w); "
    "xp.less.reduce(d)",
    "modf": "xp.modf(3 * g, w, g); xp.frexp(w / (g > 0)); xp.modf(w / (g > 0)); xp.ldexp(d, 300 * k); "
    "xp.divmod(d, 2, out=(d, d + 0), where=k > 0)",
    "sum": "xp.sum([v, v], 0); xp.concatenate([k, [1, 2]]); xp.stack([at, (3, 4)]); xp.where(at, [1, 2], 0)",
}
# These take no array, and so make theirs on the current device.
FROM_NOTHING = {
    **{it: f"xp.{it}(5); xp.{it}(1); xp.{it}(0)" for it in ("bartlett", "blackman", "hamming", "hanning")},
    "kaiser": "xp.kaiser(5, 14); xp.kaiser(4, -2.5); xp.kaiser(1, 3); xp.kaiser(0, 3)",
    **{it: f"xp.{it}(3); xp.{it}(3, 1, 4)" for it in ("tril_indices", "triu_indices")},
    "linspace": "xp.linspace(0, 1, 5, False, True); xp.linspace(0, 1, 1, retstep=True)[0]",
    "diag_indices": "xp.diag_indices(2, 3)",
    "fromfunction": "xp.fromfunction(lambda i, j: i - j, (2, 3)); xp.fromfunction(lambda i: i, (2,), dtype=int)",
    "indices": "xp.indices((2, 3)); xp.indices((2, 3), float, True); xp.indices(())",
    "mask_indices": "xp.mask_indices(3, xp.triu, 1)",
    "mgrid": "xp.mgrid[0:2, 1:7:2]; xp.mgrid[-1:1:5j]; xp.mgrid[:2, 0:1:3j]; xp.ogrid[:2, 0:1:0.5]",
    "ndarray": "xp.ndarray((2, 3), 'f4', order='F').strides; xp.mean([1, 2]); xp.repeat(3, 2); xp.imag(2j); xp.dot([1, 2], (3, 4))",
}

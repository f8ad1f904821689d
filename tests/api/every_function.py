"""Calls of every public function of arrays and every method, for tests that hold over the whole API.

A call is an expression of `xp`, which is rawkern or NumPy, and of the arrays in `operands`. Its key is the
name that it covers.
"""

import numpy as np
from numpy_calls import FROM_NOTHING, MORE_EXPRESSIONS, MORE_FUNCTIONS
from support import sample

import rawkern as rk

LAYOUTS = ("C", "F", "strided", "strided F", "permuted")
REDUCTIONS = "all any argmax argmin max mean min prod std sum var"
ALSO_METHODS = {
    **dict.fromkeys(REDUCTIONS.split(), "x, 1; x, -1, keepdims=True"),
    **dict.fromkeys(("cumsum", "cumprod"), "x, 1; x; z, 0"),
    "argsort": "x; x, 0; x, None",
    "astype": "x, 'f8'; x, 'f4'; x, 'f4', copy=False",
    "clip": "x, 0, 1; x, None, None; x, c, None",
    "conjugate": "z; x",
    "copy": "x; x, 'C'; x, 'F'; x, 'K'",
    "diagonal": "x; x, 1, 2, 0",
    "dot": "m, m; x, m; m, x.mT; x, 2.0; v, v",
    "nonzero": "v; x",
    "put": "x, [1, 2], 5.0; x, [0, 1, 2], [1.0, 2.0]; v, at, v[0]",
    "ravel": "x; x, 'F'; v",
    "repeat": "x, 2; x, 1, 1; x, [1, 2], 0",
    "reshape": "x, -1; x, (6, 4); x, (2, 3, 2, 2); x, (4, 6), order='F'",
    "round": "x; x, 1; n; n, -1",
    "searchsorted": "v, x; v, 1.0; v, [1.0, 2.0]; v, v, sorter=[0, 1, 2, 3]",
    "sort": "x; x, 0",
    "squeeze": "x; x[:1]",
    "swapaxes": "x, 0, 1; x, 1, 1",
    "take": "x, [1, 0], 1; x, at, 2; x, 1, 0; x, n; x, n, 1",
    "trace": "x; x, 0, 1, 2",
    "transpose": "x; x, (1, 0, 2)",
}
FUNCTIONS = {
    **ALSO_METHODS,
    **dict.fromkeys(("nanmax", "nanmean", "nanmin", "nansum", "median", "count_nonzero"), "x, 1; x, 0"),
    **dict.fromkeys(("empty_like", "ones_like", "zeros_like"), "x; x, order='C'; x, shape=(2, 2)"),
    **dict.fromkeys(("unique_all", "unique_counts", "unique_inverse", "unique_values"), "n"),
    **dict.fromkeys(("cumulative_sum", "cumulative_prod"), "x, axis=1; z, axis=0, include_initial=True"),
    **dict.fromkeys(("allclose", "array_equal", "isclose"), "x, x; x, c; x, 1.0"),
    **dict.fromkeys(("angle", "imag", "real"), "z; x"),
    **dict.fromkeys(("hstack", "vstack"), "[x, x]; [x, c]; [v, v]; [1.0, v[0]]"),
    **dict.fromkeys(("tril", "triu"), "x; m, 1; v"),
    **dict.fromkeys(("empty", "ones", "zeros"), "(2, 3), like=x"),
    "arange": "3, like=x; at[0] + 1",
    "array": "x; x, copy=None; x, order='C'; x, ndmin=4; [x, x]; [2.0, x.sum()]; [[1, 2]], like=x",
    "asarray": "x; x, 'f8'; x, order='C'; x, order='F'; [1.0], like=x",
    "ascontiguousarray": "x; x, 'f8'",
    "bincount": "at; at, v[:2], 5",
    "broadcast_arrays": "x, v",
    "broadcast_to": "x, x.shape; v, (2, 4)",
    "concatenate": "[x]; [x, x], 1; [x, c]; [x, x], None; [z, x]",
    "copyto": "x, c; x, 4.0, where=c > 0",
    "diff": "x; x, 0; x, 2, 1; x, prepend=0.0; v, append=[1.0]",
    "einsum": "'ii->i', m; 'ijk', x; 'ijk->kij', x; 'ijk->ik', x; 'ij,jk', m, m; 'ijk,', x, 2.0; "
    "'ijk,ijk->ijk', x, x; 'ijk,kl->ijl', x, m; 'ijk,kl->lij', x, m; 'ij,jk->ki', m, m; 'i,j->ji', v, v",
    "expand_dims": "x, 1",
    "eye": "3, like=x",
    **dict.fromkeys(("fft.fft", "fft.ifft", "fft.irfft", "fft.hfft"), "z; x, 5, 1; v, 0; z, None, 3"),
    **dict.fromkeys(("fft.rfft", "fft.ihfft"), "x; n, 2, 0, 'ortho'; z; x, norm='both'"),
    **dict.fromkeys(("fft.fftn", "fft.ifftn", "fft.irfftn"), "z; z, (2, -1), (2, 0); z, (2,), (0, 1)"),
    **dict.fromkeys(
        ("fft.fft2", "fft.ifft2", "fft.irfft2", "fft.rfft2", "fft.rfftn"), "x; x, (3, 3), (0, 0)"
    ),
    **dict.fromkeys(("fft.fftshift", "fft.ifftshift"), "x; z, 1; x, (0, 1)"),
    "flatnonzero": "x",
    "flip": "x; x, 1",
    "from_dlpack": "x; x, copy=True",
    "full": "(2, 4), v; (2, 3), 1.0, like=x; 2, [v[0], 1.0]",
    "full_like": "x, 2.0; x, [1, 2, 3, 4]; x, v",
    "i0": "x; n",
    "linalg.norm": "x, axis=1; m, 1",
    "linalg.vector_norm": "x; x, axis=1, ord=1; z, axis=(2, 0), keepdims=True, ord=3",
    "linspace": "v, 1.0, 3; 0, m, 3; m, m, 3, axis=-1; [0.0] * 4, v, 3",
    "matmul": "m, m; x, m; x, v; x, x.mT; z, m",
    "matrix_transpose": "x",
    "meshgrid": "v, v; v, v, sparse=True; v",
    "moveaxis": "x, 0, -1",
    "outer": "v, m",
    "pad": "x, 1; x, 0; x, 1, 'reflect'; x, ((0, 0), (0, 0), (1, 2)), 'edge'",
    "put_along_axis": "x, n, 1.0, 1; v, at, [1.0, 2.0], 0",
    "roll": "x, 1; x, 1, 1; x, 0, 0; x, (1, 1), (0, 2)",
    "split": "x, 2; x, [1], 1",
    "stack": "[x, x]; [x, x], -1; [x, c]; [1.0, v[0]]",
    "take_along_axis": "x, n, 1",
    "tensordot": "x, m, 1; x, x, (0, 0)",
    "tile": "x, 1; x, (2, 1, 2)",
    "unique": "x; n, True, True, True",
    "unstack": "x; x, axis=1",
    "vecdot": "x, x; x, v; z, z",
    "where": "x > 0, x, 0.0; x > 0; c > 0, x, x",
}
SPECIAL = {
    "x": "entr erfcinv erfcx erfinv gamma gammaln gammasgn i0e i1 i1e j0 j1 k0 k0e k1 k1e log_expit log_ndtr "
    "logit ndtri psi rgamma y0 y1",
    "x; x, 1; x, (2, 0)": "log_softmax logsumexp softmax",
    "x, c": "beta betaln binom chdtr chdtrc gammainc gammaincc kl_div rel_entr stdtr stdtrit xlog1py xlogy",
    "x, 2, c": "betainc betaincc fdtr fdtrc",
}
# Those that NumPy lacks. All give new arrays.
OURS = {
    **dict.fromkeys(("erf", "erfc", "special.ndtr", "nn.gelu", "nn.relu", "nn.sigmoid", "nn.silu"), "x"),
    **dict.fromkeys(("nn.softmax", "nn.log_softmax", "nn.logsumexp", "nn.layer_norm", "nn.rms_norm"), "x"),
    **dict.fromkeys(("nn.avg_pool2d", "nn.max_pool2d"), "x[None], 1"),
    **{f"special.{name}": arguments for arguments, names in SPECIAL.items() for name in names.split()},
    **dict.fromkeys(("linalg.cho_factor", "linalg.lu_factor"), "m @ m.T"),
    "linalg.cho_solve": "(m, True), v",
    "linalg.lu_solve": "(m, n[0, 0]), g, 1",
    "linalg.solve_triangular": "m, v; m, x.mT, 'T', check=False",
    "nn.attention": "x[None], x[None], x[None], causal=True",
    "nn.attention_backward": "*[x[None]] * 5, x[None, ..., 0]",
    "nn.batch_norm": "x, v[:3], abs(v[1:]); x, v[:3], m[0, 1:], g[0, :3], d[:3], True",
    "nn.conv2d": "x[None], x[:, :2, None, :2], v[:2]",
    "nn.conv_transpose2d": "x[None], x[:, :2, None, :2], v[:2]; x[None], x[:, :2, None, :2], None, 2",
    "nn.cross_entropy": "x, n[..., 0]",
    "nn.dropout": "x, 0.5, seed=1",
    "nn.linear": "x, m, v, activation='relu'",
    "nn.rope": "x, v[:2], v[2:]",
    "topk": "x, 2",
}
EXPRESSIONS = {
    "Array.T": "x.T",
    "Array.mT": "x.mT",
    "Array.real": "z.real; x.real",
    "Array.imag": "z.imag; x.imag",
    "Array.astype": "x.astype('f4', 'C', copy=False); x.astype('f4', 'F', copy=False); x.astype('i4', 'C')",
    "Array.fill": "x.fill(1.0); x.fill(v[0])",
    "Array.flatten": "x.flatten(); v.flatten(); x.flatten('F')",
    "Array.view": "x.view(); x.view('i4')",
    "Array.__getitem__": "x[1]; x[...]; x[:, ::-1, None]; x[at]; x[:, at]; x[..., [1, 0]]; x[at, :, at]; "
    "x[x > 0]; x[:, c[0] > 0]; x[[True, False]]; x[True]; x[v[:2].argmax()]; x[:, v[:2].argmax(), 1:]; "
    "v[v.argmax()]; x[[at[0], 0]]; x[n]",
    "Array.__setitem__": "x.__setitem__(0, [1, 2, 3, 4]); x.__setitem__(x > 0, 1); x.__setitem__([0], 1); "
    "x.__setitem__(at, [1, 2, 3, 4]); x.__setitem__(at[0], 1); v.__setitem__(slice(2), [v[3], 1])",
    "Array.__iter__": "list(x)",
    "Array.__pos__": "+x; x + 0; x ** 1; x * c",
    "add": "xp.add.reduce(x); xp.add.accumulate(x); xp.add.at(x, [0, 0], [1, 2, 3, 4]); xp.add(x, 1, out=x)",
    "sum": "xp.sum(x, 0, where=False); xp.sum(x, ()); xp.sum(z, 1)",
    "unravel_index": "np.unravel_index(n, (2, 2))",
    "ravel_multi_index": "np.ravel_multi_index((at, [0, 1]), (2, 2))",
}
# They take no array, or give none. Transfers, transforms and streams have tests of their own.
NOT_OF_ARRAYS = """
    asnumpy ascupy broadcast_shapes can_cast capture cdiv current_stream finfo fuse get_options iinfo isdtype
    jit kernel map_chunks next_power_of_2 options pinned_empty profile result_type set_options synchronize
    Array.device Array.dtype Array.item Array.itemsize Array.nbytes Array.ndim Array.record_stream Array.shape
    Array.size Array.strides Array.to_device Array.tolist Array.dumps Array.tofile Array.setflags
    array2string array_repr array_str frombuffer fromfile fromiter fromstring genfromtxt load load_safetensors
    autotune checkpoint grad stop_gradient value_and_grad vjp
    fft.fftfreq fft.rfftfreq loadtxt save save_safetensors savetxt savez savez_compressed
"""


def _calls(functions, expressions):
    for name, lists in functions.items():
        for arguments in lists.split("; "):
            yield name, f"{'np' if 'like=' in arguments else 'xp'}.{name}({arguments})"
            if name in ALSO_METHODS:
                first, _, rest = arguments.partition(", ")
                yield f"Array.{name}", f"{first}.{name}({rest})"
    for name, texts in expressions.items():
        yield from ((name, text) for text in texts.split("; "))


def _ufunc_calls():
    for name, ufunc in rk._api.numpy.ufunc.ufuncs.items():
        operand = "x" if any(loop.startswith("f") for loop in getattr(np, name).types) else "n"
        yield name, f"xp.{name}({'x, n' if name == 'ldexp' else ', '.join([operand] * ufunc.nin)})"


COMPOSED = {text: name for name, text in _calls(MORE_FUNCTIONS, MORE_EXPRESSIONS | FROM_NOTHING)}
CALLS = {text: name for name, text in (*_calls(FUNCTIONS | OURS, EXPRESSIONS), *_ufunc_calls())} | COMPOSED
IS_OLDER_NUMPY = np.lib.NumpyVersion(np.__version__) < "2.4.0"
if IS_OLDER_NUMPY:  # rawkern follows the newer NumPy in these
    for text in ("xp.trim_zeros(k, 'x')", "xp.linalg.matrix_norm(g[:0], ord=2)"):
        del CALLS[text], COMPOSED[text]


def operands(layout, put):
    """Arrays in one of the layouts, made by `put` of NumPy's. `c` is always in C order."""

    def laid_out(host):
        if layout.startswith("strided"):
            return put(np.repeat(host[::-1], 2, -1).copy("F" if "F" in layout else "C"))[::-1][..., ::2]
        if layout == "permuted" and host.ndim > 1:
            return put(host.swapaxes(0, 1).copy()).swapaxes(0, 1)
        return put(host.copy("F" if layout == "F" else "C"))

    x = sample((2, 3, 4))
    hosts = {"x": x, "z": x + 1j * x[::-1], "n": (x > 0).astype(np.int64), "m": sample((4, 4))}
    hosts |= {"v": np.sort(sample(4)), "at": np.array([1, 0])}
    hosts |= {"d": sample(9, float), "g": sample((4, 5), float), "k": np.array([3, 0, 7, 3, -2, 0, 5, 3, 1])}
    hosts["w"] = np.where(np.eye(4, 5) + (np.arange(4) == 2)[:, None], np.nan, hosts["g"])
    return {name: laid_out(host) for name, host in hosts.items()} | {"c": put(sample(x.shape, seed=1))}


def results(text, xp, arrays):
    """What a call gives, as a list."""
    with np.errstate(all="ignore"):
        found = eval(text, {"np": np, "xp": xp, **arrays})
    return rk.tree.leaves(found) or [None]

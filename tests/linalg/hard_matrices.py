"""The matrices that LAPACK's tests are made of, and its measures of a factorisation."""

import numpy as np

import rawkern as rk

DTYPES = ("float32", "float64", "complex64", "complex128")
BOUND = 30  # times n epsilon


def noise(shape, dtype, seed=0):
    rng = np.random.default_rng(seed)
    return rng.normal(size=shape) + (1j * rng.normal(size=shape) if np.dtype(dtype).kind == "c" else 0)


def adjoint(x):
    return x.conj().mT


def with_spectrum(values, m, n, dtype, hermitian=False):
    u, v = (np.linalg.qr(noise((it, len(values)), dtype, seed))[0] for seed, it in enumerate((m, n)))
    return u * values @ adjoint(u if hermitian else v)


def spectra(count, dtype, condition=1.0):
    """Those of full rank. `condition` scales the worst one's condition number, which is 1 / epsilon."""
    eps = float(np.finfo(dtype).eps)
    return {
        "well conditioned": np.linspace(1, 2, count),
        "graded": np.geomspace(1, eps / condition, count),
        "repeated": 1.0 + np.arange(count) % 2,
        "clustered": 1 + 4 * eps * np.arange(count),
    }


def near_limits(matrix, dtype):
    small = float(np.finfo(dtype).tiny / np.finfo(dtype).eps)
    return {"near underflow": matrix * small, "near overflow": matrix / small}


def regular(n, dtype):
    found = {name: with_spectrum(it, n, n, dtype) for name, it in spectra(n, dtype, 0.1).items()}
    found["pivots at every step"] = np.roll(np.eye(n), 1, 0) + np.triu(noise((n, n), dtype), 1) / n
    return found | near_limits(found["well conditioned"], dtype)


def definite(n, dtype):
    found = {name: with_spectrum(it, n, n, dtype, True) for name, it in spectra(n, dtype, 0.1 / n).items()}
    return found | near_limits(found["well conditioned"], dtype)


def general(m, n, dtype, hermitian=False):
    count = min(m, n)
    values = spectra(count, dtype) | {"deficient": 1.0 * (np.arange(count) < count // 2)}
    signs = (-1.0) ** (np.arange(count) // 2 * hermitian)
    found = {name: with_spectrum(it * signs, m, n, dtype, hermitian) for name, it in values.items()}
    holes = found["well conditioned"] * np.outer(np.arange(m) % 3 > 0, np.arange(n) % 3 > 0)
    found |= {"zero": np.zeros((m, n)), "ones": np.ones((m, n)), "identity": np.eye(m, n), "zero rows": holes}
    return found | near_limits(found["well conditioned"], dtype)


def batches(matrices, dtype, only=None):
    """Pairs of a name and the batch with those matrices. The simulator takes a large one alone."""
    kept = {name: it.astype(dtype) for name, it in matrices.items() if only is None or name in only}
    if max(next(iter(kept.values())).shape) <= 70:
        return [(", ".join(kept), np.stack(list(kept.values())))]
    return [(name, it[None]) for name, it in kept.items()]


def wide(x):
    """A result on the host, in double precision."""
    host = rk.asnumpy(x) if isinstance(x, rk.Array) else x
    return host.astype(np.result_type(host, np.float64))


def size(x):
    """The 1-norm of each matrix."""
    return abs(x).sum(-2).max(-1)


def assert_small(residual, scale, like, what):
    """Each residual's norm is within BOUND n epsilon of its `scale`, for the matrices `like`."""
    bound = BOUND * max(like.shape[-2:]) * float(np.finfo(like.dtype).eps) * scale
    assert np.all(size(residual) <= bound), (what, size(residual), bound)


def assert_orthonormal(q, like, what):
    assert_small(adjoint(q) @ q - np.eye(q.shape[-1]), 1.0, like, what)

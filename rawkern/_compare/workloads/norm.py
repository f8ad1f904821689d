"""The norm and cross-entropy workloads, in bfloat16. A full-size input is 1 GiB."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

import rawkern as rk
from rawkern._compare.harness.workload import Trial, Workload, array_workload, relative_error, tolerance_for
from rawkern._core.dtypes import BFLOAT16, FLOAT32


def layer_norm(x: np.ndarray, weight: Any, bias: Any, eps: float = 1e-5) -> np.ndarray:
    return (x - x.mean(-1, keepdims=True)) / np.sqrt(x.var(-1, keepdims=True) + eps) * weight + bias


def rms_norm(x: np.ndarray, weight: Any, eps: float = 1e-6) -> np.ndarray:
    return x / np.sqrt((x * x).mean(-1, keepdims=True) + eps) * weight


def cross_entropy(logits: np.ndarray, labels: np.ndarray) -> np.ndarray:
    below = logits - logits.max(-1, keepdims=True)
    return np.log(np.exp(below).sum(-1)) - np.take_along_axis(below, labels[..., None], -1)[..., 0]


def _norms(length: int) -> Iterator[Workload]:
    full, small = [(2**29 // length, length), (length,), (length,)], [(24, 768), (768,), (768,)]
    peers = {"PyTorch": lambda torch, x, w, b: torch.nn.functional.layer_norm(x, w.shape, w, b)}
    yield array_workload(
        f"layer-norm-{length}",
        BFLOAT16,
        full,
        small,
        rk.nn.layer_norm,
        layer_norm,
        peers,
        slices=(0, None, None, 0),
    )
    peer = {"PyTorch": lambda torch, x, w: torch.nn.functional.rms_norm(x, w.shape, w, 1e-6)}
    yield array_workload(
        f"rms-norm-{length}",
        BFLOAT16,
        full[:2],
        small[:2],
        rk.nn.rms_norm,
        rms_norm,
        peer,
        slices=(0, None, 0),
    )


def _cross_entropy(length: int) -> Workload:
    def prepare(small: bool, peers: Mapping[str, Any]) -> Trial:
        shape, generator = (24, 768) if small else (2**29 // length, length), rk.random.default_rng(0)
        logits, labels = (
            generator.standard_normal(shape, BFLOAT16),
            generator.integers(shape[1], size=shape[0]),
        )
        checked = np.s_[:: -1 if small else -65]

        def run() -> rk.Array:
            return rk.nn.cross_entropy(logits, labels)

        def error() -> float:
            expected = cross_entropy(rk.asnumpy(logits[checked]).astype(float), rk.asnumpy(labels[checked]))
            return relative_error(rk.asnumpy(run()[checked]), expected)

        calls = {}
        if torch := peers.get("PyTorch"):
            theirs = [torch.from_dlpack(x) for x in (logits, labels)]
            calls["PyTorch"] = lambda: torch.nn.functional.cross_entropy(*theirs, reduction="none")
        return Trial(run, error, calls, logits.nbytes + labels.nbytes + 4 * labels.size)

    return Workload(f"cross-entropy-{length}", prepare, tolerance_for(FLOAT32))


def workloads() -> Iterator[Workload]:
    for length in (768, 4096, 16384, 131072):
        yield from _norms(length)
    for length in (768, 4096, 50257, 131072):
        yield _cross_entropy(length)

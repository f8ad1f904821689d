"""What `rk.fuse` costs on the host, and on its first call: `python -m bench.tracing`. It needs a GPU."""

import functools
import os
import random
import time
from collections.abc import Callable
from typing import Any
from unittest import mock

import numpy as np

import rawkern as rk
from rawkern._backends import parallel

OPERATIONS, KERNELS = 50, 30
STATE = {"rate": 0.5}  # reading a dict makes a function's Python run on each call


def microseconds(call: Callable[[], Any], count: int) -> float:
    """The least of nine rounds, for one call."""
    rounds = []
    for _ in range(10):
        rk.synchronize()
        start = time.perf_counter()
        for _ in range(count):
            call()
        rounds.append(time.perf_counter() - start)
    return 1e6 * min(rounds[1:]) / count


def softmax(x: Any) -> Any:
    powers = np.exp(x - x.max(-1, keepdims=True))
    return powers / powers.sum(-1, keepdims=True)


def closed_calls() -> dict[str, float]:
    x, out = rk.ones((2, 16, 64), rk.float32)
    root, scaled = rk.fuse(lambda x, y: np.sqrt(x * y + 1)), rk.fuse(lambda x, h: x * (2 * h) + 1)
    calls = {
        "two arrays": functools.partial(root, x, x),
        "two arrays and out": functools.partial(root, x, x, out=out),
        "an array and a number": functools.partial(scaled, x, 0.3),
        "softmax": functools.partial(rk.fuse(softmax), x),
    }
    return {name: microseconds(call, 300) for name, call in calls.items()}


def block(x: Any, w: Any, bias: Any) -> Any:
    """A transformer's layer, in 14 operations."""
    q, k, v = (rk.nn.layer_norm(x) @ w + bias).reshape(1, 16, 3, 2, 32).transpose(2, 0, 3, 1, 4)
    x = x + rk.nn.attention(q, k, v, causal=True).swapaxes(1, 2).reshape(x.shape)
    return rk.nn.gelu(x) * STATE["rate"]


def open_calls() -> dict[str, float]:
    """A whole call, its launches included, over its operations."""
    x, w, bias = (rk.ones(shape, rk.float16) for shape in ((16, 64), (64, 192), 192))

    def chain(x: Any) -> Any:
        for _ in range(OPERATIONS // 2):
            x = np.tanh(x * STATE["rate"])
        return x

    programs: dict[str, tuple[Callable[..., Any], list[Any], int]] = {
        "1 operation": (lambda x: x * STATE["rate"], [x], 1),
        "softmax, 6 operations": (lambda x: softmax(x * STATE["rate"]), [x], 6),
        "a transformer's layer, 14 operations": (block, [x, w, bias], 14),
        f"a chain of {OPERATIONS} operations": (chain, [x], OPERATIONS),
    }
    return {
        name: microseconds(functools.partial(rk.fuse(function), *arrays), 100) / count
        for name, (function, arrays, count) in programs.items()
    }


def first_call() -> float:
    """Seconds. Every kernel but the sort's has a constant that no cache has seen."""
    shifts, x = [random.random() for _ in range(KERNELS)], rk.ones((64, 64), rk.float32)

    def program(x: Any) -> Any:
        for at, shift in enumerate(shifts):
            # A sort's kernel stands between one step and the next, so that each step is a kernel of its own.
            x = rk.sort(softmax(x + shift) if at % 2 else np.tanh(x @ weights + shift))
        return x

    weights = rk.sort(x)
    with rk.profile() as profile:
        start = time.perf_counter()
        rk.fuse(program)(x)
        seconds = time.perf_counter() - start
    assert len({it._launch.kernel for it in profile.launches}) == KERNELS + 1
    return seconds


def main() -> None:
    for backend in ("cuda", "numba"):
        with rk.options(backend=backend):
            for name, figure in closed_calls().items():
                print(f"{backend}, closed, {name}: {figure:.1f} µs a call")
            for name, figure in open_calls().items():
                print(f"{backend}, open, {name}: {figure:.1f} µs an operation")
            together = first_call()
            with mock.patch.object(parallel, "compile_together"):
                in_turn = first_call()
            cores = len(os.sched_getaffinity(0))
            print(f"{backend}, first call: {together:.2f} s on {cores} cores, and {in_turn:.2f} s in turn")


if __name__ == "__main__":
    main()

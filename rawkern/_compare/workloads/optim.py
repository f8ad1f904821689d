"""AdamW's step over the 148 arrays of GPT-2 (124M)."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

import rawkern as rk
from rawkern._compare.harness.workload import SHORT_NAMES, Trial, Workload, relative_error, tolerance_for
from rawkern._compare.references.optim import adamw
from rawkern._core.dtypes import BFLOAT16, FLOAT32, DType
from rawkern._core.spec import Shape

SETTINGS: dict[str, Any] = {"lr": 0.1, "weight_decay": 0.1}


def gpt2_shapes(width: int = 768, words: int = 50257, context: int = 1024, layers: int = 12) -> list[Shape]:
    products = [(width, 3 * width), (width, width), (width, 4 * width), (4 * width, width)]
    layer = [*products, *(it[1:] for it in products), *[(width,)] * 4]
    return [(words, width), (context, width), *layer * layers, (width,), (width,)]


def _workload(dtype: DType, clip_norm: float | None) -> Workload:
    def prepare(small: bool, peers: Mapping[str, Any]) -> Trial:
        generator, shapes = rk.random.default_rng(0), gpt2_shapes(12, 101, 16, 1) if small else gpt2_shapes()
        params, grads = ([generator.standard_normal(it, dtype) for it in shapes] for _ in range(2))
        optimizer = rk.optim.AdamW(params, clip_norm=clip_norm, **SETTINGS)

        def error() -> float:
            """Of two steps for the last layer."""
            ours, given = [x.copy() for x in params[-14:]], grads[-14:]
            before, wide = ([rk.asnumpy(x).astype(float) for x in it] for it in (ours, given))
            fresh = rk.optim.AdamW(ours, clip_norm=clip_norm, **SETTINGS)
            for _ in range(2):
                fresh.step(given)
            expected = adamw(before, [wide] * 2, clip_norm=clip_norm, **SETTINGS)
            return relative_error(
                np.concatenate([*map(rk.asnumpy, ours)], None), np.concatenate(expected, None)
            )

        calls = {}
        if torch := peers.get("PyTorch"):  # it keeps no masters, so it gets float32
            theirs = [torch.from_dlpack(x.astype(FLOAT32)) for x in params]
            for tensor, gradient in zip(theirs, grads, strict=True):
                tensor.grad = torch.from_dlpack(gradient.astype(FLOAT32))
            fused = torch.optim.AdamW(theirs, fused=True, **SETTINGS)

            def step() -> None:
                if clip_norm:
                    torch.nn.utils.clip_grad_norm_(theirs, clip_norm)
                fused.step()

            calls["PyTorch"] = step
        # Two moments and a weight or its master go both ways. Clipping reads the gradient once more.
        each = 28 + (dtype.itemsize if clip_norm else 0)
        return Trial(lambda: optimizer.step(grads), error, calls, each * sum(x.size for x in params))

    return Workload(
        f"adamw-{SHORT_NAMES[dtype]}{'-clipped' * bool(clip_norm)}", prepare, tolerance_for(dtype)
    )


def workloads() -> Iterator[Workload]:
    yield _workload(FLOAT32, None)
    yield _workload(BFLOAT16, 1.0)

"""The training steps of GPT-2 124M and ResNet-18, as plain `rk` calls."""

import math
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import gpt2
import train_gpt2

import rawkern as rk

Weights = dict[str, rk.Array]
WIDTHS, CLASSES = (64, 128, 256, 512), 1000
ADAMW: dict[str, Any] = {"lr": 1e-4, "betas": (0.9, 0.95), "weight_decay": 0.1}
SGD: dict[str, Any] = {"lr": 0.01, "momentum": 0.9, "weight_decay": 1e-4}


class Job(NamedTuple):
    """`step()` trains on the one batch, and returns the loss before it did. The peer starts from `params`."""

    step: Callable[[], rk.Array]
    params: Weights
    batch: tuple[rk.Array, ...]


def gpt2_job(vocabulary: int, batch: int = 32, length: int = 1024, layers: int = 12, heads: int = 12) -> Job:
    config = gpt2.Config(vocabulary, length, 64 * heads, 256 * heads, heads, layers)
    params = {name: x.astype(rk.bfloat16) for name, x in train_gpt2.initial_weights(config, 0).items()}
    optimizer = rk.optim.AdamW(params, **ADAMW, clip_norm=1.0)
    tokens = rk.random.default_rng(1).integers(vocabulary, size=(batch, length + 1))

    def step() -> rk.Array:
        loss, grads = train_gpt2.loss_and_gradients(params, tokens, config)
        optimizer.step(grads)
        return loss

    return Job(step, params, (tokens,))


def resnet_blocks() -> Iterator[tuple[str, int, int, int]]:
    """Each block's name, the channels that it takes and gives, and its stride."""
    for stage, width in enumerate(WIDTHS):
        yield f"{stage}.0", WIDTHS[max(stage - 1, 0)], width, 2 if stage else 1
        yield f"{stage}.1", width, width, 1


def resnet_filters() -> Iterator[tuple[str, tuple[int, int, int, int]]]:
    """Each convolution's name and shape, with the channels last. A batch norm follows each."""
    yield "stem", (WIDTHS[0], 7, 7, 3)
    for name, before, width, stride in resnet_blocks():
        yield from ((f"{name}.first", (width, 3, 3, before)), (f"{name}.second", (width, 3, 3, width)))
        if stride > 1:
            yield f"{name}.shortcut", (width, 1, 1, before)


def resnet_loss(params: Any, running: Any, images: Any, labels: Any) -> Any:
    def layer(name: str, x: Any, stride: int = 1) -> Any:
        filters = params[name]
        x = rk.nn.conv2d(x, filters, stride=stride, padding=filters.shape[-1] // 2)
        mean, variance = running[name]
        return rk.nn.batch_norm(x, mean, variance, params[f"{name}.scale"], params[f"{name}.shift"], True)

    x = rk.nn.max_pool2d(rk.nn.relu(layer("stem", images, 2)), 3, stride=2, padding=1)
    for name, _, _, stride in resnet_blocks():
        hidden = rk.nn.relu(layer(f"{name}.first", x, stride))
        shortcut = layer(f"{name}.shortcut", x, stride) if stride > 1 else x
        x = rk.nn.relu(layer(f"{name}.second", hidden) + shortcut)
    logits = rk.nn.linear(x.mean((2, 3)), params["classifier"].T, params["classifier.bias"])
    return rk.nn.cross_entropy(logits, labels).mean()


def resnet_job(batch: int = 256, edge: int = 224) -> Job:
    random, params, running = rk.random.default_rng(0), Weights(), {}

    def draw(shape: tuple[int, ...], spread: float) -> rk.Array:
        return (spread * random.standard_normal(shape, rk.float32)).astype(rk.bfloat16)

    for name, shape in resnet_filters():
        params[name] = draw(shape, math.sqrt(2 / math.prod(shape[1:]))).transpose(0, 3, 1, 2)
        params[f"{name}.scale"], params[f"{name}.shift"] = (
            rk.full(shape[0], it, rk.float32) for it in (1, 0)
        )
        running[name] = rk.zeros(shape[0], rk.float32), rk.ones(shape[0], rk.float32)
    params["classifier"] = draw((CLASSES, WIDTHS[-1]), 0.02)
    params["classifier.bias"] = rk.zeros(CLASSES, rk.bfloat16)
    optimizer, loss_and_gradients = rk.optim.SGD(params, **SGD), rk.value_and_grad(resnet_loss)
    images = draw((batch, edge, edge, 3), 1).transpose(0, 3, 1, 2)
    labels = random.integers(CLASSES, size=batch)

    def step() -> rk.Array:
        loss, grads = loss_and_gradients(params, running, images, labels)
        optimizer.step(grads)
        return loss

    return Job(step, params, (images, labels))

"""The optimizers in plain NumPy, as PyTorch's manual states them. Each takes lists of float64 arrays."""

from collections.abc import Sequence

import numpy as np

Arrays = Sequence[np.ndarray]


def clipped(grads: Arrays, clip_norm: float | None) -> Arrays:
    if clip_norm is None:
        return grads
    norm = np.sqrt(sum((g * g).sum() for g in grads))
    return [g * np.minimum(clip_norm / (norm + 1e-6), 1) for g in grads]


def adamw(
    params: Arrays,
    steps: Sequence[Arrays],
    lr: float = 1e-3,
    betas: tuple[float, float] = (0.9, 0.999),
    eps: float = 1e-8,
    weight_decay: float = 0.0,
    clip_norm: float | None = None,
) -> Arrays:
    """The parameters after a step with each list of gradients."""
    params = list(params)
    first, second = ([np.zeros_like(it) for it in params] for _ in range(2))
    for count, grads in enumerate(steps, 1):
        for at, g in enumerate(clipped(grads, clip_norm)):
            first[at] = betas[0] * first[at] + (1 - betas[0]) * g
            second[at] = betas[1] * second[at] + (1 - betas[1]) * g * g
            mean, square = first[at] / (1 - betas[0] ** count), second[at] / (1 - betas[1] ** count)
            params[at] = params[at] * (1 - lr * weight_decay) - lr * mean / (np.sqrt(square) + eps)
    return params


def sgd(
    params: Arrays,
    steps: Sequence[Arrays],
    lr: float = 1e-3,
    momentum: float = 0.0,
    dampening: float = 0.0,
    weight_decay: float = 0.0,
    nesterov: bool = False,
    clip_norm: float | None = None,
) -> Arrays:
    params, velocity = list(params), dict[int, np.ndarray]()
    for grads in steps:
        for at, g in enumerate(clipped(grads, clip_norm)):
            g = g + weight_decay * params[at]
            if momentum:
                velocity[at] = momentum * velocity[at] + (1 - dampening) * g if at in velocity else g
                g = g + momentum * velocity[at] if nesterov else velocity[at]
            params[at] = params[at] - lr * g
    return params

"""AdamW and SGD: their settings, and the factors that their rules take at each step."""

from __future__ import annotations

from typing import Any

import numpy as np

from rawkern._api.optim.optimizer import Optimizer, checked
from rawkern._plan.optim import rules
from rawkern.typing import DeviceArray


def _adamw_factors(
    count: Any, lr: Any, beta1: float, beta2: float, eps: float, decay: float
) -> tuple[Any, ...]:
    rate, unbias = lr / (1 - beta1**count), 1 / np.sqrt(1 - beta2**count)
    return 1 - lr * decay, rate, unbias, 1 - beta1, beta2, 1 - beta2, eps


class AdamW(Optimizer):
    """Adam with decoupled weight decay, in PyTorch's arithmetic. `step(grads)` changes `params` in place.

    Args:
        params: a tree of float arrays that share no memory. Halves get float32 masters.
        lr: the learning rate, as a number or a 0-d device array. It can be assigned later.
        betas: how much of the gradient's running mean, and of its square's, each step keeps.
        eps: it is added to the root of the latter.
        weight_decay: each step multiplies the parameters by `1 - lr * weight_decay`.
        clip_norm: scale the gradients so that, all together, their norm is at most this.

    Example:
        >>> params = {"w": rk.asarray([1.0, 2.0])}
        >>> optimizer = rk.optim.AdamW(params, lr=0.5, eps=0.0)
        >>> optimizer.step({"w": rk.asarray([3.0, -4.0])})
        >>> params
        {'w': Array([0.5, 2.5])}
    """

    __module__, __slots__ = "rawkern.optim", ()

    def __init__(
        self,
        params: object,
        lr: float | DeviceArray = 1e-3,
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-8,
        weight_decay: float = 0.0,
        clip_norm: float | None = None,
    ) -> None:
        if not isinstance(betas, tuple | list) or len(betas) != 2:
            raise TypeError(f"betas must be a pair of numbers, not {betas!r}")
        settings = [checked(f"betas[{at}]", beta, 1) for at, beta in enumerate(betas)]
        settings += checked("eps", eps), checked("weight_decay", weight_decay)
        super().__init__(
            params, lr, clip_norm, rules.adamw, ("exp_avg", "exp_avg_sq"), _adamw_factors, *settings
        )


def _sgd_factors(count: Any, lr: Any, momentum: float, dampening: float, decay: float) -> tuple[Any, ...]:
    """The first gradient is not dampened."""
    return lr, decay, momentum, 1 - dampening * (count > 1)


class SGD(Optimizer):
    """Stochastic gradient descent, in PyTorch's arithmetic. `step(grads)` changes `params` in place.

    Args:
        params, lr, clip_norm: as for `AdamW`.
        momentum: how much of the velocity each step keeps.
        dampening: the velocity gains `1 - dampening` of each gradient after the first.
        weight_decay: this multiple of each parameter is added to its gradient, after clipping.
        nesterov: step along the gradient plus `momentum` times the new velocity.
    """

    __module__, __slots__ = "rawkern.optim", ()

    def __init__(
        self,
        params: object,
        lr: float | DeviceArray = 1e-3,
        momentum: float = 0.0,
        dampening: float = 0.0,
        weight_decay: float = 0.0,
        nesterov: bool = False,
        clip_norm: float | None = None,
    ) -> None:
        settings = (
            checked("momentum", momentum),
            checked("dampening", dampening),
            checked("weight_decay", weight_decay),
        )
        if nesterov not in (False, True):
            raise TypeError(f"nesterov must be True or False, not {nesterov!r}")
        if nesterov and (dampening or not momentum):
            raise ValueError("nesterov needs a momentum, and no dampening")
        rule = rules.nesterov if nesterov else rules.heavy_ball if momentum else rules.sgd
        moments = ("momentum_buffer",) if momentum else ()
        super().__init__(params, lr, clip_norm, rule, moments, _sgd_factors, *settings)
